"""DoRA (Liu et al., 2024): LoRA turns each column of a matrix, and a number sets its length.

    W' = m (W + AB) / |W + AB|,  with |.| the length of each output's column

Example:
  dream-jax train --config=tiny --plugin=examples/dora.py --data=sample --workdir=runs/dora
"""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from dream_jax import Adapter, Config, Plugin, lora


def lengths(matrix: Any) -> Any:
    return (matrix**2).sum(0) ** 0.5


def dora(config: Config) -> Adapter:
    low_rank = lora(config)
    with_update: Any = low_rank.merged  # W + AB

    def shapes(name: str, inputs: int, outputs: int) -> dict[str, tuple[int, ...]]:
        return {**low_rank.shapes(name, inputs, outputs), "length": (outputs,)}

    def start(name: str, shape: tuple[int, ...], seed: int) -> np.ndarray:
        """m is |W| plus what is trained, so the model starts as the pretrained one."""
        is_length = name.endswith("lora_length")
        return np.zeros(shape, np.float32) if is_length else low_rank.start(name, shape, seed)

    def apply(x: jax.Array, maps: Sequence[Any]) -> list[jax.Array]:
        outputs = []
        for each, y in zip(maps, low_rank.apply(x, maps), strict=True):
            matrix = each.matrix()
            # As in the paper's section 4.3, no gradient passes through the divisor.
            divisor = jax.lax.stop_gradient(lengths(with_update(matrix, each.params)))
            outputs.append(y * (lengths(matrix) + each.params["length"]) / divisor)
        return outputs

    def merged(matrix: np.ndarray, params: Mapping[str, np.ndarray]) -> np.ndarray:
        turned = with_update(matrix, params)
        return turned * (lengths(matrix) + params["length"]) / lengths(turned)

    return Adapter(shapes, start, apply, merged)


PLUGIN = Plugin(adapters={"dora": dora}, keys={"model.adapter": "dora", "model.lora_rank": 16})
