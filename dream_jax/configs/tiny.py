"""FTLM++ at a toy size, with random weights: no download, and it trains in seconds."""

from dream_jax.config import Config, ModelConfig, TrainConfig


def get_config() -> Config:
    return Config(
        model=ModelConfig(backbone="tiny-gpt2", head_scale=1, head_init=0.02, truncation="end"),
        train=TrainConfig(max_steps=20, row_length=256, learning_rate=2e-3, checkpoint_every=10),
    )
