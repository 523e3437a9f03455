"""Word matching: the option with the most words in the dialogue."""

from dream_jax.config import Config


def get_config() -> Config:
    return Config(system="wm")
