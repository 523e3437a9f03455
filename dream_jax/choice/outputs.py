"""What the heads and the loss terms read. Whatever is about an option lies at its last token."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from dream_jax.nn.dropout import Dropout
from dream_jax.nn.learner import Batch, Params
from dream_jax.prompting.trees import PARTS
from dream_jax.transformer.spans import Spans

ABSENT = -1e30  # The score of an option that is not there.


def spans_of(batch: Batch) -> Spans:
    return Spans(batch["position"], batch["first"], batch["end"], batch["parent"])


class Outputs(NamedTuple):
    batch: Batch
    params: Params
    dropout: Dropout
    hidden_BTD: jax.Array
    plain_BTD: jax.Array  # The hidden states before the final norm's gains.
    log_prob_BT: jax.Array  # Of each token given its parent, if a term or a head reads them.
    score_BT: jax.Array  # A head sees the sum of the heads before it.

    def part_BTS(self, part: str) -> jax.Array:
        """At an option's last token, which tokens are its `dialogue`, `question` or `option`."""
        return spans_of(self.batch).mask() & (self.batch["part"][:, None] == PARTS.index(part))

    def rivals_BTS(self) -> jax.Array:
        """At each option's last token, the scores of all of its question's options."""
        question_BT = self.batch["question"]
        is_rival_BTS = question_BT[:, :, None] == question_BT[:, None]
        return jnp.where(is_rival_BTS, self.score_BT[:, None], ABSENT)

    def sum_over_questions(self, loss: Callable[[jax.Array, jax.Array], jax.Array]) -> jax.Array:
        """Sums `loss(right, wrong)`: the right option's score, and the others' among `ABSENT`s."""
        is_self_TS = jnp.eye(self.score_BT.shape[1], dtype=bool)
        wrong_BTS = jnp.where(is_self_TS, ABSENT, self.rivals_BTS())
        return self.sum_over_targets(jax.vmap(jax.vmap(loss))(self.score_BT, wrong_BTS))

    def sum_over_targets(self, value_BT: jax.Array) -> jax.Array:
        """Weighs each option's value by its target, which for a label is 1 or 0."""
        return jnp.where(self.batch["target"] > 0, self.batch["target"] * value_BT, 0).sum()

    def right_answers(self) -> jax.Array:
        """Options that tie share the answer."""
        rivals_BTS = self.rivals_BTS()
        best_BT = rivals_BTS.max(-1)
        tied_BT = (rivals_BTS == best_BT[..., None]).sum(-1)
        return self.sum_over_targets((self.score_BT == best_BT) / tied_BT)
