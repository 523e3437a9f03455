"""The table of objectives: what a step differentiates, from one or more passes of the model."""

import dataclasses
from collections.abc import Callable

import jax

from dream_jax.config import Config
from dream_jax.errors import unknown_name
from dream_jax.nn import stacks
from dream_jax.nn.dropout import Dropout
from dream_jax.nn.learner import Batch, Learner, Params, Pass


@dataclasses.dataclass(frozen=True)
class Model:
    """The learner on one micro-batch. The step's gradient is with respect to `params`."""

    _learner: Learner
    _trained: Params
    _frozen: Params
    _batch: Batch
    _dropout: Dropout

    @property
    def params(self) -> Params:
        return stacks.by_layer(self._trained)

    def run(
        self, params: Params | None = None, draw: int = 0, offset_BTD: jax.Array | None = None
    ) -> Pass:
        """Each `draw` has other dropout masks. The offset is added to the tokens' embeddings."""
        trained = self._trained if params is None else stacks.joined(params, self._trained)
        dropout = self._dropout.redrawn(draw)
        return self._learner.run(trained | self._frozen, self._batch, dropout, offset_BTD)


# It gives `loss`, and anything else to log, each summed over the questions.
Objective = Callable[[Model, Config], dict[str, jax.Array]]

OBJECTIVES: dict[str, Objective] = {"plain": lambda model, config: model.run().losses}


def objective_of(config: Config) -> Objective:
    table = OBJECTIVES | config.added("objectives")
    if config.train.objective not in table:
        raise unknown_name("train.objective", config.train.objective, table)
    return table[config.train.objective]
