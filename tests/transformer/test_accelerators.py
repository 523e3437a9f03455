"""The code that only a GPU or a TPU would choose, run or lowered here."""

import importlib.util
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AbstractDevice, AbstractMesh, NamedSharding

import dream_jax
from dream_jax.choice.backbone import load_backbone
from dream_jax.choice.choice_learner import ChoiceLearner
from dream_jax.config import ModelConfig
from dream_jax.decoder import vocabulary
from dream_jax.errors import UserError
from dream_jax.nn import placement
from dream_jax.nn.batches import BatchPlan
from dream_jax.nn.dropout import Dropout
from dream_jax.training.chips import compiler_options
from dream_jax.transformer import linear
from dream_jax.transformer.kernels import choose_kernel
from dream_jax.transformer.narrow import narrowed
from tests import helpers, plain_decoder

H100 = SimpleNamespace(platform="gpu", compute_capability="9.0")
A100 = SimpleNamespace(platform="gpu", compute_capability="8.0")
V100 = SimpleNamespace(platform="gpu", compute_capability="7.0")
TPU = SimpleNamespace(platform="tpu")


@pytest.mark.parametrize(
    ("device", "settings", "head_size", "kernel", "reason"),
    [
        (H100, {"dropout": 0}, 64, "cudnn", ""),
        (H100, {"attention_dropout": 0}, 128, "cudnn", ""),
        (H100, {}, 64, "cudnn", "has no dropout"),  # It still serves evaluation.
        (H100, {"dropout": 0}, 256, "cudnn", ""),
        (A100, {"dropout": 0}, 256, "xla", "these have 256"),
        (H100, {"dropout": 0, "dtype": "float32"}, 64, "xla", "needs bfloat16"),
        (H100, {"attention": "xla"}, 64, "xla", ""),
        (V100, {"dropout": 0}, 64, "xla", "from Ampere on"),
        (TPU, {"dropout": 0}, 64, "splash", ""),
    ],
)
def test_the_kernel_is_chosen_by_the_device(device, settings, head_size, kernel, reason):
    config = ModelConfig(**{"dtype": "bfloat16"} | settings)
    chosen, why = choose_kernel(config, device, head_size)
    assert (chosen, reason in why, bool(why)) == (kernel, True, bool(reason))
    if reason:
        config.attention = "cudnn"
        with pytest.raises(UserError, match=reason):
            choose_kernel(config, device, head_size)


def test_splash_attention_equals_one_sequence_per_option(sample):
    """With grouped heads, and rows that are no multiple of the kernel's blocks."""
    settings = helpers.LLAMA_LORA | {"model.dropout": 0}
    engine = helpers.make_engine(helpers.tiny(settings | {"model.attention": "splash"}))
    plain = helpers.make_engine(helpers.tiny(settings)).learner
    params, frozen = helpers.perturbed(engine)
    examples = engine.learner.encode(asked := sample[:5])
    rows = [row for plan in examples.plan(9, 200, None) for row in plan.rows]
    (loss, scores), expected = jax.jit(
        jax.value_and_grad(
            lambda p: plain_decoder.loss_and_scores(plain, p | frozen, asked), has_aux=True
        )
    )(params)
    plan = BatchPlan(rows, len(rows), 200)
    grads, metrics = helpers.gradients(engine, params, frozen, examples, plan)
    assert metrics["loss"] == pytest.approx(float(loss), rel=1e-5)
    helpers.assert_trees_close(grads, expected)
    packed = [answer.scores for answer in engine.answer(params | frozen, examples)]
    np.testing.assert_allclose(np.ravel(packed), scores, atol=1e-4)


@pytest.mark.parametrize("sizes", [(1, 1, 1), (2, 2, 2)])
def test_the_step_lowers_for_a_tpu_with_its_fused_kernel(sizes):
    engine = helpers.make_engine(helpers.tiny(helpers.LLAMA_LORA | {"model.dropout": 0}))
    config = engine.learner.config
    engine.learner = ChoiceLearner(config, load_backbone(config), TPU)
    batch = engine.abstract_batch(engine.learner.encode([]), BatchPlan([], 4, 256), 1)
    chip = AbstractDevice(device_kind="TPU v5 lite", num_cores=1, platform="tpu")
    mesh = AbstractMesh(sizes, placement.AXES, engine.mesh.axis_types, abstract_device=chip)
    arrays = jax.tree.map(
        lambda x: x.update(sharding=NamedSharding(mesh, x.sharding.spec)),
        (engine.abstract_state, engine.abstract_frozen, batch),
    )
    engine.mesh = SimpleNamespace(abstract_mesh=mesh)
    export = jax.export.export(jax.jit(engine._train_step), platforms=["tpu"])
    exported = export(*arrays, np.uint32(0), np.uint32(1), np.float32(0.1))
    assert exported.nr_devices == np.prod(sizes)
    assert exported.mlir_module().count("@tpu_custom_call") >= 3  # One forwards, two backwards.


def test_this_jax_knows_the_gpu_compilers_options(monkeypatch):
    assert jax.jit(jnp.negative, compiler_options=compiler_options("gpu"))(1) == -1
    monkeypatch.setenv("XLA_FLAGS", "--xla_gpu_enable_triton_gemm=true")
    assert list(compiler_options("gpu")) == ["xla_gpu_dot_merger_threshold_mb"]


def pretend(monkeypatch, platform):
    monkeypatch.setattr(placement, "on_cpu", lambda: platform == "cpu")
    monkeypatch.setattr(placement, "on_gpu", lambda: platform == "gpu")


def lm_loss_and_gradients(log_probs, hidden, table, batch):
    def loss(hidden, table):
        return -(log_probs(hidden, table, batch) * batch["weight"]).sum() / batch["weight"].sum()

    return jax.jit(jax.value_and_grad(loss, (0, 1)))(hidden, table)


def our_log_probs(hidden, table, batch):
    before = hidden[np.arange(len(hidden))[:, None], batch["parent"]]
    return vocabulary.token_log_probs(before, table, batch["token"], exact=False)


def plain_log_probs(hidden, table, batch):
    rows = np.arange(len(hidden))[:, None]
    every = jax.nn.log_softmax(hidden[rows, batch["parent"]] @ table.T)
    return jnp.take_along_axis(every, batch["token"][..., None], -1)[..., 0]


@pytest.mark.parametrize("platform", ["gpu", "tpu"])
def test_a_padded_vocabulary_changes_no_loss_or_gradient(platform, monkeypatch):
    rng = np.random.default_rng(0)
    hidden, table = 3 * rng.normal(size=(2, 9, 8)), rng.normal(size=(301, 8))
    hidden[..., 0], table[:, 0] = -100, 1  # Unmasked padding would take all of the probability.
    batch = {"token": rng.integers(301, size=(2, 9)), "parent": rng.integers(9, size=(2, 9))}
    batch["weight"] = rng.random((2, 9))
    expected = lm_loss_and_gradients(plain_log_probs, hidden, table, batch)
    pretend(monkeypatch, platform)
    found = lm_loss_and_gradients(our_log_probs, hidden, table, batch)
    helpers.assert_trees_close(*(dict(enumerate(jax.tree.leaves(x))) for x in (found, expected)))


@pytest.mark.parametrize("frozen_dtype", ["auto", "int8"])
def test_the_gpus_lora_products_equal_the_plain_equation(frozen_dtype, monkeypatch):
    rng = np.random.default_rng(0)
    x, a = rng.normal(size=(6, 64)).astype("f"), rng.normal(size=(64, 4)).astype("f")
    kernels, bs, weights = (
        [rng.normal(size=(n, o)).astype("f") for o in (8, 5)] for n in (64, 2, 6)
    )
    held = [narrowed(".kernel", w, np.dtype("f"), frozen_dtype == "int8") for w in kernels]
    if frozen_dtype == "int8":
        rounded = [each.value() for each in held]
        assert np.abs(rounded[0] - kernels[0]).max() < np.abs(kernels[0]).max() / 200
        kernels = rounded

    def plain(x, a, bs):
        parts = zip(kernels, jnp.split(a, 2, axis=1), bs, strict=True)
        return [x @ (kernel + a @ b) for kernel, a, b in parts]

    def results(function):
        outputs, backward = jax.vjp(function, x, a, bs)
        return dict(enumerate(jax.tree.leaves((outputs, backward(weights)))))

    pretend(monkeypatch, "gpu")
    for axes in [(None, "tensor"), ("tensor", None)]:
        ours = results(lambda x, a, bs, axes=axes: linear._adapted(axes, x, held, a, bs))
        helpers.assert_trees_close(ours, results(plain))


def test_close_letters_get_different_scores_in_bfloat16():
    table = jnp.array([[16, 0], [16, 2**-6], [0, 0]], jnp.bfloat16)
    before, tokens = jnp.ones((1, 2, 2), jnp.bfloat16), np.array([[0, 1]])
    for needed in (None, np.ones((1, 2), bool)):
        ((first, second),) = vocabulary.token_log_probs(before, table, tokens, needed)
        assert second - first == pytest.approx(2**-6, abs=1e-5)


@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="downloads GPT-2, as they do")
def test_bfloat16_stays_within_its_bounds_on_real_gpt2(sample, monkeypatch):
    """docs/performance.md states these bounds."""
    engine = helpers.make_engine(dream_jax.load_config("ftlmpp", {"model.scan_layers": True}))
    params, _ = engine.initial_parameters()
    examples = engine.learner.encode(sample[:2])
    batch = examples.arrays(examples.plan(1, 128, None)[0].rows, 128)
    hidden = jax.jit(lambda p: engine.learner.forward(p, batch, Dropout(), False).hidden_BTD)(
        params
    )
    table = params["tokens"]
    assert np.median(hidden[0, :32] @ table.T) < -70
    loss, exact = lm_loss_and_gradients(plain_log_probs, hidden, table, batch)
    pretend(monkeypatch, "gpu")
    rounded = hidden.astype(jnp.bfloat16)
    found, grads = lm_loss_and_gradients(our_log_probs, rounded, table, batch)
    errors = [np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in zip(grads, exact, strict=True)]
    assert abs(found - loss) < 0.01 and max(errors) < 0.02
