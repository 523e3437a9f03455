"""The `cpu` recipe, cut to about a minute of training on the built-in sample."""

from dream_jax.config import Config
from dream_jax.configs import cpu


def get_config() -> Config:
    config = cpu.get_config()
    # A sum of log-probabilities favours short options, and a few steps cannot learn that away.
    config.model.length_normalisation = "characters"
    config.model.likelihood_init = 6
    config.model.head_scale = 0  # Sixty questions are too few to train a head.
    config.model.spell_speakers = False
    config.model.frozen_layers = 16
    config.model.scan_layers = True
    config.train.epochs = 2
    config.train.learning_rate = 1e-3
    config.train.row_length = 256
    return config
