# MOVED
from dream_jax.training.progress import Watch  # noqa: F401
