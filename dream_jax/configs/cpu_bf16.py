"""The `cpu` recipe for a processor with bfloat16 instructions, with speakers' labels unspelled."""

from dream_jax.config import Config
from dream_jax.configs import cpu


def get_config() -> Config:
    config = cpu.get_config()
    config.model.dtype = "bfloat16"
    config.model.spell_speakers = False
    return config
