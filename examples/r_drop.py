"""An objective: R-Drop (Liang et al. 2021). Two passes with other dropout must agree.

    loss = (loss_1 + loss_2) / 2  +  alpha * (KL(p_1 || p_2) + KL(p_2 || p_1)) / 4

where p is the distribution over a question's options. That is half of the paper's sum, so that a
learning rate means what it does without this file.

  dream-jax train --config=tiny --plugin=examples/r_drop.py --data=sample --workdir=runs/r_drop
"""

import jax
import jax.numpy as jnp

from dream_jax import Config, Model, Outputs, Plugin


def option_log_probs(outputs: Outputs) -> jax.Array:
    """At each option's last token. Every other token gets 0, in both passes."""
    log_p_BT = outputs.score_BT - jax.nn.logsumexp(outputs.rivals_BTS(), axis=-1)
    return jnp.where(outputs.batch["question"] >= 0, log_p_BT, 0)


def r_drop(model: Model, config: Config) -> dict[str, jax.Array]:
    first, second = model.run(draw=0), model.run(draw=1)
    log_p_BT, log_q_BT = option_log_probs(first.outputs), option_log_probs(second.outputs)
    both_kl = ((jnp.exp(log_p_BT) - jnp.exp(log_q_BT)) * (log_p_BT - log_q_BT)).sum()
    means = jax.tree.map(lambda a, b: (a + b) / 2, first.losses, second.losses)
    return means | {"loss": means["loss"] + config["r_drop.alpha"] * both_kl / 4, "kl": both_kl / 2}


PLUGIN = Plugin(
    objectives={"r_drop": r_drop},
    keys={"train.objective": "r_drop", "r_drop.alpha": 1.0},
)
