"""Averages the weights of several checkpoints into one that opens like any other."""

import contextlib
import zlib
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp

from dream_jax import systems
from dream_jax.config import Config, Is, tagged
from dream_jax.console import say, warn
from dream_jax.errors import UserError
from dream_jax.nn.learner import Neural
from dream_jax.nn.parameters import Params
from dream_jax.storage import files, outputs, runs
from dream_jax.storage.experiment import DATA, SEED, content, differences
from dream_jax.training import checkpoints
from dream_jax.training.engine import Engine, State
from dream_jax.workflows.dependencies import scored_experiment

_RANK_AXES = {"lora_a": -1, "lora_b": -2}


def average(sources: Sequence[files.PathLike], output: files.PathLike) -> runs.Checkpoint:
    """One run folder alone stands for every step that it keeps."""
    members = runs.Run(sources[0]).checkpoints() if len(sources) == 1 else []
    members = members or [runs.find_checkpoint(source) for source in sources]
    if len(members) < 2:
        raise UserError("An average needs at least two checkpoints, with commas between.")
    config = systems.checkpoint_config(members[0], {})
    if not isinstance(kind := systems.kind_of(config), Neural):
        raise UserError(f"{config.system} has no weights to average. Use the ensemble command.")
    run = runs.Run(output)
    if not _is_vacant(run):
        raise UserError(f"{run.path} is not empty. Name a new or empty folder.")
    _check_same_model(kind, members)
    was_there = run.path.exists()
    outputs.claim_folder(run.path)
    try:
        checkpoints.set_aside_after(run, 0)
        _save_mean(kind, config, members, run)
    except BaseException:
        (run.checkpoints_folder if was_there else run.path).rmtree(missing_ok=True)
        raise
    return runs.find_checkpoint(run.path)


def _is_vacant(run: runs.Run) -> bool:
    """Whether it holds nothing, or only what an average that was killed had begun to write."""
    others = [path for path in files.children(run.path) if path != run.checkpoints_folder]
    begun = files.children(run.checkpoints_folder)
    if others or (run.checkpoints_folder.exists() and not run.checkpoints_folder.is_dir()):
        return False
    return set(begun) <= set(checkpoints.half_written(run))


def _save_mean(
    kind: Neural, config: Config, members: Sequence[runs.Checkpoint], run: runs.Run
) -> None:
    record = members[0].model()
    params = _mean(members, checkpoints.abstract_parameters(Engine(kind.saved(config, record))))
    config.name = f"{config.name or config.system} averaged"
    if any(name.endswith("lora_a") for name in params):
        config.model.lora_rank *= len(members)
        say(f"The average has config.model.lora_rank={config.model.lora_rank}.")
    step, paths = max(each.step for each in members), [str(each.path) for each in members]
    unfinished = any(each.is_unfinished for each in members)
    experiment = scored_experiment(config, members[0])
    with contextlib.closing(
        checkpoints.Saver(run, kind.saved(config, record), experiment)
    ) as saver:
        saver.save(step, State(params, ()), None, {}, average_of=paths, unfinished=unfinished)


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
    ours, record = first.experiment, first.model()
    # Members may have learned in other ways and from other data, if they compute alike.
    free = tagged(Is.FREE | Is.READING | Is.HARDWARE | Is.TRAINING)
    free += [
        DATA,
        content("train.init_from"),
        *(k for k in ours.settings if k.startswith("train.")),
    ]

    def stored(checkpoint: runs.Checkpoint) -> dict[str, Any]:
        """In today's format, since one run's steps may come from two releases."""
        return kind.saved(checkpoint.config, checkpoint.model()).to_json()

    def refusal(other: runs.Checkpoint, cause: str) -> UserError:
        return UserError(
            f"{first.path} and {other.path} hold different models: {cause}. Their weights cannot "
            "be averaged, but the ensemble command combines any predictions."
        )

    for other in others:
        if found := differences(ours, other.experiment, free):
            raise refusal(other, f"from one to the other, {'; '.join(found.values())}")
        if other.model() != record and stored(other) != stored(first):
            raise refusal(other, "their vocabularies or backbones differ")

    def frozen(config: Config) -> dict[str, int]:
        learner = kind.saved(config, record)
        values = learner.initial_values(frozen_only=True) if checkpoints.left_out(learner) else ()
        return {name: zlib.crc32(value.tobytes()) for name, value in values}

    # A checkpoint leaves its frozen weights out, and those not pretrained come from its seed.
    if reseeded := [each for each in others if each.config.train.seed != ours.settings[SEED]]:
        expected = frozen(first.config)
        for other in reseeded:
            if frozen(other.config) != expected:
                raise refusal(other, "their seeds gave them different frozen weights")
        warn("The seeds differ. Unless the runs began from pretrained weights, expect a poor mean.")
