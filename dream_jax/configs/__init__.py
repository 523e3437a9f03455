"""One experiment per file. Each defines `get_config()`."""

from dream_jax.config import load_config, overridden, with_plugins  # noqa: F401
