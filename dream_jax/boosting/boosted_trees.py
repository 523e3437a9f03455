# MOVED
from dream_jax.boosting import Boosted, fit  # noqa: F401
