"""The flags and steps that `evaluate` and `predict` share."""

import functools
import signal
from collections.abc import Sequence
from typing import TYPE_CHECKING

from absl import flags

from dream_jax.config import Config, flatten, load_config, overridden
from dream_jax.effects import check_effect
from dream_jax.launch import cli, data_flags, devices

if TYPE_CHECKING:
    from dream_jax.storage.runs import Checkpoint
    from dream_jax.workflows.score import Split

FLAGS = flags.FLAGS


def define_flags(several: bool) -> None:
    repeats = " May be repeated." * several
    flags.DEFINE_multi_string(
        "config",
        [],
        "A built-in config's name, or a Python file. Override any of its keys with a dotted flag, "
        f"such as --config.model.shots=5. --helpfull lists the keys.{repeats}",
    )
    cli.define_config_key_flags()
    flags.DEFINE_multi_string(
        "checkpoint", [], f"A run folder (its best step) or RUN/checkpoints/STEP.{repeats}"
    )
    data_flags.define(several=several)
    flags.DEFINE_string("output", None, "A folder for predictions.jsonl and metrics.json.")
    devices.define_cluster_flags()


def start() -> list["Split"]:
    """Starts JAX and reads the questions."""
    cli.require("data")
    devices.start_jax()
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # A cluster's runtime holds it for a trainer.
    from dream_jax.data.types import data_hash
    from dream_jax.training.distributed import check_same_everywhere, together
    from dream_jax.workflows.score import Split

    names = dict.fromkeys(data_flags.all_data())
    splits = [together(functools.partial(Split.load, name, FLAGS.split)) for name in names]
    check_same_everywhere("the data", [data_hash(split.questions) for split in splits])
    return splits


def named_systems(
    configs: Sequence[str], paths: Sequence[str]
) -> list[tuple[Config, "Checkpoint | None"]]:
    """It loads no model. A dotted flag must have an effect on at least one of them."""
    from dream_jax import systems
    from dream_jax.storage import runs
    from dream_jax.training.distributed import together

    found: list[tuple[Config, Checkpoint | None]] = []
    for name in configs:
        config = overridden(flatten(load_config(name, None, FLAGS.plugin)), cli.config_overrides())
        systems.check_needs_no_training(config)
        found.append((config, None))
    for path in paths:
        checkpoint = together(functools.partial(runs.find_checkpoint, path))
        config = systems.checkpoint_config(checkpoint, cli.config_overrides(), FLAGS.plugin)
        found.append((config, checkpoint))
    check_effect(cli.typed_overrides(), [flatten(config) for config, _ in found], training=False)
    return found
