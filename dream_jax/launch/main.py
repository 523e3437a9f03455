"""`dream-jax COMMAND` runs the script of that name in this folder."""

import ast
import runpy
import sys
from pathlib import Path

from dream_jax.errors import unknown_name
from dream_jax.version import VERSION

COMMANDS = (
    "train",
    "evaluate",
    "predict",
    "sweep",
    "average",
    "calibrate",
    "ensemble",
    "report",
    "stats",
    "overlap",
    "reproduce",
    "prepare",
    "compile",
    "export",
)


def _summary(command: str) -> str:
    """Read, not imported: each script defines its flags on import."""
    source = (Path(__file__).parent / f"{command}.py").read_text(encoding="utf-8")
    return str(ast.get_docstring(ast.parse(source))).splitlines()[0]


def main() -> None:
    command = sys.argv.pop(1) if len(sys.argv) > 1 else "--help"
    if command in ("-h", "--help", "help"):
        print("Usage: dream-jax COMMAND [--flag=value ...]\n")
        print("\n".join(f"  {name:10} {_summary(name)}" for name in COMMANDS))
        print("\n`dream-jax COMMAND --help` shows a command's flags and an example.")
    elif command == "--version":
        print(VERSION)
    elif command in COMMANDS:
        runpy.run_module(f"dream_jax.launch.{command}", run_name="__main__", alter_sys=True)
    else:
        sys.exit(f"Error: {unknown_name('command', command, COMMANDS)}")


if __name__ == "__main__":
    main()
