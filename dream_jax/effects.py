# MOVED
from dream_jax.config import check_effect, why_ignored  # noqa: F401
