"""The table of the terms that make up the loss."""

from collections.abc import Callable
from typing import NamedTuple

import jax

from dream_jax.choice.outputs import Outputs
from dream_jax.config import Config
from dream_jax.errors import UserError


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
