"""Counts a batch's real tokens and useful FLOP, as docs/performance.md defines them."""

import math
from collections.abc import Mapping, Set

import jax

from dream_jax.config import ModelConfig
from dream_jax.nn.learner import Batch
from dream_jax.transformer.traits import Architecture


def useful_work(
    batch: Batch,
    arch: Architecture,
    config: ModelConfig,
    shapes: Mapping[str, tuple[int, ...]],
    frozen: Set[str],
) -> dict[str, jax.Array]:
    """Padding and recomputation are not useful."""
    unreached = 0 if "added_tokens" in shapes else config.frozen_layers  # By any gradient.

    def per_token(name: str) -> float:
        is_unreached = name.startswith("blocks.") and int(name.split(".")[1]) < unreached
        return math.prod(shapes[name]) * (2.0 if is_unreached else 4.0 if name in frozen else 6.0)

    matrices = [name for name, shape in shapes.items() if "blocks." in name and len(shape) == 2]
    is_real = batch["part"] > 0
    tokens = is_real.sum(dtype=float)
    attended = (batch["end"] - batch["first"]).sum(dtype=float, where=is_real)
    flop = tokens * sum(map(per_token, matrices))
    widths = [0 if each.memory else each.heads * each.head_size for each in arch.by_layer()]
    flop += attended * (12 * sum(widths) - 8 * sum(widths[:unreached]))
    if config.lm_weight or config.score == "likelihood":
        predicted = batch["weight" if config.lm_weight else "option_weight"] > 0
        flop += predicted.sum(dtype=float) * per_token("tokens")
    return {"tokens": tokens, "fill": is_real.mean(), "flop": flop}
