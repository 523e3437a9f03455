# MOVED
from dream_jax.training.progress import MetricsLog  # noqa: F401
