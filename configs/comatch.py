"""Co-Matching (Wang et al. 2018)."""

from dream_jax.config import Config, ReaderConfig, TrainConfig


def get_config() -> Config:
    return Config(
        system="comatch",
        reader=ReaderConfig(hidden=150, dropout=0.2),
        train=TrainConfig(
            epochs=3,
            rows=10,
            row_length=384,
            optimizer="adamax",
            learning_rate=2e-3,
            warmup=0,
            weight_decay=0,
            clip_norm=0,
            patience=2,
        ),
    )
