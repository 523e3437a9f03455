"""The `cpu` recipe on the base SmolLM2-1.7B, for a night on two CPU cores."""

from dream_jax.config import Config
from dream_jax.configs import cpu


def get_config() -> Config:
    config = cpu.get_config()
    config.model.backbone = "HuggingFaceTB/SmolLM2-1.7B"
    config.train.accumulation = 2
    config.train.learning_rate = 4e-4
    return config
