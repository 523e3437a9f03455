"""The Gated-Attention Reader, in the version of Lai et al. (2017), on the recipe of `sar`."""

from dream_jax.config import Config
from dream_jax.configs import sar


def get_config() -> Config:
    config = sar.get_config()
    config.system = "gar"
    return config
