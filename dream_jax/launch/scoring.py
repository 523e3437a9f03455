"""The flags and steps that `evaluate` and `predict` share."""

import signal
from typing import TYPE_CHECKING

from absl import flags

from dream_jax.config import flatten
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


def start(writes_each_step: bool = False) -> "Split":
    """Checks the flags and the output, starts JAX and reads the questions. It loads no model."""
    if bool(FLAGS.config) == bool(FLAGS.checkpoint):
        raise UserError("Give either --config or --checkpoint. See --help.")
    cli.require("data")
    devices.start_jax()
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # A cluster's runtime holds it for a trainer.
    from dream_jax.data.types import data_hash
    from dream_jax.evaluation.predictions import claim_output
    from dream_jax.storage import outputs
    from dream_jax.training import distributed
    from dream_jax.workflows.score import Split

    split = distributed.together(lambda: Split.load(FLAGS.data, FLAGS.split))
    names = list(map(str, split.questions))
    distributed.check_same_everywhere("the data", [names, data_hash(split.questions)])
    if FLAGS.output:
        claim = outputs.claim_folder if writes_each_step else claim_output
        distributed.by_leader(lambda: claim(FLAGS.output))
    return split


def load_system() -> "System":
    from dream_jax import systems
    from dream_jax.storage import runs
    from dream_jax.training import distributed

    if FLAGS.checkpoint:
        checkpoint = distributed.together(lambda: runs.find_checkpoint(FLAGS.checkpoint))
        overrides = cli.config_overrides()
        distributed.check_same_everywhere("the checkpoint", [checkpoint.info, overrides])
        return systems.from_checkpoint(checkpoint, overrides)
    config = cli.config()
    distributed.check_same_everywhere("the config", flatten(config))
    return systems.from_config(config)
