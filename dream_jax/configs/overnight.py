"""The `cpu` recipe on the base SmolLM2-1.7B, for two CPU cores."""

from dream_jax.config import Config, Implied
from dream_jax.configs import cpu


def get_config() -> Config:
    config = cpu.get_config()
    config.model.backbone = "HuggingFaceTB/SmolLM2-1.7B"
    # It leaves out the end of the decay, where the rate is under a fiftieth of its peak.
    config.train.max_steps = 250
    config.train.schedule_steps = Implied(270)
    config.train.accumulation = 2
    config.train.learning_rate = 4e-4
    config.train.eval_questions = 100
    return config
