"""The `cpu` recipe on RoBERTa-large, from its entailment head, with each dialogue read once."""

from dream_jax.config import Config, Implied
from dream_jax.configs import cpu


def get_config() -> Config:
    config = cpu.get_config()
    config.model.backbone = "FacebookAI/roberta-large-mnli"
    config.model.prompt = "pair"
    config.model.score = "head"
    config.model.head_scale = 1
    config.model.head_init = 0.02
    config.model.frozen_layers = 8
    # It leaves out the end of the decay, where the rate is under a fifth of its peak.
    config.train.max_steps = 550
    config.train.schedule_steps = Implied(750)
    config.train.learning_rate = 3e-4
    return config
