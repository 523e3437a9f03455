"""The sliding window of Richardson et al. (2013)."""

from dream_jax.config import Config


def get_config() -> Config:
    return Config(system="sw")
