# MOVED
from dream_jax.data.types import Annotations  # noqa: F401
