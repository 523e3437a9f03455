"""The optimiser and its learning-rate schedule."""

import functools
import math

import numpy as np
import optax

from dream_jax.config import TrainConfig
from dream_jax.nn.parameters import Params
from dream_jax.nn.stacks import is_stack

_BLOCK = 4096


def learning_rate(config: TrainConfig, step: int, horizon: int) -> float:
    """The rate for update `step` of `horizon`, counted from 0. Neither end's rate is zero.

    It is an input of the compiled step, so that one step serves runs of any length.
    """
    warmup, (block, place) = math.ceil(config.warmup * horizon), divmod(step, _BLOCK)
    return config.learning_rate * _shares_of_peak(config.schedule, warmup, horizon, block)[place]


@functools.lru_cache(1)
def _shares_of_peak(name: str, warmup: int, horizon: int, block: int) -> list[float]:
    """Many at once, since each use of Optax waits behind the step that the device is running."""
    rest = max(1, horizon - warmup)
    decays = {
        "linear": optax.linear_schedule(1, 0, rest),
        "cosine": optax.cosine_decay_schedule(1, rest),
        "constant": optax.constant_schedule(1.0),
    }
    rise = optax.linear_schedule(1 / max(1, warmup), 1, warmup - 1)
    schedule = optax.join_schedules([rise, decays[name]], [warmup])
    return np.asarray(schedule(block * _BLOCK + np.arange(_BLOCK))).tolist()


def update_direction(config: TrainConfig) -> optax.GradientTransformation:
    """Gives what to subtract from the parameters, at a learning rate of 1."""
    scalings = {"adamw": optax.scale_by_adam, "adamax": optax.scale_by_adamax}
    return optax.chain(
        scalings.get(config.optimizer, optax.identity)(),
        optax.add_decayed_weights(config.weight_decay, mask=_matrices),
    )


def _matrices(params: Params) -> dict[str, bool]:
    return {name: x.ndim > (2 if is_stack(name) else 1) for name, x in params.items()}
