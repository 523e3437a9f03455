"""Option scores on packed rows, and the table of the terms that make up the loss."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from dream_jax.config import Config
from dream_jax.decoder.vocabulary import token_log_probs
from dream_jax.errors import UserError
from dream_jax.nn.dropout import Dropout
from dream_jax.nn.learner import Batch
from dream_jax.transformer.network import Decoder

ABSENT = -1e30  # The score of an option that is not there.


class Outputs(NamedTuple):
    """What the model made of a batch, for the loss terms to read."""

    batch: Batch
    hidden_BTD: jax.Array
    score_BT: jax.Array  # An option's score is at its last token.
    log_prob_BT: jax.Array  # Of each token given its parent, if a term says that it reads them.

    def rivals_BTS(self) -> jax.Array:
        """At each option's last token, the scores of all of its question's options."""
        question_BT = self.batch["question"]
        is_rival_BTS = question_BT[:, :, None] == question_BT[:, None]
        return jnp.where(is_rival_BTS, self.score_BT[:, None], ABSENT)

    def sum_over_questions(self, loss: Callable[[jax.Array, jax.Array], jax.Array]) -> jax.Array:
        """Sums `loss(right, wrong)`: the right option's score, and the others' among `ABSENT`s."""
        is_answer_BT = self.batch["is_answer"]
        wrong_BTS = jnp.where(is_answer_BT[:, None], ABSENT, self.rivals_BTS())
        return jnp.where(is_answer_BT, jax.vmap(jax.vmap(loss))(self.score_BT, wrong_BTS), 0).sum()

    def right_answers(self) -> jax.Array:
        wins_BT = self.rivals_BTS().argmax(-1) == jnp.arange(self.score_BT.shape[1])
        return (wins_BT & self.batch["is_answer"]).sum()


class LossTerm(NamedTuple):
    """Its mean over the questions is logged by its name, and added to the loss with its weight."""

    total: Callable[[Outputs, Config], jax.Array]  # Summed over the batch's questions.
    weight_key: str = ""  # The config key of its weight. With none, that is 1.
    reads_log_probs: bool = False


def _option_loss(outputs: Outputs, config: Config) -> jax.Array:
    return outputs.sum_over_questions(
        lambda right, wrong: jax.nn.softplus(jax.nn.logsumexp(wrong) - right)
    )


def _lm_loss(outputs: Outputs, config: Config) -> jax.Array:
    return -(outputs.log_prob_BT * outputs.batch["weight"]).sum()


LOSSES = {
    "option_loss": LossTerm(_option_loss),
    "lm_loss": LossTerm(_lm_loss, "model.lm_weight", reads_log_probs=True),
}


def weighted_terms(config: Config) -> dict[str, tuple[float, LossTerm]]:
    """The terms whose weight is not zero. A plug-in's term replaces ours of the same name."""
    terms = LOSSES | config.added("losses")
    if odd := [name for name in terms if not name.endswith("_loss") or name == "dev_loss"]:
        raise UserError(f"Rename the loss term '{odd[0]}' to something like 'my_loss'.")
    weights = {name: config[t.weight_key] if t.weight_key else 1 for name, t in terms.items()}
    return {name: (weight, terms[name]) for name, weight in weights.items() if weight}


def forward(model: Decoder, batch: Batch, dropout: Dropout, every_token: bool) -> Outputs:
    """Without `every_token` only the options get log-probabilities, and the table no gradient."""
    hidden_BTD, features_BTD = model(batch, dropout.at(0))
    D = hidden_BTD.shape[-1]
    # A question's options share one mask, so that dropout favours none of them.
    index_BTD = batch["question"][:, :, None] * D + jnp.arange(D)
    features_BTD = dropout.at(1)(features_BTD, model.rate, index_BTD)
    score_BT = (features_BTD * model.head[...]).sum(-1)

    in_option_BT, log_prob_BT = batch["option_weight"] > 0, jnp.full_like(score_BT, jnp.nan)
    if every_token or model.likelihood is not None:
        needed_BT = None if every_token else in_option_BT
        log_prob_BT = token_log_probs(hidden_BTD, model.output_table, batch, needed_BT)
    if model.likelihood is not None:
        scale, per_token = model.likelihood[...]
        term_BT = scale * batch["option_weight"] * log_prob_BT + per_token
        # An option is a leaf, so the subtree of each of its tokens ends where it does.
        row_sums = jax.vmap(lambda terms, last: jax.ops.segment_sum(terms, last, len(terms)))
        score_BT += row_sums(jnp.where(in_option_BT, term_BT, 0), batch["end"] - 1)
    return Outputs(batch, hidden_BTD, score_BT, log_prob_BT)
