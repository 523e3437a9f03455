"""Accelerators: their published figures, their compiler's options, and running out of memory."""

import contextlib
import os
from collections.abc import Iterator
from typing import NamedTuple

import jax

from dream_jax.errors import UserError


class Chip(NamedTuple):
    kinds: tuple[str, ...]  # As JAX's `device_kind` gives them.
    tflops: float  # The dense bfloat16 peak.
    tb: float  # Memory bandwidth, in TB a second.
    gib: float

    def usable_gib(self) -> float:
        """JAX takes only a share of a GPU's memory."""
        share = float(os.environ.get("XLA_PYTHON_CLIENT_MEM_FRACTION", 0.75))
        return self.gib * (share if self.kinds[0].startswith("NVIDIA") else 1)


CHIPS = {
    "a100": Chip(("NVIDIA A100-SXM4-80GB",), 312, 2.04, 80),
    "h100": Chip(("NVIDIA H100 80GB HBM3",), 989, 3.35, 79),
    "h200": Chip(("NVIDIA H200",), 989, 4.8, 140),
    "v4": Chip(("TPU v4",), 275, 1.2, 32),
    "v5e": Chip(("TPU v5 lite", "TPU v5e"), 197, 0.82, 16),
    "v5p": Chip(("TPU v5", "TPU v5p"), 459, 2.76, 95),
    "v6e": Chip(("TPU v6 lite", "TPU v6e"), 918, 1.64, 32),
}


def compiler_options(platform: str) -> dict[str, bool | int]:
    """Any of these that XLA_FLAGS names is left to it."""
    gpu = {
        # cuBLAS adds the bias and takes the activation before a product leaves the registers.
        "xla_gpu_enable_triton_gemm": False,
        # One product for queries, keys and values would have to be copied apart again.
        "xla_gpu_dot_merger_threshold_mb": 0,
        # In a scan, XLA would make a product twice: once to use, and once to keep for later.
        "xla_gpu_enable_dynamic_slice_fusion": False,
    }
    given = os.environ.get("XLA_FLAGS", "")
    return {k: v for k, v in gpu.items() if platform == "gpu" and k not in given}


@contextlib.contextmanager
def out_of_memory_explained() -> Iterator[None]:
    """XLA's own message can run to hundreds of lines."""
    try:
        yield
    except (jax.errors.JaxRuntimeError, ValueError) as error:  # A transfer raises the second.
        if "RESOURCE_EXHAUSTED" not in str(error):
            raise
        raise UserError(
            f"The device is out of memory ({str(error).splitlines()[0][:160]}).\nTo train, raise "
            "config.train.accumulation or set config.model.remat, which change no result. To "
            "score, lower config.train.rows. On several devices, raise config.mesh.fsdp. If only "
            "long dialogues fail, set config.model.max_tokens."
        ) from None
