"""Compiles the real training step for GPUs or a TPU slice that are not there.

The device's own compiler then says whether the step fits, and what it would spend its time on.
"""

import dataclasses
import importlib.util
import os
import re
from collections.abc import Sequence
from typing import Any
from unittest import mock

import jax
import numpy as np
from jax.experimental import topologies

from dream_jax.choice.choice_learner import ChoiceLearner
from dream_jax.config import Config
from dream_jax.errors import UserError
from dream_jax.nn.batches import BatchPlan
from dream_jax.prompting.backbone import load_backbone, load_shape
from dream_jax.storage import files, outputs
from dream_jax.training.chips import CHIPS, out_of_memory_explained
from dream_jax.training.engine import Engine
from dream_jax.training.schedule import Schedule
from dream_jax.workflows import cost
from dream_jax.workflows.training_data import load_training_data

FORMAT_VERSION = 2

# NVIDIA's published figures for the H100 SXM, as XLA's GpuTargetConfigProto.
_H100 = """
gpu_device_info {
  cuda_compute_capability { major: 9 minor: 0 }
  core_count: 132 fpus_per_core: 128 clock_rate_ghz: 1.98
  threads_per_warp: 32 threads_per_block_limit: 1024 threads_per_core_limit: 2048
  registers_per_block_limit: 65536 registers_per_core_limit: 65536
  shared_memory_per_block: 49152 shared_memory_per_block_optin: 232448
  shared_memory_per_core: 233472 l2_cache_size: 52428800
  device_memory_size: 84978434048 memory_bandwidth: 3352320000000
  block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
}
platform_name: "CUDA"
device_description_str: "NVIDIA H100 80GB HBM3"
dnn_version_info { major: 9 minor: 10 }
"""
_SUSTAINED = 0.81, 0.9  # The shares of its peak FLOP/s and bandwidth that an H100 reaches.
# JAX asks this of the local GPU before it gives cuDNN a head of over 128 features.
_CAPABILITY_CHECK = "jax._src.cudnn.fused_attention_stablehlo.check_compute_capability"


def isolate_compilers() -> None:
    """Call before JAX starts. libtpu would otherwise ask the cloud's metadata service."""
    jax.config.update("jax_platforms", "cpu")
    os.environ.update(
        JAX_SKIP_CUDA_CONSTRAINTS_CHECK="1",
        TPU_SKIP_MDS_QUERY="1",
        TPU_ACCELERATOR_TYPE="v5litepod-16",
        TPU_WORKER_HOSTNAMES="localhost",
        TPU_WORKER_ID="0",
    )


def _absent_devices(topology: str) -> Sequence[Any]:
    if count := re.fullmatch(r"h100:([1-8])", topology):
        if not any(importlib.util.find_spec(f"jax_cuda{n}_plugin") for n in (12, 13)):
            raise UserError(
                "Compiling for a GPU needs NVIDIA's compiler. Run `make .venv-cuda`, and then "
                ".venv-cuda/bin/dream-jax."
            )
        shape = f"1x1x{count[1]}"
        return topologies.get_topology_desc(
            platform="cuda", target_config=_H100, topology=shape
        ).devices
    generations = [name for name in CHIPS if name.startswith("v")]
    if not re.fullmatch(rf"({'|'.join(generations)}):\d+(x\d+){{1,2}}", topology):
        raise UserError(
            f"'{topology}' is no topology. Give h100:1 to h100:8, or a TPU generation "
            f"({', '.join(generations)}) and a shape, such as v5e:4x4."
        )
    if not importlib.util.find_spec("libtpu"):
        raise UserError(
            "Compiling for a TPU needs libtpu. Install the tpu extra in an environment of its "
            "own (`make .venv-tpu` does), since JAX starts libtpu wherever it finds it."
        )
    try:
        return topologies.get_topology_desc(topology, platform="tpu").devices
    except jax.errors.JaxRuntimeError as error:
        raise UserError(f"libtpu does not know the topology {topology}: {error}") from None


def step_arguments(engine: Engine, plan: BatchPlan | None = None) -> tuple:
    """Shapes alone, by default of an ordinary batch."""
    config = engine.config
    plan = plan or BatchPlan([], config.rows, config.row_length)
    batch = engine.abstract_batch(engine.learner.encode([]), plan, config.accumulation)
    scalars = [
        jax.ShapeDtypeStruct((), dtype, sharding=engine.replicated)
        for dtype in (np.uint32, np.uint32, np.float32)
    ]
    return engine.abstract_state, engine.abstract_frozen, batch, *scalars


def _longer_batches(engine: Engine, data: files.PathLike) -> list[BatchPlan]:
    """One for each shape of batch that the data's long dialogues need."""
    schedule = Schedule(engine.learner, load_training_data(engine.learner.config, data)[0])
    by_length = {plan.length: plan for plan in schedule.epoch(0)[1]}
    return [by_length[n] for n in sorted(by_length) if n > engine.config.row_length]


def _compiled(engine: Engine, plan: BatchPlan | None = None) -> Any:
    with out_of_memory_explained(), mock.patch(_CAPABILITY_CHECK, lambda need: float(need) <= 9):
        return engine.train_step.lower(*step_arguments(engine, plan)).compile()


def _peak_gib(compiled: Any) -> float:
    memory = compiled.memory_analysis()
    results = memory.output_size_in_bytes - memory.alias_size_in_bytes
    scratch = memory.temp_size_in_bytes + memory.generated_code_size_in_bytes
    return (memory.argument_size_in_bytes + results + scratch) / 2**30


def compile_for(
    config: Config, topology: str, output: files.PathLike | None, data: files.PathLike | None = None
) -> dict[str, Any]:
    """Returns what cost.json holds. Every figure is for one chip, and each cost for an ordinary
    batch."""
    devices = _absent_devices(topology)
    if config.system != "decoder":
        raise UserError(f"Only a decoder can be compiled ahead, and this is {config.system}.")
    if output:
        folder = files.as_path(output)
        outputs.claim(folder / "cost.json", "cost")
        outputs.claim(folder / "step.hlo", "program")
    chip = CHIPS[topology.partition(":")[0]]
    unweighted = dataclasses.replace(config.model, pretrained=False)  # So none are downloaded.
    load = load_backbone if data else load_shape
    backbone = load(dataclasses.replace(config, model=unweighted))
    engine = Engine(ChoiceLearner(config, backbone, devices[0]), devices)
    longer = _longer_batches(engine, data) if data else []
    compiled = _compiled(engine)
    text, peaks = compiled.as_text(), {config.train.row_length: _peak_gib(compiled)}
    peaks |= {plan.length: _peak_gib(_compiled(engine, plan)) for plan in longer}
    summary = {
        "cost_format_version": FORMAT_VERSION,
        "topology": topology,
        "mesh": dict(engine.mesh.shape),
        "remarks": list(engine.learner.remarks),
        "memory_gib": {
            "state": compiled.memory_analysis().argument_size_in_bytes / 2**30,
            "by_row_length": peaks,
            "total": max(peaks.values()),
            "capacity": chip.usable_gib(),
        },
        **cost.summarise(text, _SUSTAINED[0] * chip.tflops * 1e12, _SUSTAINED[1] * chip.tb * 1e12),
    }
    if output:
        files.write_text(folder / "step.hlo", text)
        files.write_json(folder / "cost.json", summary)
    return summary
