"""Whole steps on each device's path: run here, and lowered for the device."""

import functools
import re
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax._src.cudnn import fused_attention_stablehlo as jaxs_cudnn
from jax.sharding import AbstractDevice, AbstractMesh, NamedSharding
from jax.sharding import PartitionSpec as P

from dream_jax.choice.backbone import load_backbone, load_shape
from dream_jax.choice.learner import ChoiceLearner
from dream_jax.config import ModelConfig
from dream_jax.errors import UserError
from dream_jax.nn import placement
from dream_jax.nn.batches import BatchPlan
from dream_jax.training.chips import compiler_options
from dream_jax.training.engine import Engine
from dream_jax.transformer import ops
from tests import helpers

H100 = SimpleNamespace(platform="gpu", compute_capability="9.0")
A100 = SimpleNamespace(platform="gpu", compute_capability="8.0")
V100 = SimpleNamespace(platform="gpu", compute_capability="7.0")
TPU = SimpleNamespace(platform="tpu")
UNKNOWN = SimpleNamespace(platform="abacus")
LORA = helpers.LLAMA_LORA | {"model.dropout": 0}


@pytest.mark.parametrize(
    ("device", "settings", "head_size", "is_fused", "reason"),
    [
        (H100, {"dropout": 0}, 64, True, ""),
        (H100, {"attention_dropout": 0}, 128, True, ""),
        (H100, {}, 64, True, "has no dropout"),  # It still serves evaluation.
        (H100, {"dropout": 0}, 256, True, ""),
        (A100, {"dropout": 0}, 256, False, "these have 256"),
        (H100, {"dropout": 0, "dtype": "float32"}, 64, False, "needs bfloat16"),
        (H100, {"attention": "xla"}, 64, False, ""),
        (V100, {"dropout": 0}, 64, False, "from Ampere on"),
        (TPU, {"dropout": 0}, 64, True, ""),
    ],
)
def test_the_kernel_is_chosen_by_the_device(device, settings, head_size, is_fused, reason):
    config = ModelConfig(**{"dtype": "bfloat16"} | settings)
    arch = SimpleNamespace(
        by_layer=lambda: [SimpleNamespace(head_size=head_size)], forward_dtype=str
    )
    chosen, why = ops.choose(config, device, arch)
    assert (bool(chosen.kernel), reason in why, bool(why)) == (is_fused, True, bool(reason))
    if reason:
        config.attention = "cudnn"
        with pytest.raises(UserError, match=reason):
            ops.choose(config, device, arch)


def engine_for(device, settings):
    config = helpers.tiny(settings)
    return Engine(ChoiceLearner(config, load_backbone(config), device))


@functools.cache
def step_results(platform, model, **settings):
    """A step's gradients and loss in float32, and the scores."""
    device = SimpleNamespace(platform=platform)
    settings = {f"model.{key}": x for key, x in ({"dtype": "float32"} | settings).items()}
    # Rows of one block, so that the paper's model has the same dropout on every path.
    engine = engine_for(device, {"lora": LORA, "paper": {}}[model] | settings)
    params, frozen = helpers.perturbed(engine)
    examples = engine.learner.encode(
        helpers.questions(
            ["W: Tea or coffee?", "M: Tea, please."],
            ("What does he want?", "Tea.", "Coffee."),
            ("What does he say?", "Please.", "No.", "Thank you very much."),
        )
    )
    plan = BatchPlan(examples.plan(1, 100, None)[0].rows, 1, 100)
    grads, metrics = helpers.gradients(engine, params, frozen, examples, plan)
    scores = [x for each in engine.answer(params | frozen, examples) for x in each.scores]
    return grads | {"loss": metrics["loss"], "scores": np.array(scores)}


@pytest.mark.parametrize(
    ("platform", "model", "settings"),
    [
        ("cpu", "paper", {}),
        ("cpu", "lora", {"attention": "splash", "scan_layers": True}),
        ("gpu", "paper", {"scan_layers": True}),
        ("gpu", "lora", {}),
        ("tpu", "lora", {"attention": "xla"}),
    ],
)
def test_a_step_on_each_devices_path_equals_the_plain_one(platform, model, settings):
    expected = step_results(UNKNOWN.platform, model)
    helpers.assert_trees_close(step_results(platform, model, **settings), expected)


def step_arguments(engine):
    return engine.abstract_arguments(engine.learner.encode([]), BatchPlan([], 4, 256), True)


@pytest.mark.parametrize("sizes", [(1, 1, 1), (2, 2, 2)])
def test_the_step_lowers_for_a_tpu_with_its_fused_kernel(sizes):
    """At the size of Qwen3.5-0.8B, whose layers are recurrent or attend."""
    shape = helpers.ROOT / "benchmarks/shapes/qwen3.5-0.8b"
    config = helpers.tiny(LORA | {"model.backbone": shape, "model.scan_layers": True})
    engine = Engine(ChoiceLearner(config, load_shape(config), TPU))
    chip = AbstractDevice(device_kind="TPU v5 lite", num_cores=1, platform="tpu")
    mesh = AbstractMesh(sizes, placement.AXES, engine.mesh.axis_types, abstract_device=chip)
    arguments = jax.tree.map(
        lambda x: x.update(sharding=NamedSharding(mesh, x.sharding.spec if x.sharding else P())),
        step_arguments(engine),
    )
    engine.mesh = SimpleNamespace(abstract_mesh=mesh)
    exported = jax.export.export(jax.jit(engine._train_step), platforms=["tpu"])(*arguments)
    assert exported.nr_devices == np.prod(sizes)
    # One forwards and two backwards: the scan works none of them out again.
    assert exported.mlir_module().count("@tpu_custom_call") == 3


def test_the_step_lowers_for_a_gpu_with_cudnn_in_both_passes(monkeypatch):
    # JAX asks these of the libraries and the card that this machine lacks.
    monkeypatch.setattr(jaxs_cudnn, "check_cudnn_version", lambda: 91000)
    monkeypatch.setattr(jaxs_cudnn, "check_compute_capability", lambda need: float(need) <= 9)
    engine = engine_for(H100, LORA | {"model.scan_layers": True})
    step = jax.jit(engine._train_step).trace(*step_arguments(engine))
    text = step.lower(lowering_platforms=("cuda",)).as_text()
    calls = re.findall(r"__cudnn\$(\w+)", text)
    assert sorted(calls) == ["fmhaScaleBiasSoftmax", "fmhaScaleBiasSoftmaxBackward"]


def test_this_jax_knows_the_gpu_compilers_options(monkeypatch):
    assert jax.jit(jnp.negative, compiler_options=compiler_options("gpu"))(1) == -1
    monkeypatch.setenv("XLA_FLAGS", "--xla_gpu_enable_triton_gemm=true")
    assert "xla_gpu_enable_triton_gemm" not in compiler_options("gpu")
    assert "xla_gpu_dot_merger_threshold_mb" in compiler_options("gpu")
