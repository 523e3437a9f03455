"""The `cpu` recipe on a 1.7B base model, for one GPU or for a host of up to eight."""

from dream_jax.config import Config
from dream_jax.configs import cpu


def get_config() -> Config:
    config = cpu.get_config()
    config.model.backbone = "Qwen/Qwen3-1.7B-Base"
    config.train.epochs = 3
    config.train.rows = config.train.min_rows = 8
    config.train.row_length = 1024
    config.train.learning_rate = 2e-4
    config.train.eval_questions = 0
    return config
