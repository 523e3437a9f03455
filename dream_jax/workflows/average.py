"""Averages the weights of several checkpoints into one that opens like any other."""

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from dream_jax import systems
from dream_jax.console import say, warn
from dream_jax.errors import UserError
from dream_jax.evaluation.exposure import Exposure
from dream_jax.evaluation.predictions import merged
from dream_jax.nn.learner import Neural
from dream_jax.storage import files, outputs, runs
from dream_jax.storage.experiment import SEED, content, differences
from dream_jax.training import checkpoints
from dream_jax.training.engine import State
from dream_jax.training.start import COMPUTING, SHAPING, WORDING
from dream_jax.workflows.dependencies import scored_experiment

_RANK_AXES = {"lora_a": -1, "lora_b": -2}


def average(sources: Sequence[files.PathLike], output: files.PathLike) -> runs.Checkpoint:
    """One run folder alone stands for every step that it keeps."""
    members = runs.Run(sources[0]).checkpoints() if len(sources) == 1 else []
    members = members or [runs.find_checkpoint(source) for source in sources]
    if len(members) < 2:
        raise UserError("An average needs at least two checkpoints.")
    config = systems.checkpoint_config(members[0], {})
    if not isinstance(kind := systems.kind_of(config), Neural):
        raise UserError(f"{config.system} has no weights to average. Use the ensemble command.")
    if config.model.lora_rank and config.model.adapter in config.added("adapters"):
        raise UserError("A plug-in's adapters have no known mean. Use the ensemble command.")
    run = runs.Run(output)
    others = set(files.children(run.path)) - {run.checkpoints_folder}
    # What a killed average had begun to write may go.
    if others or files.children(run.checkpoints_folder) != checkpoints.half_written(run):
        raise UserError(f"{run.path} is not empty. Name a new or empty folder.")
    _check_same_model(kind, members)
    params, seen = _mean(members), merged([Exposure.read(each.path) for each in members])
    if config.name:
        config.name += " averaged"
    if any(name.endswith("lora_a") for name in params):
        config.model.lora_rank *= len(members)
        say(f"The average has config.model.lora_rank={config.model.lora_rank}.")
    step, paths = max(each.step for each in members), [str(each.path) for each in members]
    unfinished = any(each.is_unfinished for each in members)
    learner = kind.saved(config, members[0].model())
    outputs.claim_folder(run.path)
    checkpoints.set_aside_after(run, 0)
    saver = checkpoints.Saver(run, learner, scored_experiment(config, members[0]))
    with contextlib.closing(saver):
        saver.save(step, State(params, ()), None, {}, average_of=paths, unfinished=unfinished)
    mean = runs.find_checkpoint(run.path)
    files.write_bytes(mean.path / runs.SEEN_FILE, seen.to_bytes())
    return mean


def _mean(members: Sequence[runs.Checkpoint]) -> dict[str, Any]:
    """LoRA's update is a product, and a product of means is not the mean of the products.

    So its factors are set side by side. That sums the updates, and LoRA divides by the new rank.
    """
    total = dict(checkpoints.trained_values(members[0]))
    axes = {name: _RANK_AXES.get(name.rpartition(".")[2]) for name in total}
    for member in members[1:]:
        for name, value in checkpoints.trained_values(member):
            before, axis = total[name], axes[name]
            total[name] = np.concatenate([before, value], axis) if axis else before + value
    return {name: value if axes[name] else value / len(members) for name, value in total.items()}


def _check_same_model(kind: Neural, members: Sequence[runs.Checkpoint]) -> None:
    """Members may have learned in other ways and from other data, if they compute alike."""
    first, *others = members
    learner = kind.saved(first.config, first.model())
    binding = [*COMPUTING, *SHAPING, *WORDING, "plugins", *first.config.plugin_keys]
    binding += [
        "model.frozen_dtype",
        "model.backbone",
        content("model.backbone"),
        content("model.shots_from"),
    ]
    for other in others:
        found = differences(first.experiment, other.experiment)
        if changes := [found[key] for key in binding if key in found]:
            cause = f"from one to the other, {'; '.join(changes)}"
        # Both are put in today's format, since one run's steps may come from two releases.
        elif kind.saved(other.config, other.model()).to_json() != learner.to_json():
            cause = "their vocabularies or backbones differ"
        elif SEED in found and checkpoints.needs_its_seed(learner):
            cause = "their seeds gave them different frozen weights"
        else:
            continue
        raise UserError(
            f"{first.path} and {other.path} hold different models: {cause}. Their weights cannot "
            "be averaged, but the ensemble command combines any predictions."
        )
    if len({each.config[SEED] for each in members}) > 1:
        warn("The seeds differ. Unless the runs began from pretrained weights, expect a poor mean.")
