# MOVED
from dream_jax.lexical.scorer import views  # noqa: F401
