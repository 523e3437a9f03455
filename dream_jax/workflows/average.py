"""Averages the weights of several checkpoints into one that opens like any other."""

import contextlib
import zlib
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp

from dream_jax import systems
from dream_jax.config import Config, Is, flatten, tagged
from dream_jax.console import say, warn
from dream_jax.errors import UserError
from dream_jax.nn.learner import Neural
from dream_jax.nn.parameters import Params
from dream_jax.storage import files, outputs, runs
from dream_jax.training import checkpoints
from dream_jax.training.engine import Engine, State

_RANK_AXES = {"lora_a": -1, "lora_b": -2}


def average(sources: Sequence[files.PathLike], output: files.PathLike) -> runs.Checkpoint:
    """One run folder alone stands for every step that it keeps."""
    members = runs.Run(sources[0]).checkpoints() if len(sources) == 1 else []
    members = members or [runs.find_checkpoint(source) for source in sources]
    if len(members) < 2:
        raise UserError("An average needs at least two checkpoints, with commas between.")
    config, record = systems.checkpoint_config(members[0], {}), members[0].model()
    if not isinstance(kind := systems.kind_of(config), Neural):
        raise UserError(f"{config.system} has no weights to average. Use the ensemble command.")
    run = runs.Run(output)
    if run.path.is_dir() and any(run.path.iterdir()):
        raise UserError(f"{run.path} is not empty. Name a new or empty folder.")
    _check_same_model(kind, members)
    outputs.claim_folder(run.path)

    params = _mean(members, Engine(kind.saved(config, record)).abstract_state.params)
    config.name = f"{config.name or config.system} averaged"
    if any(name.endswith("lora_a") for name in params):
        config.model.lora_rank *= len(members)
        say(f"The average has config.model.lora_rank={config.model.lora_rank}.")
    step, paths = max(each.step for each in members), [str(each.path) for each in members]
    with contextlib.closing(checkpoints.Saver(run, kind.saved(config, record))) as saver:
        saver.save(step, State(params, ()), None, average_of=paths)
    return runs.find_checkpoint(run.path)


def _mean(members: Sequence[runs.Checkpoint], abstract: Params) -> Params:
    """LoRA's update is a product, and a product of means is not the mean of the products.

    So its factors are set side by side. That sums the updates, and LoRA divides by the new rank.
    """
    axes = {name: _RANK_AXES.get(name.rpartition(".")[2]) for name in abstract}
    total = checkpoints.restore(members[0], "params", abstract)
    for member in members[1:]:
        for name, value in checkpoints.restore(member, "params", abstract).items():
            axis = axes[name]
            total[name] = (
                jnp.concatenate([total[name], value], axis) if axis else total[name] + value
            )
    return {name: value if axes[name] else value / len(members) for name, value in total.items()}


def _check_same_model(kind: Neural, members: Sequence[runs.Checkpoint]) -> None:
    first, *others = members
    ours, record = flatten(first.config), first.model()
    free = tagged(Is.FREE | Is.READING | Is.HARDWARE | Is.TRAINING)

    def stored(checkpoint: runs.Checkpoint) -> dict[str, Any]:
        """In today's format, since one run's steps may come from two releases."""
        return kind.saved(checkpoint.config, checkpoint.model()).to_json()

    def refusal(other: runs.Checkpoint, cause: str) -> UserError:
        return UserError(
            f"{first.path} and {other.path} hold different models: {cause}. Their weights cannot "
            "be averaged, but the ensemble command combines any predictions."
        )

    for other in others:
        theirs = flatten(other.config)
        for key, value in ours.items():
            if value != theirs.get(key) and key not in free and not key.startswith("train."):
                raise refusal(other, f"config.{key} is {value!r} and {theirs.get(key)!r}")
        if other.model() != record and stored(other) != stored(first):
            raise refusal(other, "their vocabularies or backbones differ")

    def frozen(config: Config) -> dict[str, int]:
        values = kind.saved(config, record).initial_values(frozen_only=True)
        return {name: zlib.crc32(value.tobytes()) for name, value in values}

    # A checkpoint leaves its frozen weights out, and those not pretrained come from its seed.
    if reseeded := [each for each in others if each.config.train.seed != ours["train.seed"]]:
        expected = frozen(first.config)
        for other in reseeded:
            if frozen(other.config) != expected:
                raise refusal(other, "their seeds gave them different frozen weights")
        warn("The seeds differ. Unless the runs began from pretrained weights, expect a poor mean.")
