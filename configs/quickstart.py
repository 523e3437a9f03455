"""The `cpu` recipe on the base SmolLM2-135M, cut to a few minutes on the built-in sample."""

from dream_jax.config import Config
from dream_jax.configs import cpu


def get_config() -> Config:
    config = cpu.get_config()
    config.model.backbone = "HuggingFaceTB/SmolLM2-135M"
    config.model.frozen_layers = 18
    config.train.max_steps = 10
    config.train.row_length = 256
    config.train.eval_every = 10
    return config
