"""FTLM on GPT-2: FTLM++ without the speaker embedding."""

from dream_jax.config import Config, ModelConfig


def get_config() -> Config:
    return Config(model=ModelConfig(speaker_embedding=False, truncation="end"))
