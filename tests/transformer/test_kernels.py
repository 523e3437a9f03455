import jax
import numpy as np
import pytest

from dream_jax.nn.dropout import Dropout
from dream_jax.transformer.attention import Form
from dream_jax.transformer.kernels import attend
from dream_jax.transformer.spans import Spans


def test_a_token_is_seen_from_its_first_to_its_end_and_within_the_window():
    rng, T = np.random.default_rng(0), 12
    at, first, end = rng.integers(T + 1, size=(3, 1, T))
    expected = [
        [first[0, j] <= i < end[0, j] and abs(at[0, i] - at[0, j]) < 4 for j in range(T)]
        for i in range(T)
    ]
    assert Spans(at, first, end).mask(window=4)[0].tolist() == expected


@pytest.mark.parametrize(("kernel", "causal"), [("splash", False), ("xla", False), ("xla", True)])
def test_a_kernel_and_its_gradients_equal_jaxs_own(kernel, causal):
    """Splash is interpreted. Its call sets a private field, which a new JAX may change."""
    rng, length = np.random.default_rng(0), 200  # Two blocks, the second padded.
    q, k, v, weights = (rng.normal(size=(2, length, n, 16)).astype("f") for n in (4, 2, 2, 4))
    index = np.tile(np.arange(length), (2, 1))
    first = index if causal else rng.integers(index + 1)
    mask = Spans(index, first, rng.integers(index + 1, length + 1)).mask()

    def ours(q, k, v, mask):
        return attend(kernel, Form(0.3, causal), q, k, v, mask, Dropout())

    def theirs(q, k, v, mask):
        return jax.nn.dot_product_attention(q, k, v, mask=mask[:, None], scale=0.3)

    @jax.jit(static_argnums=0)
    def results(function, mask):
        out, backward = jax.vjp(lambda *inputs: function(*inputs, mask), q, k, v)
        return out, *backward(weights)

    for actual, expected in zip(results(ours, mask), results(theirs, mask), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-4)
