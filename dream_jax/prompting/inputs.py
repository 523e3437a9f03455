# MOVED
from dream_jax.prompting.marks import Input  # noqa: F401
