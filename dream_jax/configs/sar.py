"""The Stanford Attentive Reader of Lai et al. (2017), with Adam so that a few epochs suffice."""

from dream_jax.config import Config, TrainConfig


def get_config() -> Config:
    return Config(
        system="sar",
        train=TrainConfig(
            epochs=3,
            rows=32,
            row_length=192,
            learning_rate=1e-3,
            warmup=0,
            weight_decay=0,
            clip_norm=10,
            patience=2,
        ),
    )
