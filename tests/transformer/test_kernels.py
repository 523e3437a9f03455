import jax
import numpy as np

from dream_jax.nn.dropout import Dropout
from dream_jax.transformer.attention import tree_mask
from dream_jax.transformer.kernels import attend


def test_splash_attention_and_its_gradients_equal_jaxs_own():
    """Interpreted on the CPU. Its call sets a private field, which a new JAX may change."""
    rng, length = np.random.default_rng(0), 200  # Two blocks, the second padded.
    q, k, v, weights = (rng.normal(size=(2, length, n, 16)).astype("f") for n in (4, 2, 2, 4))
    ends = rng.integers(np.arange(length) + 1, length + 1, (2, length))
    mask = tree_mask({"end": ends}, window=0)

    def ours(q, k, v, mask):
        return attend("splash", q, k, v, mask, 0.3, Dropout(), 0)

    def theirs(q, k, v, mask):
        return jax.nn.dot_product_attention(q, k, v, mask=mask[:, None], scale=0.3)

    @jax.jit(static_argnums=0)
    def results(function, mask):
        out, backward = jax.vjp(lambda *inputs: function(*inputs, mask), q, k, v)
        return out, *backward(weights)

    for actual, expected in zip(results(ours, mask), results(theirs, mask), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-4)
