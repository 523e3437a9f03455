"""The Gated-Attention Reader, with the recipe that Lai et al. (2017) used on RACE."""

from dream_jax.config import Config
from dream_jax.configs import sar


def get_config() -> Config:
    config = sar.get_config()
    config.system = "gar"
    config.train.learning_rate = 0.3
    return config
