"""The paper's FTLM++ recipe on GPT-2."""

from dream_jax.config import Config, ModelConfig


def get_config() -> Config:
    return Config(model=ModelConfig(truncation="end"))
