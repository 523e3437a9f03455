import jax
import jax.numpy as jnp
import numpy as np
import pytest

from dream_jax.transformer.products import product

SIZES = {"B": 2, "K": 8, "S": 8}  # Two are equal, so a swap would pass the shape checks.
AXES = ["NK,KS->NS", "NK,SK->NS", "BNK,BSK->BNS", "BNS,BSK->BNK", "NM,MK->NK", "BNM,BMK->BNK"]


@pytest.mark.parametrize("rows", [5, 32, 96])  # A multiple of 32 is transposed in strips.
@pytest.mark.parametrize("axes", AXES)
def test_a_bfloat16_product_and_its_gradients_are_exact_on_small_integers(axes, rows):
    rng = np.random.default_rng(0)
    a, b, g = (
        rng.integers(-3, 4, [SIZES.get(letter, rows) for letter in letters]).astype(np.float32)
        for letters in axes.replace("->", ",").split(",")
    )

    def both_ways(multiply, dtype):
        def run(a, b, g):
            result, backward = jax.vjp(lambda *xs: multiply(axes, *xs), a, b)
            return [result, *backward(g)]

        return jax.jit(run)(*(jnp.asarray(x, dtype) for x in (a, b, g)))

    found = both_ways(product, jnp.bfloat16)
    for ours, expected in zip(found, both_ways(jnp.einsum, np.float32), strict=True):
        assert ours.dtype == jnp.bfloat16
        np.testing.assert_array_equal(ours.astype(np.float32), expected)
