"""A command's flags, read in this process."""

import importlib
import runpy

from absl import flags

from dream_jax.launch import cli


def own_flags():
    ours = "dream_jax", "config keys"
    return [x for x in flags.FLAGS if flags.FLAGS.find_module_defining_flag(x).startswith(ours)]


def read_flags(command, *arguments):
    """Returns `cli` as that command would find it. The flags of the command before are gone."""
    for name in own_flags():
        delattr(flags.FLAGS, name)
    importlib.reload(cli)
    runpy.run_module(f"dream_jax.launch.{command}", alter_sys=True)
    cli.parse(arguments)
    return cli
