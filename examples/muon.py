"""An optimiser: Muon (Jordan et al. 2024) on the blocks' matrices, and AdamW on the rest.

Each matrix's momentum is made nearly orthogonal, by five steps of Newton-Schulz. It is then scaled
to the usual size of AdamW's update (Liu et al. 2025), so that the two share one learning rate.

  dream-jax train --config=tiny --plugin=examples/muon.py --data=sample --workdir=runs/muon
"""

import jax
import jax.numpy as jnp
import optax

from dream_jax import Config, Plugin


def orthogonalised(matrix: jax.Array) -> jax.Array:
    """Keeps the singular vectors, and takes each singular value to about 1."""
    is_tall = matrix.shape[0] > matrix.shape[1]  # The smaller Gram matrix is the cheaper.
    x = (matrix.T if is_tall else matrix) / (jnp.linalg.norm(matrix) + 1e-7)
    for _ in range(5):
        gram = x @ x.T
        x = 3.4445 * x + (-4.7750 * gram + 2.0315 * gram @ gram) @ x
    return x.T if is_tall else x


def group(name: str, value: jax.Array) -> str:
    if value.ndim != 2:
        return "vector"
    return "matrix" if name.startswith("blocks.") else "table"


def muon(config: Config, rate: jax.Array) -> optax.GradientTransformation:
    decay = config.train.weight_decay
    of_matrices = optax.chain(
        optax.trace(config["muon.momentum"], nesterov=True),
        optax.stateless_with_tree_map(lambda m, _: 0.2 * max(m.shape) ** 0.5 * orthogonalised(m)),
        optax.add_decayed_weights(decay),
        optax.scale_by_learning_rate(rate),
    )
    groups = {
        "matrix": of_matrices,
        "table": optax.adamw(rate, weight_decay=decay),
        "vector": optax.adam(rate),
    }
    return optax.partition(groups, lambda params: {k: group(k, x) for k, x in params.items()})


PLUGIN = Plugin(optimizers={"muon": muon}, keys={"train.optimizer": "muon", "muon.momentum": 0.95})
