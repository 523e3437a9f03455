"""Boosted trees on matching and knowledge features."""

from dream_jax.config import Config


def get_config() -> Config:
    return Config(system="gbdtpp")
