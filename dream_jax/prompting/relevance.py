# MOVED
from dream_jax.prompting.truncation import TurnIndex  # noqa: F401
