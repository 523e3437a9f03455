"""An objective: adversarial training on the embeddings (Miyato, Dai and Goodfellow 2017).

    loss = loss(x) + loss(x + r),   r = epsilon * g / |g|,   g = the gradient of loss(x) by x

No gradient flows through r. Each row of packed dialogues counts as one example, and has its own
|g|, so that the mesh and the accumulation change nothing.

  dream-jax train --config=tiny --plugin=examples/adversarial.py --data=sample \
      --workdir=runs/adversarial
"""

import jax
import jax.numpy as jnp

from dream_jax import Config, Model, Plugin


def adversarial(model: Model, config: Config) -> dict[str, jax.Array]:
    clean, fixed = model.run(), jax.lax.stop_gradient(model.params)

    def loss(offset_BTD: jax.Array) -> jax.Array:
        return model.run(fixed, offset_BTD=offset_BTD).losses["loss"]

    g_BTD = jax.grad(loss)(jnp.zeros_like(clean.outputs.hidden_BTD))
    norm_B11 = jnp.linalg.norm(g_BTD, axis=(1, 2), keepdims=True)
    # A row of padding has no gradient.
    r_BTD = config["adversarial.epsilon"] * g_BTD / jnp.maximum(norm_B11, 1e-12)
    attacked = model.run(offset_BTD=r_BTD).losses["loss"]
    return clean.losses | {"loss": clean.losses["loss"] + attacked, "adversarial_loss": attacked}


PLUGIN = Plugin(
    objectives={"adversarial": adversarial},
    keys={"train.objective": "adversarial", "adversarial.epsilon": 1.0},
)
