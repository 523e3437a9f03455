# MOVED
from dream_jax.data.words import STOP_WORDS  # noqa: F401
