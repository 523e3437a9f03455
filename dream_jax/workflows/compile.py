"""Compiles a job's real programs for GPUs or a TPU slice that are not there.

The device's own compiler then says whether the job fits, and what it would spend its time on.
"""

import dataclasses
import importlib.util
import json
import os
import re
import time
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple
from unittest import mock

import jax
from jax.experimental import topologies

from dream_jax.choice.backbone import load_backbone, load_shape
from dream_jax.choice.learner import ChoiceLearner
from dream_jax.config import Config
from dream_jax.data.mixtures import TrainingData
from dream_jax.errors import UserError
from dream_jax.nn.batches import BatchPlan
from dream_jax.storage import files, outputs
from dream_jax.training.chips import CHIPS, Chip, out_of_memory_explained
from dream_jax.training.engine import Engine
from dream_jax.training.schedule import Schedule
from dream_jax.training.validation import Validator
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


class _Program(NamedTuple):
    rows: int
    length: int
    trains: bool


def isolate_compilers() -> None:
    """Call before JAX starts. libtpu would otherwise ask the cloud's metadata service."""
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_enable_compilation_cache", False)  # It would hide the time taken.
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


def _uses(engine: Engine, schedule: Schedule, data: TrainingData) -> Counter[_Program]:
    """How often the whole job runs each program."""
    uses: Counter[_Program] = Counter()
    evaluations = 0
    for step in schedule.steps(0):
        uses[_Program(step.plan.size, step.plan.length, True)] += 1
        evaluations += step.evaluates
    for examples in Validator(engine, data, baseline=lambda _: []).examples.values():
        for plan in engine.scoring_plans(examples):
            uses[_Program(plan.size, plan.length, False)] += evaluations
    return uses


def _measured(engine: Engine, program: _Program, chip: Chip) -> tuple[dict[str, Any], str]:
    """The program's costs, and its optimised text."""
    plan = BatchPlan([], program.rows, program.length)
    arguments = engine.abstract_arguments(engine.learner.encode([]), plan, program.trains)
    step, began = engine.train_step if program.trains else engine.score_step, time.perf_counter()
    with out_of_memory_explained(), mock.patch(_CAPABILITY_CHECK, lambda need: float(need) <= 9):
        compiled: Any = step.lower(*arguments).compile()
    seconds = time.perf_counter() - began
    memory, text = compiled.memory_analysis(), compiled.as_text()
    results = memory.output_size_in_bytes - memory.alias_size_in_bytes
    scratch = memory.temp_size_in_bytes + memory.generated_code_size_in_bytes
    costs = {
        "compile_seconds": seconds,
        "state_gib": memory.argument_size_in_bytes / 2**30,
        "gib": (memory.argument_size_in_bytes + results + scratch) / 2**30,
        **cost.summarise(text, _SUSTAINED[0] * chip.tflops * 1e12, _SUSTAINED[1] * chip.tb * 1e12),
    }
    return costs, text


def compile_for(
    config: Config, topology: str, output: files.PathLike | None, data: files.PathLike | None = None
) -> dict[str, Any]:
    """Returns what cost.json holds. Every figure is for one chip. The costs by part are those of
    the commonest training batch."""
    devices = _absent_devices(topology)
    if config.system != "decoder":
        raise UserError(f"Only a decoder can be compiled ahead, and this is {config.system}.")
    if output:
        outputs.reserve(output, "cost", ["step.hlo", "cost.json"])
    chip = CHIPS[topology.partition(":")[0]]
    unweighted = dataclasses.replace(config.model, pretrained=False)  # So none are downloaded.
    load = load_backbone if data else load_shape
    learner = ChoiceLearner(config, load(dataclasses.replace(config, model=unweighted)), devices[0])
    if data:
        loaded = load_training_data(config, data)[0]
        schedule = Schedule(learner, loaded)
        engine = Engine(learner, devices, steps=schedule.horizon)
        uses = _uses(engine, schedule, loaded)
    else:
        engine = Engine(
            learner, devices, steps=config.train.schedule_steps or config.train.max_steps
        )
        uses = Counter([_Program(config.train.rows, config.train.row_length, True)])
    # One at a time, so that each is timed alone.
    programs = sorted(uses, key=lambda each: (not each.trains, -uses[each]))
    measured = {each: _measured(engine, each, chip) for each in programs}
    step, text = measured[programs[0]]
    summary = {
        "cost_format_version": FORMAT_VERSION,
        "topology": topology,
        "mesh": dict(engine.mesh.shape),
        "remarks": list(learner.remarks),
        "scanned": engine.scans,
        "memory_gib": {
            "state": step["state_gib"],
            "by_row_length": {p.length: measured[p][0]["gib"] for p in programs if p.trains},
            "total": max(costs["gib"] for costs, _ in measured.values()),
            "capacity": chip.usable_gib(),
        },
        **{key: step[key] for key in ("total", "parts", "collectives")},
        "programs": [
            each._asdict()
            | {"uses": uses[each], "compile_seconds": costs["compile_seconds"]}
            | {"ms": costs["total"]["ms"], "gib": costs["gib"]}
            for each, (costs, _) in measured.items()
        ],
    }
    if output:
        contents = {"step.hlo": text, "cost.json": json.dumps(summary, indent=2) + "\n"}
        outputs.write(output, "cost", contents)
    return summary
