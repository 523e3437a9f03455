# MOVED
from dream_jax.training.checkpoints import trained_values  # noqa: F401
