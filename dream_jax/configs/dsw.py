"""The sliding window, less the distance between the question's words and the option's."""

from dream_jax.config import Config


def get_config() -> Config:
    return Config(system="dsw")
