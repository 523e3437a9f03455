"""FTLM on OpenAI GPT. It has the batches of `ftlmpp_gpt1`, and no speaker embedding."""

from dream_jax.config import Config
from dream_jax.configs import ftlmpp_gpt1


def get_config() -> Config:
    config = ftlmpp_gpt1.get_config()
    config.model.speaker_method = "trees_only"
    return config
