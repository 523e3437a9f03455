# MOVED
from dream_jax.prompting.marks import Piece  # noqa: F401
