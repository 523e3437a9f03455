"""DoRA (Liu et al., 2024): LoRA turns each column of a matrix, and a number sets its length.

    W' = m (W + AB) / |W + AB|,  with |.| the length of each output's column

Example:
  dream-jax train --config=tiny --plugin=examples/dora.py --data=sample --workdir=runs/dora
"""

import jax
import numpy as np

from dream_jax import Adapter, Plugin, lora


def lengths(matrix):
    return (matrix**2).sum(0) ** 0.5


def dora(config):
    low_rank = lora(config)

    def shapes(name, inputs, outputs):
        return low_rank.shapes(name, inputs, outputs) | {"length": (outputs,)}

    def start(name, shape, seed):
        """m is |W| plus what is trained, so the model starts as the pretrained one."""
        is_length = name.endswith("lora_length")
        return np.zeros(shape, np.float32) if is_length else low_rank.start(name, shape, seed)

    def apply(x, maps):
        outputs = []
        for each, y in zip(maps, low_rank.apply(x, maps), strict=True):
            matrix = each.matrix()
            # As in the paper's section 4.3, no gradient passes through the divisor.
            divisor = jax.lax.stop_gradient(lengths(low_rank.merged(matrix, each.params)))
            outputs.append(y * (lengths(matrix) + each.params["length"]) / divisor)
        return outputs

    def merged(matrix, params):
        turned = low_rank.merged(matrix, params)
        return turned * (lengths(matrix) + params["length"]) / lengths(turned)

    return Adapter(shapes, start, apply, merged)


PLUGIN = Plugin(adapters={"dora": dora}, keys={"model.adapter": "dora", "model.lora_rank": 16})
