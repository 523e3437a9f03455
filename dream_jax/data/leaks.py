# MOVED
from dream_jax.data.overlap import without_recurring  # noqa: F401
from dream_jax.data.sources import held_out, seen  # noqa: F401
