"""A command's flags, read in this process."""

import importlib
import runpy

from absl import flags

from dream_jax.launch import cli


def read_flags(command, *arguments):
    """Returns `cli` as that command would find it. The flags of the command before are gone."""
    for name in cli._own_flags():
        delattr(flags.FLAGS, name)
    importlib.reload(cli)
    runpy.run_module(f"dream_jax.launch.{command}", alter_sys=True)
    cli.parse(arguments)
    return cli
