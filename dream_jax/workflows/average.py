"""Averages the weights of several checkpoints into one that opens like any other."""

import contextlib
from collections.abc import Sequence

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
    learner, experiment = kind.saved(config, record), scored_experiment(config, members[0])
    with contextlib.closing(checkpoints.Saver(run, learner, experiment)) as saver:
        saver.save(step, State(params, ()), None, {}, average_of=paths, unfinished=unfinished)


def _mean(members: Sequence[runs.Checkpoint], abstract: Params) -> Params:
    """LoRA's update is a product, and a product of means is not the mean of the products.

    So its factors are set side by side. That sums the updates, and LoRA divides by the new rank.
    """
    axes = {name: _RANK_AXES.get(name.rpartition(".")[2]) for name in abstract}
    total = checkpoints.restore(members[0], "params", abstract)
    for member in members[1:]:
        for name, value in checkpoints.restore(member, "params", abstract).items():
            before, axis = total[name], axes[name]
            total[name] = jnp.concatenate([before, value], axis) if axis else before + value
    return {name: value if axes[name] else value / len(members) for name, value in total.items()}


def _check_same_model(kind: Neural, members: Sequence[runs.Checkpoint]) -> None:
    first, *others = members
    ours, learner = first.experiment, kind.saved(first.config, first.model())
    # Members may have learned in other ways and from other data, if they compute alike.
    free = [DATA, content("train.init_from"), *(k for k in ours.settings if k.startswith("train."))]
    free += tagged(Is.FREE | Is.READING | Is.HARDWARE | Is.TRAINING)

    def refusal(other: runs.Checkpoint, cause: str) -> UserError:
        return UserError(
            f"{first.path} and {other.path} hold different models: {cause}. Their weights cannot "
            "be averaged, but the ensemble command combines any predictions."
        )

    for other in others:
        if found := differences(ours, other.experiment, free):
            raise refusal(other, f"from one to the other, {'; '.join(found.values())}")
        # Both are put in today's format, since one run's steps may come from two releases.
        theirs = kind.saved(other.config, other.model())
        if theirs.to_json() != learner.to_json():
            raise refusal(other, "their vocabularies or backbones differ")
        is_reseeded = other.config[SEED] != ours.settings[SEED]
        if is_reseeded and not checkpoints.leave_out_alike(learner, theirs):
            raise refusal(other, "their seeds gave them different frozen weights")
    if len({each.config[SEED] for each in members}) > 1:
        warn("The seeds differ. Unless the runs began from pretrained weights, expect a poor mean.")
