# MOVED
from dream_jax.choice.backbone import moved  # noqa: F401
