"""FTLM++ on the paper's own backbone, OpenAI GPT, as its authors' released code runs it."""

from dream_jax.config import Config, ModelConfig, TrainConfig


def get_config() -> Config:
    return Config(
        model=ModelConfig(
            backbone="openai-community/openai-gpt",
            head_scale=1,
            head_init=0.02,
            dialogue_tokens=254,
            truncation="start",
            speaker_method="three_segments",
            table_dropout=True,
        ),
        train=TrainConfig(epochs=4),
    )
