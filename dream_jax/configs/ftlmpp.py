"""The paper's FTLM++ recipe on GPT-2. Its settings are the defaults of every config."""

from dream_jax.config import Config


def get_config() -> Config:
    return Config()
