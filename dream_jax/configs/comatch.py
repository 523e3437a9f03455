"""Co-Matching (Wang et al. 2018), at a third of its published width."""

from dream_jax.config import Config, ReaderConfig
from dream_jax.configs import sar


def get_config() -> Config:
    config = sar.get_config()
    config.system = "comatch"
    config.reader = ReaderConfig(hidden=48, dropout=0.05, vector_scale=0.7)
    config.train.rows = 16
    config.train.learning_rate = 2e-3
    return config
