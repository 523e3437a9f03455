# MOVED
from dream_jax.launch.cli import define_cluster_flags, start_jax  # noqa: F401
