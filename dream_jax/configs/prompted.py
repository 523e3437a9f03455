"""The base SmolLM2-135M as it stands: an option's score is exactly its log-likelihood."""

from dream_jax.config import Config, ModelConfig


def get_config() -> Config:
    return Config(
        model=ModelConfig(
            backbone="HuggingFaceTB/SmolLM2-135M",
            speaker_embedding=False,
            prompt="text",
            score="likelihood",
            likelihood_init=1,
            head_scale=2,
            lm_weight=0,
            dropout=0,
        )
    )
