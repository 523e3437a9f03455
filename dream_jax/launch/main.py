"""`dream-jax COMMAND` runs the script of that name in this folder."""

import ast
import runpy
import sys
from pathlib import Path

from dream_jax.errors import unknown_name
from dream_jax.version import VERSION


def _commands() -> dict[str, str]:
    """What each does. The scripts are read, not imported, since each defines its flags."""
    found = {}
    for path in sorted(Path(__file__).parent.glob("*.py")):
        text = ast.get_docstring(ast.parse(path.read_bytes())) or ""
        if f"Example:\n  dream-jax {path.stem}" in text:
            found[path.stem] = text.splitlines()[0]
    return found


COMMANDS = _commands()


def main() -> None:
    command = sys.argv.pop(1) if len(sys.argv) > 1 else "--help"
    if command in ("-h", "--help", "help"):
        print("Usage: dream-jax COMMAND [--flag=value ...]\n")
        print("\n".join(f"  {name:10} {summary}" for name, summary in COMMANDS.items()))
        print("\n`dream-jax COMMAND --help` shows a command's flags and an example.")
    elif command == "--version":
        print(VERSION)
    elif command in COMMANDS:
        runpy.run_module(f"dream_jax.launch.{command}", run_name="__main__", alter_sys=True)
    else:
        sys.exit(f"Error: {unknown_name('command', command, COMMANDS)}")


if __name__ == "__main__":
    main()
