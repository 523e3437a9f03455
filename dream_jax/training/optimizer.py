"""The optimiser and its learning-rate schedule."""

import math

import jax
import optax

from dream_jax.config import TrainConfig


def learning_rate(config: TrainConfig, step: int, horizon: int) -> float:
    """The rate for update `step` of `horizon`, counted from 0. Neither end's rate is zero.

    It is computed on the host, so that one compiled step serves runs of any length.
    """
    warmup = math.ceil(config.warmup * horizon)
    if step < warmup:
        return config.learning_rate * (step + 1) / warmup
    done = min(1, (step - warmup) / max(1, horizon - warmup))
    factors = {"linear": 1 - done, "cosine": (1 + math.cos(math.pi * done)) / 2, "constant": 1}
    return config.learning_rate * factors[config.schedule]


def update_direction(config: TrainConfig) -> optax.GradientTransformation:
    """Gives what to subtract from the parameters, at a learning rate of 1."""
    scalings = {"adamw": optax.scale_by_adam, "adamax": optax.scale_by_adamax}
    return optax.chain(
        scalings.get(config.optimizer, optax.identity)(),
        optax.add_decayed_weights(
            config.weight_decay, mask=lambda params: jax.tree.map(lambda p: p.ndim > 1, params)
        ),
    )
