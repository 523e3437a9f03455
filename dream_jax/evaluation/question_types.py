# MOVED
from dream_jax.evaluation.paper import *  # noqa: F403
