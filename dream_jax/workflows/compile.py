"""Compiles the real training step for a TPU slice that is not there, to see whether it fits."""

import importlib.util
import math
import os
import re
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax.experimental import topologies

from dream_jax.config import Config
from dream_jax.decoder.backbone import load_shape
from dream_jax.decoder.learner import DecoderLearner
from dream_jax.decoder.packing import PackedTrees
from dream_jax.errors import UserError
from dream_jax.nn.batches import BatchPlan
from dream_jax.training.engine import Engine

_GIB_PER_CHIP = {"v4": 32, "v5e": 16, "v5p": 95, "v6e": 32}


@dataclass(frozen=True)
class Footprint:
    """Memory is in GiB per chip."""

    mesh: dict[str, int]
    state: float  # Weights, optimiser state and the batch.
    total: float
    capacity: float

    @property
    def fits(self) -> bool:
        return self.total <= self.capacity


def isolate_libtpu() -> None:
    """Call before JAX starts. libtpu would otherwise ask the cloud's metadata service."""
    jax.config.update("jax_platforms", "cpu")
    os.environ.update(
        TPU_SKIP_MDS_QUERY="1",
        TPU_ACCELERATOR_TYPE="v5litepod-16",
        TPU_WORKER_HOSTNAMES="localhost",
        TPU_WORKER_ID="0",
    )


def lower_train_step(engine: Engine) -> jax.stages.Lowered:
    """From shapes alone. A batch of longer rows, which only long dialogues need, is not covered."""
    config = engine.config
    plan = BatchPlan([], config.rows, config.row_length)
    batch = engine.abstract_batch(PackedTrees([], str), plan, config.accumulation)
    scalars = [
        jax.ShapeDtypeStruct((), dtype, sharding=engine.replicated)
        for dtype in (np.uint32, np.uint32, np.float32)
    ]
    return engine.train_step.lower(engine.abstract_state, engine.abstract_frozen, batch, *scalars)


def compile_for(config: Config, topology: str) -> Footprint:
    match = re.fullmatch(rf"({'|'.join(_GIB_PER_CHIP)}):\d+(x\d+){{1,2}}", topology)
    if not match:
        raise UserError(
            f"'{topology}' is no topology. Give a generation ({', '.join(_GIB_PER_CHIP)}) and a "
            "shape, such as v5e:4x4."
        )
    if config.system != "decoder":
        raise UserError(f"Only a decoder can be compiled for a TPU, and this is {config.system}.")
    if not importlib.util.find_spec("libtpu"):
        raise UserError(
            "Compiling for a TPU needs libtpu. Install the tpu extra in an environment of its "
            "own (`make .venv-tpu` does), since JAX starts libtpu wherever it finds it."
        )
    try:
        devices = topologies.get_topology_desc(topology, platform="tpu").devices
    except jax.errors.JaxRuntimeError as error:
        raise UserError(f"libtpu does not know the topology {topology}: {error}") from None
    engine = Engine(DecoderLearner(config, load_shape(config), "tpu"), devices)
    try:
        memory: Any = lower_train_step(engine).compile().memory_analysis()
    except jax.errors.JaxRuntimeError as error:
        if "RESOURCE_EXHAUSTED" not in str(error):
            raise
        raise UserError(
            f"The step does not fit {topology}. {str(error).splitlines()[0][:300]}\nWiden "
            "config.mesh.fsdp, set config.model.remat, or raise config.train.accumulation."
        ) from None
    outputs = memory.output_size_in_bytes - memory.alias_size_in_bytes
    parts = memory.argument_size_in_bytes, outputs, memory.temp_size_in_bytes
    total = math.fsum([*parts, memory.generated_code_size_in_bytes])
    return Footprint(
        dict(engine.mesh.shape), parts[0] / 2**30, total / 2**30, _GIB_PER_CHIP[match[1]]
    )
