"""A TPU's fused attention, which skips the empty blocks of the mask. Its gain is not measured."""

from typing import Any

import jax
from jax import Array

from dream_jax.transformer.ops.plain import Form
from dream_jax.transformer.spans import Spans


def splash(
    form: Form, q: Array, k: Array, v: Array, spans: Spans, interpret: bool = False
) -> Array:
    from jax.experimental.pallas.ops.tpu import splash_attention as pallas  # Slow to import.

    block = next(size for size in (512, 256, 128) if q.shape[1] % size == 0)
    blocks = ("q", "kv", "q_dkv", "kv_dkv", "q_dq", "kv_dq")
    sizes: dict[str, Any] = {f"block_{name}": block for name in blocks}

    def one_row(q_HTK: Array, k_GSK: Array, v_GSK: Array, mask_TS: Array) -> Any:
        kernel = pallas.make_splash_mha_single_device(
            mask_TS[None], block_sizes=pallas.BlockSizes(**sizes), interpret=interpret
        )
        # The kernel branches on this flag, which its constructor has turned into a traced array.
        for name in ("fwd_mask_info", "dq_mask_info", "dkv_mask_info"):
            setattr(kernel, name, getattr(kernel, name)._replace(is_dynamic_mask=None))
        return kernel(q_HTK, k_GSK, v_GSK)

    q, k, v = (x.swapaxes(1, 2) for x in (q * form.scale, k, v))
    return jax.vmap(one_row)(q, k, v, spans.mask(form.window)).swapaxes(1, 2)
