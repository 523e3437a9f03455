"""The flags and the start that `evaluate` and `predict` share."""

import signal

from absl import flags

from dream_jax.launch import cli, data_flags


def define_flags(several: bool) -> None:
    cli.define_list(
        "config",
        "A built-in config's name, or a Python file. Override any of its keys with a dotted flag, "
        "such as --config.model.shots=5. --helpfull lists the keys.",
    )
    cli.define_config_key_flags()
    cli.define_list("checkpoint", "A run folder (its best step) or RUN/checkpoints/STEP.")
    data_flags.define(lists=several)
    flags.DEFINE_string("output", None, "A folder for predictions.jsonl and metrics.json.")
    cli.define_cluster_flags()


def start() -> None:
    cli.require("data")
    cli.start_jax()
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # A cluster's runtime holds it for a trainer.
