"""What the TPU and Slurm launchers share. It needs only absl, so it runs on a login node."""

import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable, Sequence

from absl import app, flags

flags.DEFINE_boolean("dry_run", False, "Print what would be run, and run nothing.")
FLAGS = flags.FLAGS

STOPPED = 143  # The status of a command that SIGTERM has ended.
ON_SEVERAL_PROCESSES = ("train", "evaluate", "predict")  # The commands that have --cluster.


def for_cluster(command: Sequence[str], cluster: str) -> list[str]:
    """The command, with --cluster if it has that flag."""
    return [*command, *[f"--cluster={cluster}"] * (command[0] in ON_SEVERAL_PROCESSES)]


def call(
    command: Sequence[str], stdin: str | None = None, capture: bool = False
) -> tuple[int, str]:
    """Runs a program with no shell, so that no value is ever read as shell syntax."""
    print(f"$ {shlex.join(command)}" + (f" <<'SCRIPT'\n{stdin}SCRIPT" if stdin else ""), flush=True)
    if FLAGS.dry_run:
        return 0, ""
    if not shutil.which(command[0]):
        sys.exit(f"Error: {command[0]} is not installed. --dry_run shows what would be run.")
    output = subprocess.PIPE if capture else None
    result = subprocess.run(command, input=stdin, stdout=output, text=True, check=False)
    return result.returncode, (result.stdout or "").strip()


def check_call(command: Sequence[str], stdin: str | None = None) -> None:
    if status := call(command, stdin)[0]:
        sys.exit(f"Error: {command[0]} failed with status {status}.")


def run(main: Callable[[list[str], list[str]], None]) -> None:
    """Calls `main` with the launcher's own arguments, and with the command that follows `--`."""
    split = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    app.run(lambda argv: main(argv[1:], sys.argv[split + 1 :]), argv=sys.argv[:split])
