"""Each fast form against the plain one, in values and gradients."""

import functools
import importlib.util

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import dream_jax
from dream_jax.decoder.vocabulary import token_log_probs
from dream_jax.nn.dropout import Dropout
from dream_jax.prompting.trees import PARTS
from dream_jax.transformer.narrow import narrowed
from dream_jax.transformer.ops import DEVICES, cpu, gpu, tpu
from dream_jax.transformer.ops.plain import ACTIVATIONS, Form, Ops, Rule
from dream_jax.transformer.spans import LEVELS, Spans
from tests import helpers

FAST = pytest.mark.parametrize("ops", [kind() for kind, _ in DEVICES.values()], ids=list(DEVICES))
AXES = (None, "tensor")


def normal(*shapes):
    rng = np.random.default_rng(0)
    return [rng.normal(size=shape).astype("f") for shape in shapes]


def results(function, *inputs):
    """The outputs, and every input's gradient under random weights."""

    def run(*inputs):
        outputs, backward = jax.vjp(function, *inputs)
        # They wait for the outputs, since two triangular solves at once can hang a CPU.
        weights = jax.tree.map(lambda y: 0 * y + jnp.asarray(*normal(y.shape), y.dtype), outputs)
        return jax.tree.leaves((outputs, backward(weights)))

    return {n: np.asarray(x, "f") for n, x in enumerate(jax.jit(run)(*inputs))}


def assert_equals_plain(ops, function, *inputs, tolerance=1e-4):
    found, expected = (results(functools.partial(function, x), *inputs) for x in (ops, Ops()))
    helpers.assert_trees_close(found, expected, tolerance)


def test_a_token_is_seen_from_its_first_to_its_end_and_within_the_window():
    rng, T = np.random.default_rng(0), 12
    at, first, end = rng.integers(T + 1, size=(3, 1, T))
    expected = [
        [first[0, j] <= i < end[0, j] and abs(at[0, i] - at[0, j]) < 4 for j in range(T)]
        for i in range(T)
    ]
    assert Spans(at, first, end, None).mask(window=4)[0].tolist() == expected


def attention_inputs(causal, length=200):
    """Two blocks, the second of them padded, with grouped heads."""
    rng, index = np.random.default_rng(0), np.tile(np.arange(length), (2, 1))
    first = index if causal else rng.integers(index + 1)
    spans = Spans(index, first, rng.integers(index + 1, length + 1), index)
    return spans, normal(*[(2, length, heads, 16) for heads in (4, 2, 2)])


def test_plain_attention_is_jaxs_own():
    spans, inputs = attention_inputs(causal=False)
    ours = Ops().attention(Form(0.3, False), *inputs, spans, Dropout())
    theirs = jax.nn.dot_product_attention(*inputs, mask=spans.mask()[:, None], scale=0.3)
    np.testing.assert_allclose(ours, theirs, atol=1e-5)


ATTENTION = {
    "blocks": cpu.Cpu(),
    # Its call sets a private field, which a new JAX may change.
    "splash": cpu.Cpu(functools.partial(tpu.splash, interpret=True)),
    "cudnn's call": gpu.Gpu(functools.partial(gpu.cudnn, by="xla")),
}


@pytest.mark.parametrize("form", [Form(0.3, False), Form(0.3, True, window=50)])
@pytest.mark.parametrize("name", ATTENTION)
def test_attention(name, form):
    spans, inputs = attention_inputs(form.causal)
    assert_equals_plain(
        ATTENTION[name], lambda ops, *qkv: ops.attention(form, *qkv, spans, Dropout()), *inputs
    )


@jax.tree_util.register_static
class EveryThirdKey:
    """A dropout whose masks are the same however the queries are cut into blocks."""

    key_B = True

    def at(self, site):
        return self

    def __call__(self, weights, rate):
        return jnp.where(np.arange(weights.shape[-1]) % 3, weights / (1 - rate), 0)


@pytest.mark.parametrize(
    ("name", "dropout"),
    [("blocks", EveryThirdKey()), ("cudnn's call", Dropout(np.array([1, 2], np.uint32)))],
)
def test_attention_under_dropout(name, dropout):
    spans, inputs = attention_inputs(causal=True)
    form = Form(0.3, True, dropout_rate=0.3)
    assert_equals_plain(
        ATTENTION[name], lambda ops, *qkv: ops.attention(form, *qkv, spans, dropout), *inputs
    )


def forest(rng, length):
    """One row of random trees, of LEVELS chains at most from a root to a leaf."""
    position, end, parent = [], [], []

    def grow(above, level):
        start = len(parent)
        for _ in range(min(rng.choice([1, 3, 20, 70]), length - start)):
            position.append(0 if above is None else position[above] + 1)
            parent.append(len(parent) if above is None else above)
            end.append(None)
            above = len(parent) - 1
        stop = len(parent)
        for _ in range(rng.integers(1, 4) if level < LEVELS else 0):
            grow(above, level + 1)
        end[start:stop] = [len(parent)] * (stop - start)

    while len(parent) < length:
        grow(None, rng.choice([1, 1, 3]))
    return position, range(length), end, parent


@pytest.fixture(scope="module")
def trees():
    rng = np.random.default_rng(0)
    return Spans(*np.array([forest(rng, 450) for _ in range(6)]).swapaxes(0, 1))


def delta_inputs(spans):
    shape = *spans.end_BT.shape, 2
    q, k, v, decay, rate = normal((*shape, 8), (*shape, 8), (*shape, 5), shape, shape)
    k /= np.linalg.norm(k, axis=-1, keepdims=True)
    # One head remembers for hundreds of tokens, and the other for a few.
    return q, k, v, -np.abs(decay) * np.float32([0.002, 0.3]), 1 / (1 + np.exp(rate))


def test_the_plain_delta_rule_and_convolution_follow_each_path(trees):
    inputs, (x, taps) = delta_inputs(trees), normal((*trees.end_BT.shape, 3), (3, 4))
    read, convolved = Ops().delta_rule(*inputs, trees), Ops().convolution(x, taps, trees)
    read, convolved, paths, states = np.array(read[0]), np.array(convolved[0]), {}, {}
    for t, (q, k, v, log_kept, rate) in enumerate(zip(*(y[0] for y in inputs), strict=True)):
        above = trees.parent_BT[0, t]
        state = states.get(above, np.zeros((2, 8, 5))) * np.exp(log_kept)[:, None, None]
        written = rate[:, None] * (v - np.einsum("HK,HKV->HV", k, state))
        states[t] = state + k[:, :, None] * written[:, None]
        np.testing.assert_allclose(read[t], np.einsum("HK,HKV->HV", q, states[t]), atol=1e-4)
        paths[t] = [*paths.get(above, np.zeros((4, 3)))[1:], x[0, t]]
        np.testing.assert_allclose(convolved[t], (paths[t] * taps.T).sum(0), atol=1e-5)


def test_delta_rule(trees):
    assert trees.levels().max() + 1 == LEVELS == len(PARTS) - 1  # One part is padding.
    assert_equals_plain(cpu.Cpu(), lambda ops, *x: ops.delta_rule(*x, trees), *delta_inputs(trees))


@FAST
@pytest.mark.parametrize("held", ["float32", "bfloat16", "int8"])
def test_lora(ops, held):
    x, *matrices = normal((6, 64), (64, 8), (64, 5), (64, 2), (64, 2), (2, 8), (2, 5))
    exact, a, b = matrices[:2], matrices[2:4], matrices[4:]
    dtype = jnp.dtype("float32" if held == "int8" else held)
    kernels = [narrowed(".kernel", w, dtype, held == "int8") for w in exact]
    assert_equals_plain(ops, lambda ops, x, a, b: ops.lora(x, kernels, a, b, AXES), x, a, b)
    rounded = Ops().widened(kernels[0], x, AXES)
    assert np.abs(rounded - exact[0]).max() < np.abs(exact[0]).max() / 200
    found = Ops().lora(x, kernels, a, b, AXES)[0]
    np.testing.assert_allclose(found, x @ (rounded + a[0] @ b[0]), atol=1e-4)


@FAST
def test_an_affine_map_and_its_backward_pass_in_bfloat16(ops):
    def affine(ops, *inputs):
        return ops.affine(*inputs, AXES)

    inputs = normal((32, 64), (64, 8), (8,))
    assert_equals_plain(ops, affine, *inputs)
    assert_equals_plain(type(ops)(mixed=True), affine, *inputs, tolerance=0.01)


@FAST
@pytest.mark.parametrize("centred", [False, True])
def test_norm(ops, centred):
    x, gain, bias = normal((2, 5, 16), (16,), (16,))
    rule, inputs = Rule(0.1, centred), (x + 1, gain, bias if centred else None)
    assert_equals_plain(ops, lambda ops, *inputs: ops.norm(rule, "float32", *inputs), *inputs)


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activate(name):
    inputs = normal((3, 8), (3, 8))
    assert_equals_plain(cpu.Cpu(), lambda ops, *inputs: ops.activate(name, *inputs), *inputs)


@FAST
def test_log_probs_of_all_tokens_and_of_a_few(ops):
    hidden, table, chance = normal((2, 70, 8), (301, 8), (2, 70))
    hidden[..., 0], table[:, 0] = -100, 1  # As GPT-2's logits do, all of these lie far from 0.
    tokens, needed = np.random.default_rng(0).integers(301, size=(2, 70)), chance > 0
    assert_equals_plain(ops, lambda ops, *pair: token_log_probs(ops, *pair, tokens), hidden, table)
    few = results(lambda h: needed * token_log_probs(ops, h, table, tokens, needed), hidden)
    every = results(lambda h: needed * token_log_probs(Ops(), h, table, tokens), hidden)
    helpers.assert_trees_close(few, every)


SIZES = {"B": 2, "K": 8, "S": 8}  # Two are equal, so a swap would pass the shape checks.
PRODUCTS = ["NK,KS->NS", "NK,SK->NS", "BNK,BSK->BNS", "BNS,BSK->BNK", "NM,MK->NK", "BNM,BMK->BNK"]


@pytest.mark.parametrize("rows", [5, 96])  # A multiple of 32 is transposed in strips.
@pytest.mark.parametrize("axes", PRODUCTS)
def test_a_bfloat16_product_and_its_gradients_are_exact_on_small_integers(axes, rows):
    rng = np.random.default_rng(0)
    a, b, g = (
        rng.integers(-3, 4, [SIZES.get(letter, rows) for letter in letters]).astype(np.float32)
        for letters in axes.replace("->", ",").split(",")
    )

    def both_ways(ops, dtype):
        def run(a, b, g):
            result, backward = jax.vjp(functools.partial(ops.product, axes), a, b)
            return [result, *backward(g)]

        return jax.jit(run)(*(jnp.asarray(x, dtype) for x in (a, b, g)))

    found = both_ways(cpu.Cpu(), jnp.bfloat16)
    for ours, expected in zip(found, both_ways(Ops(), np.float32), strict=True):
        assert ours.dtype == jnp.bfloat16
        np.testing.assert_array_equal(ours.astype(np.float32), expected)


def test_close_letters_get_different_scores_in_bfloat16():
    table = jnp.array([[16, 0], [16, 2**-6], [0, 0]], jnp.bfloat16)
    before, tokens = jnp.ones((1, 2, 2), jnp.bfloat16), np.array([[0, 1]])
    for needed in (None, np.ones((1, 2), bool)):
        ((first, second),) = token_log_probs(cpu.Cpu(), before, table, tokens, needed)
        assert second - first == pytest.approx(2**-6, abs=1e-5)


@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="downloads GPT-2, as they do")
def test_bfloat16_stays_within_its_bounds_on_real_gpt2(sample):
    """docs/performance.md states these bounds."""
    engine = helpers.make_engine(dream_jax.load_config("ftlmpp", {"model.scan_layers": True}))
    params, _ = engine.initial_parameters()
    examples = engine.learner.encode(sample[:2])
    batch = examples.arrays(examples.plan(1, 128, None)[0].rows, 128)
    outputs = jax.jit(lambda p: engine.learner.forward(p, batch, Dropout(), False).hidden_BTD)
    hidden, table = outputs(params), params["tokens"]
    assert np.median(hidden[0, :32] @ table.T) < -70

    def loss(ops, hidden, table):
        before = hidden[np.arange(len(hidden))[:, None], batch["parent"]]
        log_probs = token_log_probs(ops, before, table, batch["token"], exact=False)
        return -(log_probs * batch["weight"]).sum() / batch["weight"].sum()

    with_gradients = jax.jit(jax.value_and_grad(loss, (1, 2)), static_argnums=0)
    expected, exact = with_gradients(Ops(), hidden, table)
    found, grads = with_gradients(gpu.Gpu(), hidden.astype(jnp.bfloat16), table)
    errors = [np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in zip(grads, exact, strict=True)]
    assert abs(found - expected) < 0.01 and max(errors) < 0.02
