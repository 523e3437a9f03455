"""Compiles the training step for a TPU slice, with no TPU, and prints the memory per chip.

It needs the tpu extra, but not the backbone's weights: a folder with a config.json will do.

Example:
  dream-jax compile --config=pod --topology=v5e:4x4
"""

from absl import flags

from dream_jax.errors import UserError
from dream_jax.launch import cli

cli.define_config_flags()
flags.DEFINE_string("topology", None, "A TPU generation and a slice's shape, such as v5e:4x4.")
FLAGS = flags.FLAGS


def main() -> None:
    cli.require("config", "topology")
    config = cli.config()
    from dream_jax.workflows import compile as topology

    topology.isolate_libtpu()
    footprint = topology.compile_for(config, FLAGS.topology)
    print(f"Mesh: {', '.join(f'{axis} {size}' for axis, size in footprint.mesh.items())}")
    print(
        f"Memory per chip: {footprint.total:.2f} of {footprint.capacity} GiB, "
        f"with {footprint.state:.2f} for weights and optimiser state."
    )
    if not footprint.fits:
        raise UserError(f"The step does not fit {FLAGS.topology}.")
    print(f"The step fits {FLAGS.topology}.")


if __name__ == "__main__":
    cli.run(main)
