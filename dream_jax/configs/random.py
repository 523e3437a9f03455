"""A seeded guess."""

from dream_jax.config import Config


def get_config() -> Config:
    return Config(system="random")
