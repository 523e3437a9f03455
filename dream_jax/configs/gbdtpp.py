"""Boosted trees on matching and knowledge features."""

from dream_jax.config import BoostingConfig, Config


def get_config() -> Config:
    return Config(system="gbdtpp", boosting=BoostingConfig(rounds=1500, random_thresholds=True))
