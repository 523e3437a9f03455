"""Where training starts: a run's newest sound checkpoint, another run's weights, or step 0."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from dream_jax.config import Config
from dream_jax.console import warn
from dream_jax.data.mixtures import TrainingData
from dream_jax.data.types import Question
from dream_jax.errors import DamagedError, UserError
from dream_jax.nn.learner import Learner, Neural
from dream_jax.nn.parameters import Params
from dream_jax.storage import runs
from dream_jax.storage.experiment import SEED, Experiment, differences
from dream_jax.training import checkpoints
from dream_jax.training.distributed import check_same_everywhere, say, together
from dream_jax.training.engine import Engine, State
from dream_jax.training.schedule import Schedule
from dream_jax.training.spare import Spare

T = TypeVar("T")

# The keys that set what given weights compute, and those that set the text which they read.
COMPUTING = ("system", "reader.hidden", "reader.hops", "model.pretrained", "model.frozen_layers")
COMPUTING += ("model.speaker_embedding", "model.speaker_method", "model.share_dialogue")
COMPUTING += ("model.score", "model.length_normalisation", "model.head_scale")
COMPUTING += ("model.lora_rank", "model.lora_alpha")
WORDING = ("model.prompt", "model.list_options", "model.spell_speakers", "model.answer_with")
WORDING += ("model.shots", "model.shots_from")


class Start:
    """Making one finds the learner, so that its steps can compile while `load` reads weights."""

    def __init__(self, kind: Neural, config: Config, run: runs.Run, questions: Sequence[Question]):
        self._run, self._source = run, None
        steps = [folder.name for folder in together(run.step_folders)]
        self._saved = together(run.checkpoints)
        check_same_everywhere("the run's checkpoints", [steps, [x.info for x in self._saved]])
        if steps:
            self.learner = self._from_newest(lambda each: kind.saved(config, together(each.model)))
            return
        if run.record_file.exists():
            say(f"{run.path} holds no checkpoint, so training starts from step 0.")
        if config.train.init_from:
            self._source = together(lambda: runs.find_checkpoint(config.train.init_from))
            check_same_everywhere("config.train.init_from's checkpoint", self._source.info)
        self.learner = together(lambda: _new_learner(kind, config, self._source, questions))

    @property
    def step(self) -> int:
        """`load` lowers it, if it finds that checkpoint damaged."""
        return self._saved[-1].step if self._saved else 0

    def load(self, spare: Spare) -> tuple[State, Params]:
        """The state and the frozen parameters, for the engine that `spare` gave last."""

        def resume(checkpoint: runs.Checkpoint) -> tuple[State, Params]:
            abstract = spare.engine.abstract_state.optimizer
            optimizer = checkpoints.restore(checkpoint, "optimizer", abstract)
            params, frozen = checkpoints.restore_parameters(checkpoint, spare)
            return State(params, optimizer), frozen

        if self._saved:
            return self._from_newest(resume)
        if self._source:
            params, frozen = checkpoints.restore_parameters(self._source, spare)
        else:
            params, frozen = together(spare.initial_parameters)
        return spare.engine.new_state(params), frozen

    def _from_newest(self, read: Callable[[runs.Checkpoint], T]) -> T:
        while self._saved:
            try:
                return read(self._saved[-1])
            except DamagedError as error:
                warn(f"{error} Trying the checkpoint before it.")
                self._saved.pop()
        raise UserError(
            f"None of the checkpoints in {self._run.path} opens, and starting over would hide "
            "that. Restore one from a copy, or use a new --workdir."
        )


def rehearse(
    kind: Neural, config: Config, data: TrainingData | None, dev: Sequence[Question]
) -> None:
    """Makes every refusal of a new run that needs no weights and no compiling."""
    source = runs.find_checkpoint(config.train.init_from) if config.train.init_from else None
    learner = _new_learner(kind, config, source, data.train if data else ())
    Engine(learner)
    learner.encode(dev)
    if data:
        Schedule(learner, data)


def _new_learner(
    kind: Neural, config: Config, source: runs.Checkpoint | None, questions: Sequence[Question]
) -> Learner:
    """With a source it takes that one's tokenizer, and must give its scores with its weights."""
    if not source:
        return kind.new(config, questions)

    def refusal(cause: str) -> UserError:
        return UserError(
            f"config.train.init_from: {source.path} holds a different model: {cause}. Use the "
            "settings that it was trained with, or its weights would give other scores."
        )

    changes = differences(source.experiment, Experiment.of(config))
    if fixed := [changes[key] for key in COMPUTING if key in changes]:
        raise refusal("; ".join(fixed))
    # Other wording is other input to the same function. Only a plug-in knows what it does.
    for key in changes.keys() & {*WORDING, "plugins", *config.plugin_keys}:
        warn(f"config.train.init_from: {changes[key]}, which may change the starting scores.")
    learner = kind.saved(config, kind.moved(config, source.model()))
    stored = {name: x.shape for name, x in checkpoints.read(source, "params").items()}
    left_out = () if learner.stores_frozen else learner.frozen
    if stored != {name: tuple(x) for name, x in learner.shapes.items() if name not in left_out}:
        raise refusal("its parameters have other names or shapes")
    if SEED in changes and checkpoints.needs_its_seed(learner):
        raise refusal(f"some frozen weights come from the seed, and {changes[SEED]}")
    return learner
