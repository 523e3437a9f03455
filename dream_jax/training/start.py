"""Where training starts: a run's newest sound checkpoint, another run's weights, or step 0."""

from collections.abc import Sequence
from typing import NamedTuple

from dream_jax import plugins
from dream_jax.config import Config, Is, flatten, tagged, unflatten
from dream_jax.console import warn
from dream_jax.data.types import Question
from dream_jax.errors import DamagedError, UserError
from dream_jax.nn.learner import Learner, Neural
from dream_jax.nn.parameters import Params
from dream_jax.storage import runs
from dream_jax.storage.experiment import SEED, Experiment, differences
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


def new_learner(kind: Neural, config: Config, questions: Sequence[Question]) -> Learner:
    """The learner that a new run would start with. It reads no weights into a device."""
    if config.train.init_from:
        return _same_function(kind, config, runs.find_checkpoint(config.train.init_from))
    return kind.new(config, questions)


def _resume(kind: Neural, config: Config, run: runs.Run) -> Start:
    found = distributed.together(run.checkpoints)
    distributed.check_same_everywhere("the run's checkpoints", [each.info for each in found])
    for checkpoint in reversed(found):
        try:
            engine = Engine(kind.saved(config, distributed.together(checkpoint.model)))
            optimizer = checkpoints.restore_optimizer(checkpoint, engine)
            params, frozen = checkpoints.restore_parameters(checkpoint, engine)
        except DamagedError as error:
            warn(f"{error} Trying the checkpoint before it.")
            continue
        return Start(engine, State(params, optimizer), frozen, checkpoint.step)
    raise UserError(
        f"None of the checkpoints in {run.path} opens, and starting over would hide that. "
        "Restore one from a copy, or use a new --workdir."
    )


def _from_other_run(kind: Neural, config: Config) -> Start:
    """Takes the other run's weights and tokenizer, with a fresh optimiser."""
    source = distributed.together(lambda: runs.find_checkpoint(config.train.init_from))
    distributed.check_same_everywhere("config.train.init_from's checkpoint", source.info)
    engine = Engine(distributed.together(lambda: _same_function(kind, config, source)))
    params, frozen = checkpoints.restore_parameters(source, engine)
    return Start(engine, engine.new_state(params), frozen, 0)


def _same_function(kind: Neural, config: Config, source: runs.Checkpoint) -> Learner:
    """The learner of `config`, if it gives the source's scores with the source's weights."""

    def refusal(cause: str) -> UserError:
        return UserError(
            f"config.train.init_from: {source.path} holds a different model: {cause}. Use the "
            "settings that it was trained with, or its weights would give other scores."
        )

    before = source.experiment
    changes = differences(before, Experiment.of(config))
    fixed = [key for key in changes if key.startswith(_OF_THE_MODEL) and key not in tagged(~Is(0))]
    if fixed:
        raise refusal("; ".join(changes[key] for key in fixed))
    # Other wording is other input to the same function. Only a plug-in knows what it does.
    for key in changes.keys() & {*tagged(Is.WORDING), "plugins", *config.plugin_keys}:
        warn(f"config.train.init_from: {changes[key]}, which may change the starting scores.")

    named = plugins.key_for(plugins.named(before.settings["plugins"], any_version=True))
    known = flatten(unflatten({"plugins": named}))
    kept = {key: x for key, x in before.settings.items() if key in known}
    theirs = unflatten(kept | {"plugins": named})
    record = kind.moved(config, source.model())
    learner, their_learner = kind.saved(config, record), kind.saved(theirs, record)
    left_out = [checkpoints.left_out(each) for each in (learner, their_learner)]
    if learner.shapes != their_learner.shapes or left_out[0] != left_out[1]:
        raise refusal("its parameters have other names or shapes")
    if SEED in changes and not checkpoints.leave_out_alike(learner, their_learner):
        raise refusal(f"some frozen weights come from the seed, and {changes[SEED]}")
    return learner
