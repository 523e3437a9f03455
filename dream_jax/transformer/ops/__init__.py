"""The network's operations, and the one table that chooses their forms for a device.

plain.py says what each computes. The other files compute the same, faster.
"""

import functools
from typing import Any

from dream_jax.config import ModelConfig
from dream_jax.errors import UserError
from dream_jax.transformer.ops import cpu, gpu, lean, plain, tpu
from dream_jax.transformer.traits import Architecture

# By JAX's name for the platform: its operations, and the attention that `auto` means there.
DEVICES: dict[str, tuple[type[lean.Lean], str]] = {
    "cpu": (cpu.Cpu, "xla"),
    "gpu": (gpu.Gpu, "cudnn"),
    "tpu": (lean.Lean, "splash"),
}


def choose(config: ModelConfig, device: Any, arch: Architecture) -> tuple[plain.Ops, str]:
    """The operations, and why training's attention is not fused, if that was left to us."""
    if device.platform not in DEVICES:
        return plain.Ops(), f"a {device.platform} device takes the plain form of each operation"
    kind, usual = DEVICES[device.platform]
    name = usual if config.attention == "auto" else config.attention
    dtype = arch.forward_dtype(config.dtype)
    kernel: Any = None
    why_not = ""
    if name == "cudnn":
        why_not = gpu.cudnn_obstacle(device, dtype, max(x.head_size for x in arch.by_layer()))
        kernel = None if why_not else gpu.cudnn
    elif name == "splash":
        why_not = "splash attention needs a TPU" if device.platform == "gpu" else ""
        kernel = functools.partial(tpu.splash, interpret=device.platform == "cpu")
    elif config.attention == "auto":
        why_not = f"a {device.platform.upper()} has no fused kernel"
    if kernel and config.attention_rate:  # The kernel still serves scoring.
        why_not = f"{name} attention has no dropout (config.model.attention_dropout=0 drops it)"
    if why_not and config.attention != "auto":
        raise UserError(f"Cannot use config.model.attention={name}: {why_not}.")
    return kind(kernel, mixed=dtype != config.dtype), why_not
