"""The Gated-Attention Reader, in the version of Lai et al. (2017), at a lower rate than `sar`."""

from dream_jax.config import Config
from dream_jax.configs import sar


def get_config() -> Config:
    config = sar.get_config()
    config.system = "gar"
    config.train.learning_rate = 3e-4
    return config
