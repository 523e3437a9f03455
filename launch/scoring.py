"""The flags and steps that `evaluate` and `predict` share."""

from typing import TYPE_CHECKING

from absl import flags

from dream_jax.errors import UserError
from dream_jax.launch import cli, data_flags, devices

if TYPE_CHECKING:
    from dream_jax.systems import System
    from dream_jax.workflows.score import Split

FLAGS = flags.FLAGS


def define_flags() -> None:
    cli.define_config_flags()
    flags.DEFINE_string("checkpoint", None, "A run folder (its best step) or RUN/checkpoints/STEP.")
    data_flags.define()
    flags.DEFINE_string("output", None, "A folder for predictions.jsonl and metrics.json.")
    devices.define_cluster_flags()


def start() -> "Split":
    """Checks the flags, starts JAX and reads the questions, all before any model is loaded."""
    if bool(FLAGS.config) == bool(FLAGS.checkpoint):
        raise UserError("Give either --config or --checkpoint. See --help.")
    cli.require("data")
    devices.start_jax()
    from dream_jax.evaluation.predictions import claim_output
    from dream_jax.training import distributed
    from dream_jax.workflows.score import Split

    split = distributed.together(lambda: Split.load(FLAGS.data, FLAGS.split))
    distributed.check_same_everywhere("the data", [str(each) for each in split.questions])
    if FLAGS.output:
        distributed.by_leader(lambda: claim_output(FLAGS.output))
    return split


def load_system() -> "System":
    from dream_jax import systems
    from dream_jax.storage import runs

    if FLAGS.checkpoint:
        checkpoint = runs.find_checkpoint(FLAGS.checkpoint)
        return systems.from_checkpoint(checkpoint, cli.config_overrides())
    return systems.from_config(cli.config())
