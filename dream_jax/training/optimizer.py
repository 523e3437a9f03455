"""The table of optimisers, and the learning-rate schedule."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import optax

from dream_jax.config import Config, TrainConfig
from dream_jax.errors import unknown_name
from dream_jax.nn import stacks
from dream_jax.nn.learner import Params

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


def _decay(config: Config) -> dict[str, Any]:
    """Only matrices decay."""

    def matrices(params: Params) -> dict[str, bool]:
        return {name: x.ndim > (2 if stacks.is_stack(name) else 1) for name, x in params.items()}

    return {"weight_decay": config.train.weight_decay, "mask": matrices}


# Each is made inside the step, from the config and that step's rate.
OPTIMIZERS: dict[str, Callable[[Config, Any], optax.GradientTransformation]] = {
    "adamw": lambda config, rate: optax.adamw(rate, **_decay(config)),
    "adamax": lambda config, rate: optax.adamaxw(rate, **_decay(config)),
    "sgd": lambda config, rate: optax.chain(
        optax.add_decayed_weights(**_decay(config)), optax.sgd(rate)
    ),
}


def optimizer_of(config: Config, rate: Any) -> optax.GradientTransformation:
    """Ours treat each number alone, and so can take whole stacks. A plug-in's gets each layer."""
    name, added = config.train.optimizer, config.added("optimizers")
    if name not in OPTIMIZERS | added:
        raise unknown_name("train.optimizer", name, OPTIMIZERS | added)
    if name not in added:
        return OPTIMIZERS[name](config, rate)
    theirs = added[name](config, rate)

    def update(grads: Any, state: optax.OptState, params: Any = None) -> tuple:
        updates, state = theirs.update(stacks.by_layer(grads), state, stacks.by_layer(params))
        return stacks.joined(updates, grads), state

    return optax.GradientTransformation(lambda params: theirs.init(stacks.by_layer(params)), update)
