"""A command's flags, read in this process, and the command run there."""

import contextlib
import importlib
import io
import runpy
from unittest import mock

from absl import flags

from dream_jax.launch import cli


def own_flags():
    ours = "dream_jax", "config keys"
    return [x for x in flags.FLAGS if flags.FLAGS.find_module_defining_flag(x).startswith(ours)]


def _script(command, arguments):
    for name in own_flags():  # Those of the command before.
        delattr(flags.FLAGS, name)
    importlib.reload(cli)
    names = runpy.run_module(f"dream_jax.launch.{command}", alter_sys=True)
    cli.parse(arguments)
    return names


def read_flags(command, *arguments):
    """Returns `cli` as that command would find it."""
    _script(command, arguments)
    return cli


def run_here(folder, command, *arguments):
    """Returns what it printed. The settings of the whole process are left as they are."""
    with contextlib.chdir(folder), contextlib.redirect_stdout(io.StringIO()) as output:
        main = _script(command, arguments)["main"]
        with mock.patch.object(cli, "start_jax"):
            main()
    return output.getvalue()
