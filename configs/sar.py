"""The Stanford Attentive Reader, with the recipe that Lai et al. (2017) used on RACE."""

from dream_jax.config import Config, TrainConfig


def get_config() -> Config:
    return Config(
        system="sar",
        train=TrainConfig(
            epochs=30,
            rows=32,
            row_length=192,
            optimizer="sgd",
            learning_rate=0.1,
            schedule="constant",
            warmup=0,
            weight_decay=0,
            clip_norm=10,
            patience=8,
        ),
    )
