# MOVED
from dream_jax.prompting.trees import describe  # noqa: F401
