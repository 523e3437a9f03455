# MOVED
from dream_jax.storage.files import download  # noqa: F401
