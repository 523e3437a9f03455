"""Keeps one job's tokens, frozen weights and compiled programs for a next that can use them."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from dream_jax.config import MeshConfig
from dream_jax.data.types import Question
from dream_jax.nn.batches import Examples
from dream_jax.nn.learner import Learner, Params
from dream_jax.storage.experiment import Experiment, setting_of
from dream_jax.training.chips import out_of_memory_explained
from dream_jax.training.engine import Engine

# Of the train keys, our own steps are compiled for these. The rest only choose the steps' inputs.
_COMPILED_IN = {"train.rows", "train.row_length", "train.accumulation", "train.objective"}
_COMPILED_IN |= {"train.optimizer", "train.weight_decay", "train.clip_norm"}


class Spare:
    engine: Engine  # The latest.

    def __init__(self) -> None:
        self._weights_for: Any = None
        self._programs_for: Any = None
        self._frozen: Params | None = None
        self._encoded: tuple[object, Examples] | None = None

    def encoded(self, learner: Learner, questions: Sequence[Question]) -> Examples:
        """A plug-in's prompt or marks may draw on the seed, so those are made anew."""
        key = questions, learner.to_json(), setting_of(learner.config)
        if not self._encoded or self._encoded[0] != key or learner.config.plugins:
            self._encoded = key, learner.encode(questions)
        return self._encoded[1]

    def engine_for(
        self, learner: Learner, steps: int = 0, mesh: MeshConfig | None = None
    ) -> Engine:
        """Weights that it cannot use are freed, before any others are loaded."""
        engine = Engine(learner, mesh=mesh, steps=steps)
        settings = dict(Experiment.of(learner.config).settings, name="")
        train = {key: settings.pop(key) for key in list(settings) if key.startswith("train.")}
        model = learner.to_json(), settings, engine.abstract_state.params, engine.abstract_frozen

        if not settings["plugins"]:  # A plug-in's part of a step may read any key.
            train = {key: value for key, value in train.items() if key in _COMPILED_IN}
        if (model, train) == self._programs_for:
            engine.train_step, engine.score_step = self.engine.train_step, self.engine.score_step
        self.engine, self._programs_for = engine, (model, train)

        seed = learner.config.train.seed if learner.frozen_from_seed else None
        if (model, seed) != self._weights_for:
            self._frozen, self._weights_for = None, (model, seed)
        return engine

    def frozen(self) -> Params:
        if not self._frozen:
            self._frozen = self.engine.initial_parameters(frozen_only=True)[1]
        return self._frozen

    def initial_parameters(self) -> tuple[Params, Params]:
        """The trained and the frozen parameters."""
        if self._frozen:
            return self.engine.placed(self.engine.learner.trained_values())[0], self._frozen
        trained, self._frozen = self.engine.initial_parameters()
        return trained, self._frozen


@contextlib.contextmanager
def working(engine: Engine) -> Iterator[None]:
    """Work that fails or is stopped ends at once, and compiles no more of its programs."""
    try:
        with out_of_memory_explained():
            yield
    except BaseException:
        engine.train_step.cancel()
        engine.score_step.cancel()
        raise
