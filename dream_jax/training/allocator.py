# MOVED
from dream_jax.training.runtime import has_accelerator_plugin, keep_freed_memory  # noqa: F401
