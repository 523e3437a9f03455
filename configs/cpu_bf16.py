"""The `cpu` recipe for a processor with bfloat16 instructions, which fit more steps in the hour."""

from dream_jax.config import Config
from dream_jax.configs import cpu


def get_config() -> Config:
    config = cpu.get_config()
    config.model.dtype = "bfloat16"
    config.train.max_steps = 300
    return config
