"""DUMA's head (Zhu et al. 2020): the dialogue attends to the question and option, and they to it.

Each direction is averaged over its tokens, and the two are joined to give the score. This has one
attention head where the paper has several. It takes the place of the built-in head.

  dream-jax train --config=encoder --plugin=examples/dual_attention.py --data=dream \
      --workdir=runs/duma
"""

import jax
import jax.numpy as jnp
import numpy as np

from dream_jax import Config, Head, Outputs, Plugin


def initial(config: Config, width: int) -> dict[str, np.ndarray]:
    rng, size = np.random.default_rng(config.train.seed), config["duma.size"]
    matrices = {f"duma_{name}": rng.normal(0, width**-0.5, (width, size)) for name in "qkv"}
    return matrices | {"duma_score": rng.normal(0, 0.02, 2 * size)}


def score(outputs: Outputs, config: Config) -> jax.Array:
    """Every option of a row attends within its own tokens, by sums over one table of weights."""
    q_BTK, k_BTK, v_BTK = (outputs.plain_BTD @ outputs.params[f"duma_{name}"] for name in "qkv")
    logits_BTS = q_BTK @ k_BTK.mT / np.sqrt(config["duma.size"])
    # A softmax's usual shift would differ by option, and one for all would mix the dialogues.
    weights_BTS = jnp.exp(logits_BTS.clip(-20, 20))
    dialogue_BTS = outputs.part_BTS("dialogue")
    rest_BTS = outputs.part_BTS("question") | outputs.part_BTS("option")

    def attended(from_BOT: jax.Array, to_BOS: jax.Array, readout_K: jax.Array) -> jax.Array:
        """For each option O, what attention to `to` adds to the score, averaged over `from`."""
        total_BOT = to_BOS @ weights_BTS.mT
        value_BOT = (to_BOS * (v_BTK @ readout_K)[:, None]) @ weights_BTS.mT
        each_BOT = value_BOT / jnp.where(total_BOT > 0, total_BOT, 1)
        return (each_BOT * from_BOT).sum(-1) / jnp.maximum(from_BOT.sum(-1), 1)

    first_K, second_K = jnp.split(outputs.params["duma_score"], 2)
    return attended(dialogue_BTS, rest_BTS, first_K) + attended(rest_BTS, dialogue_BTS, second_K)


PLUGIN = Plugin(keys={"duma.size": 64}, heads={"linear": Head(initial, score)})
