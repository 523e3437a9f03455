"""What the TPU and Slurm launchers share. It needs no JAX, so it runs on a login node."""

import shlex
import shutil
import subprocess
from collections.abc import Sequence

from absl import flags

from dream_jax.errors import UserError

ON_SEVERAL_PROCESSES = ("train", "evaluate", "predict", "sweep", "reproduce")  # With --cluster.


def for_cluster(command: Sequence[str], cluster: str) -> list[str]:
    flag = f"--cluster={cluster}"
    is_needed = command[0] in ON_SEVERAL_PROCESSES and flag not in command
    return [*command, flag] if is_needed else list(command)


def call(
    *command: str, stdin: str | None = None, capture: bool = False, check: bool = False
) -> subprocess.CompletedProcess[str]:
    """Runs a program with no shell, so that no value is ever read as shell syntax."""
    print(f"$ {shlex.join(command)}" + (f" <<'SCRIPT'\n{stdin}SCRIPT" if stdin else ""), flush=True)
    if flags.FLAGS.dry_run:
        return subprocess.CompletedProcess(command, 0, "")
    if not shutil.which(command[0]):
        raise UserError(f"{command[0]} is not installed. --dry_run shows what would be run.")
    output = subprocess.PIPE if capture else None
    result = subprocess.run(command, input=stdin, stdout=output, text=True, check=False)
    if check and result.returncode:
        raise UserError(f"{command[0]} failed with status {result.returncode}.")
    return result
