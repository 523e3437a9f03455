"""Fused attention, which never stores the weights: which kernel applies, and how each is called."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import PartitionSpec as P

from dream_jax.config import ModelConfig
from dream_jax.errors import UserError
from dream_jax.nn import placement
from dream_jax.nn.dropout import Dropout
from dream_jax.transformer.attention import Form, xla_attention

_FUSED = {"gpu": "cudnn", "tpu": "splash"}
# Splash's blocks need it. cuDNN's masked backward pass is reported to give NaN at 64 past one.
_ROW_MULTIPLE = 128


def choose_kernel(config: ModelConfig, device: Any, head_size: int) -> tuple[Any, str]:
    """The kernel for steps without attention dropout, and why training takes XLA's, if it does."""
    asked = config.attention
    kernel = _FUSED.get(device.platform, "xla") if asked == "auto" else asked
    obstacle = _cudnn_obstacle(device, config.dtype, head_size) if kernel == "cudnn" else ""
    if kernel == "splash" and device.platform == "gpu":
        obstacle = "splash attention needs a TPU"
    reason = obstacle
    if kernel != "xla" and config.attention_rate and not obstacle:
        reason = f"{kernel} attention has no dropout (config.model.attention_dropout=0 drops it)"
    if reason and asked != "auto":
        raise UserError(f"Cannot use config.model.attention={asked}: {reason}.")
    if asked == "auto" and kernel == "xla":
        reason = f"a {device.platform.upper()} has no fused kernel"
    return "xla" if obstacle else kernel, reason


def _cudnn_obstacle(device: Any, dtype: str, head_size: int) -> str:
    capability = getattr(device, "compute_capability", "").partition(".")[0]
    if not (capability.isdecimal() and int(capability) >= 8):
        return "cuDNN attention needs an NVIDIA GPU, from Ampere on"
    if dtype != "bfloat16":
        return "cuDNN attention needs bfloat16"
    most = 256 if capability == "9" else 128  # Only Hopper has a backward pass for the larger.
    if head_size % 8 or head_size > most:
        return f"cuDNN attention needs heads of 8, 16, ... {most} features; these have {head_size}"
    return ""


def _cudnn(q: jax.Array, k: jax.Array, v: jax.Array, mask_BTS: jax.Array, form: Form) -> jax.Array:
    mask = mask_BTS[:, None]
    return jax.nn.dot_product_attention(
        q, k, v, mask=mask, scale=form.scale, is_causal=form.causal, implementation="cudnn"
    )


def _splash(q: jax.Array, k: jax.Array, v: jax.Array, mask_BTS: jax.Array, form: Form) -> jax.Array:
    from jax.experimental.pallas.ops.tpu import splash_attention as splash  # Slow to import.

    block = next(size for size in (512, 256, 128) if q.shape[1] % size == 0)
    blocks = ("q", "kv", "q_dkv", "kv_dkv", "q_dq", "kv_dq")
    sizes: dict[str, Any] = {f"block_{name}": block for name in blocks}

    def one_row(q_HTK: jax.Array, k_GSK: jax.Array, v_GSK: jax.Array, mask_TS: jax.Array) -> Any:
        kernel = splash.make_splash_mha_single_device(
            mask_TS[None], block_sizes=splash.BlockSizes(**sizes), interpret=placement.on_cpu()
        )
        # The kernel branches on this flag, which its constructor has turned into a traced array.
        for name in ("fwd_mask_info", "dq_mask_info", "dkv_mask_info"):
            setattr(kernel, name, getattr(kernel, name)._replace(is_dynamic_mask=None))
        return kernel(q_HTK, k_GSK, v_GSK)

    q, k, v = (x.swapaxes(1, 2) for x in (q * form.scale, k, v))
    return jax.vmap(one_row)(q, k, v, mask_BTS).swapaxes(1, 2)


@jax.named_scope("attention")
def attend(
    kernel: str,
    form: Form,
    q_BTHK: jax.Array,
    k_BSGK: jax.Array,
    v_BSGK: jax.Array,
    mask_BTS: jax.Array,
    dropout: Dropout,
) -> jax.Array:
    if kernel == "xla" or (form.dropout_rate and dropout.key_B is not None):
        return xla_attention(form, q_BTHK, k_BSGK, v_BSGK, mask_BTS, dropout)
    T = q_BTHK.shape[1]
    extra = -T % _ROW_MULTIPLE
    inputs = [jnp.pad(x, ((0, 0), (0, extra), (0, 0), (0, 0))) for x in (q_BTHK, k_BSGK, v_BSGK)]
    mask_BTS = jnp.pad(mask_BTS, ((0, 0), (0, extra), (0, extra))) | jnp.eye(T + extra, dtype=bool)
    fused = functools.partial(_cudnn if kernel == "cudnn" else _splash, form=form)
    rows, heads = P(placement.ROW_AXES), P(placement.ROW_AXES, None, "tensor")
    sharded = placement.on_each_device(fused, (heads, heads, heads, rows), heads)
    return sharded(*inputs, mask_BTS)[:, :T]
