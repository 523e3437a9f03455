"""Where training starts: a run's newest sound checkpoint, another run's weights, or step 0."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from typing import TypeVar

import numpy as np

from dream_jax.config import HARDWARE, Config, flatten, unflatten, why_ignored
from dream_jax.console import warn
from dream_jax.data.mixtures import TrainingData
from dream_jax.data.types import Question
from dream_jax.errors import DamagedError, UserError
from dream_jax.nn.learner import Neural, Params
from dream_jax.storage import runs
from dream_jax.storage.experiment import SEED, Experiment, differences
from dream_jax.training import checkpoints
from dream_jax.training.distributed import check_same_everywhere, say, together
from dream_jax.training.engine import Engine, State
from dream_jax.training.schedule import Schedule
from dream_jax.training.spare import Spare

T = TypeVar("T")

# Keys that set what given weights compute, which weights there are, and the text that they read.
COMPUTING = ["system", "reader.hidden", "reader.hops", "model.pretrained", "model.share_dialogue"]
COMPUTING += ["model.speaker_method", "model.length_normalisation", "model.head_scale"]
COMPUTING += ["model.lora_alpha", "model.adapter"]
SHAPING = ["model.speaker_embedding", "model.score", "model.lora_rank", "model.frozen_layers"]
WORDING = ["model.prompt", "model.list_options", "model.spell_speakers", "model.answer_with"]
WORDING += ["model.shots", "model.shots_from"]


class Start:
    """Making one finds the learner, so that its steps can compile while `load` reads weights."""

    def __init__(self, kind: Neural, config: Config, run: runs.Run, questions: Sequence[Question]):
        self._run, self._stage = run, None
        steps = [folder.name for folder in together(run.step_folders)]
        self._saved = together(run.checkpoints)
        check_same_everywhere("the run's checkpoints", [steps, [x.info for x in self._saved]])
        if steps:
            self.learner = self._from_newest(lambda each: kind.saved(config, together(each.model)))
            return
        if run.record_file.exists():
            say(f"{run.path} holds no checkpoint, so training starts from step 0.")
        if config.train.init_from:
            self._stage = together(lambda: _Stage(kind, config))
            check_same_everywhere("config.train.init_from's checkpoint", self._stage.source.info)
            self.learner = self._stage.learner
        else:
            self.learner = together(lambda: kind.new(config, questions))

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
        if stage := self._stage:
            params, frozen = together(lambda: spare.engine.placed(stage.values()))
            frozen = frozen or spare.frozen()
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
    kind: Neural, config: Config, data: TrainingData | None, dev: Sequence[Question], spare: Spare
) -> None:
    """Makes every refusal of a new run that needs no weights and no compiling."""
    if config.train.init_from:
        learner = _Stage(kind, config).learner
    else:
        learner = kind.new(config, data.train if data else ())
    Engine(learner)
    learner.encode(dev)
    if data:
        Schedule(learner, data, spare.encoded(learner, data.epoch(0)))


class _Stage:
    """The first weights of a run with `train.init_from`, which also takes that one's tokenizer."""

    def __init__(self, kind: Neural, config: Config):
        self._kind, self.source = kind, runs.find_checkpoint(config.train.init_from)
        self._changes = changes = differences(self.source.experiment, Experiment.of(config))
        binding = [key for key in COMPUTING if not why_ignored(key, flatten(config))]
        self._refuse([changes[key] for key in binding if key in changes])
        self._record = kind.moved(config, self.source.model())
        self.learner = learner = kind.saved(config, self._record)
        self._stored = stored = checkpoints.read(self.source, "params")
        self._left_out = frozenset() if learner.stores_frozen else learner.frozen
        merges = any(".lora_" in k and x.shape != learner.shapes.get(k) for k, x in stored.items())
        if self._left_out & stored.keys() or (self._left_out and merges):
            raise UserError(
                f"config.train.init_from: this run would freeze what {self.source.path} has "
                "trained. Export that, and give the folder as config.model.backbone instead."
            )
        if "tokens" in stored and stored["tokens"].shape != learner.shapes["tokens"]:
            self._refuse(["its prompt adds other tokens"])
        if self._left_out and "model.frozen_dtype" in changes:
            self._refuse([changes["model.frozen_dtype"]])
        if SEED in changes and checkpoints.needs_its_seed(learner):
            self._refuse([f"some frozen weights come from the seed, and {changes[SEED]}"])
        # Other wording is other input to the same function, and speakers' vectors are added at the
        # first trained layer. Only a plug-in knows what it does.
        for key in changes.keys() & {
            *WORDING,
            "model.frozen_layers",
            "plugins",
            *config.plugin_keys,
        }:
            warn(f"config.train.init_from: {changes[key]}, which may change the starting scores.")

    def _refuse(self, causes: Sequence[str]) -> None:
        if causes:
            raise UserError(
                f"config.train.init_from: {self.source.path} holds a different model: "
                f"{'; '.join(causes)}. Use the settings that it was trained with, or its weights "
                "would give other scores."
            )

    def values(self) -> Iterator[tuple[str, np.ndarray]]:
        """Each parameter comes from the first origin that has it in the right shape."""
        wanted = {k: tuple(x) for k, x in self.learner.shapes.items() if k not in self._left_out}
        _tell(f"Not kept from {self.source.path}", self._stored.keys() - wanted.keys())
        origins = {
            "Taken as they were": lambda: checkpoints.trained_values(self.source),
            "Taken from its frozen weights, with any adapter merged": self._unfrozen,
            "Started afresh": self.learner.trained_values,
        }
        for origin, values in origins.items():
            before = set(wanted)
            for name, value in values() if wanted else ():
                if wanted.get(name) == value.shape:
                    del wanted[name]
                    yield name, value
            _tell(origin, before - wanted.keys())

    def _unfrozen(self) -> Iterable[tuple[str, np.ndarray]]:
        if not self._changes.keys() & {"model.lora_rank", "model.frozen_layers"}:
            return ()
        settings = self.source.experiment.settings
        config = unflatten({key: x for key, x in settings.items() if key not in HARDWARE})
        theirs = self._kind.saved(config, self._record)
        return theirs.merged(checkpoints.trained_values(self.source))


def _tell(fate: str, names: Set[str]) -> None:
    if kinds := {re.sub(r"\.\d+\..*\.", ".*.", name) for name in names}:
        say(f"{fate}: {', '.join(sorted(kinds))}.")
