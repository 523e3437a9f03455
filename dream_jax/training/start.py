"""Where training starts: a run's newest sound checkpoint, another run's weights, or step 0."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dream_jax.config import Config, Is, flatten, tagged
from dream_jax.console import warn
from dream_jax.data.types import Question
from dream_jax.errors import DamagedError, UserError
from dream_jax.nn.learner import Learner, Neural
from dream_jax.nn.parameters import Params
from dream_jax.storage import runs
from dream_jax.training import checkpoints, distributed, runtime
from dream_jax.training.engine import Engine, State

_OF_THE_MODEL = ("system", "model.", "reader.")


class Start(NamedTuple):
    engine: Engine
    state: State
    frozen: Params
    step: int


def find_start(kind: Neural, config: Config, run: runs.Run, questions: Sequence[Question]) -> Start:
    if config.train.deterministic:
        runtime.check_deterministic()
    steps = [folder.name for folder in distributed.together(run.step_folders)]
    distributed.check_same_everywhere("the run's checkpoints", steps)
    if steps:
        return _resume(kind, config, run)
    if run.record_file.exists():
        distributed.say(f"{run.path} holds no checkpoint, so training starts from step 0.")
    if config.train.init_from:
        return _from_other_run(kind, config)
    engine = Engine(distributed.together(lambda: kind.new(config, questions)))
    params, frozen = distributed.together(engine.initial_parameters)
    return Start(engine, engine.new_state(params), frozen, 0)


def _resume(kind: Neural, config: Config, run: runs.Run) -> Start:
    found = distributed.together(run.checkpoints)
    distributed.check_same_everywhere("the run's checkpoints", [each.info for each in found])
    for checkpoint in reversed(found):
        try:
            engine = Engine(kind.saved(config, distributed.together(checkpoint.model)))
            state = checkpoints.restore_state(checkpoint, engine)
        except DamagedError as error:
            warn(f"{error} Trying the checkpoint before it.")
            continue
        return Start(engine, state, engine.initial_parameters(frozen_only=True)[1], checkpoint.step)
    raise UserError(
        f"None of the checkpoints in {run.path} opens, and starting over would hide that. "
        "Restore one from a copy, or use a new --workdir."
    )


def _from_other_run(kind: Neural, config: Config) -> Start:
    """Takes the other run's weights and tokenizer, with a fresh optimiser."""
    source = distributed.together(lambda: runs.find_checkpoint(config.train.init_from))
    distributed.check_same_everywhere("config.train.init_from's checkpoint", source.info)
    engine = Engine(distributed.together(lambda: _same_function(kind, config, source)))
    params = checkpoints.restore(source, "params", engine.abstract_state.params)
    frozen = engine.initial_parameters(frozen_only=True)[1]
    return Start(engine, engine.new_state(params), frozen, 0)


def _same_function(kind: Neural, config: Config, source: runs.Checkpoint) -> Learner:
    """The learner of `config`, if it gives the source's scores with the source's weights."""

    def refusal(cause: str) -> UserError:
        return UserError(
            f"config.train.init_from: {source.path} holds a different model: {cause}. Use the "
            "settings that it was trained with, or its weights would give other scores."
        )

    theirs, allowed = source.config, tagged(~Is.LATER)
    before, now = flatten(theirs), flatten(config)
    changes = {
        key: f"config.{key} was {before[key]!r} and is now {now[key]!r}"
        for key in before
        if before[key] != now.get(key, before[key])
    }
    if fixed := [x for k, x in changes.items() if k.startswith(_OF_THE_MODEL) and k not in allowed]:
        raise refusal("; ".join(fixed))
    # Other wording is other input to the same function. Only a plug-in knows what its keys do.
    for key in changes.keys() & {*tagged(Is.WORDING), *config.plugin_keys}:
        warn(f"config.train.init_from: {changes[key]}, which may change the starting scores.")

    record = kind.moved(config, source.model())
    learner, their_learner = kind.saved(config, record), kind.saved(theirs, record)
    if (learner.shapes, learner.frozen) != (their_learner.shapes, their_learner.frozen):
        raise refusal("its parameters have other names or shapes")
    if "train.seed" in changes:  # Frozen weights that no backbone supplies are drawn from it.
        values = (each.initial_values(frozen_only=True) for each in (learner, their_learner))
        if not all(np.array_equal(a[1], b[1]) for a, b in zip(*values, strict=True)):
            raise refusal(f"some frozen weights come from the seed, and {changes['train.seed']}")
    return learner
