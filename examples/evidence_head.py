"""A trained head and an extra loss: from the right option, point at the turn with the evidence.

The file's `evidence` column gives that turn's number, from 1. A question without one trains as
usual. The pointer never reads the column to answer, so scoring needs none.

  dream-jax train --config=tiny --plugin=examples/evidence_head.py --data=examples/evidence.jsonl \
      --workdir=runs/evidence
"""

import jax
import jax.numpy as jnp
import numpy as np

from dream_jax import Config, Head, Input, LossTerm, Outputs, Plugin, Question, UserError


def evidence(question: Question) -> int:
    """0 if the file gives none."""
    given = str(question.extra.get("evidence", 0)).removesuffix(".0")
    if not given.isdecimal():
        raise UserError(f"In {question}, evidence is '{given}'. Give a turn's number, from 1.")
    return int(given)


def turn_numbers(question: Question) -> range:
    """The same for every question, so they all still share the dialogue."""
    return range(1, len(question.dialogue.turns) + 1)


def initial(config: Config, width: int) -> dict[str, np.ndarray]:
    rng, shape = np.random.default_rng(config.train.seed), (width, config["evidence.size"])
    return {f"pointer_{side}": rng.normal(0, 0.02, shape) for side in ("from", "to")}


def evidence_loss(outputs: Outputs, config: Config) -> jax.Array:
    """Minus the log of the attention that the right option gives to the evidence's tokens."""
    from_BTK, to_BSK = (outputs.plain_BTD @ outputs.params[f"pointer_{x}"] for x in ("from", "to"))
    logits_BTS = jnp.einsum("BTK,BSK->BTS", from_BTK, to_BSK) / np.sqrt(config["evidence.size"])
    dialogue_BTS, wanted_BT = outputs.part_BTS("dialogue"), outputs.batch["evidence"]
    evidence_BTS = dialogue_BTS & (outputs.batch["turn"][:, None] == wanted_BT[:, :, None])

    def log_total(among_BTS: jax.Array) -> jax.Array:
        return jax.nn.logsumexp(jnp.where(among_BTS, logits_BTS, -1e30), axis=-1)

    # A long dialogue's evidence may have been cut.
    is_known_BT = (wanted_BT > 0) & evidence_BTS.any(-1)
    loss_BT = jnp.where(is_known_BT, log_total(dialogue_BTS) - log_total(evidence_BTS), 0)
    return outputs.sum_over_targets(loss_BT)


PLUGIN = Plugin(
    keys={"evidence.size": 32, "evidence.weight": 0.5},
    inputs={"evidence": Input("question", evidence), "turn": Input("turn", turn_numbers)},
    heads={"pointer": Head(initial)},
    losses={"evidence_loss": LossTerm(evidence_loss, weight_key="evidence.weight")},
)
