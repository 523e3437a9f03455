"""DSW with the target speaker's view and word vectors."""

from dream_jax.config import Config


def get_config() -> Config:
    return Config(system="dswpp")
