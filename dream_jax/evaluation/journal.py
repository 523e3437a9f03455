# MOVED
from dream_jax.evaluation.predictions import Journal  # noqa: F401
