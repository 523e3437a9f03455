# MOVED
from dream_jax.data.option_order import columns_for  # noqa: F401
