"""The `gpu` recipe on an 8B base model, with its weights divided among all of a slice's chips."""

from dream_jax.config import Config, MeshConfig
from dream_jax.configs import gpu


def get_config() -> Config:
    config = gpu.get_config()
    config.model.backbone = "Qwen/Qwen3-8B-Base"
    config.model.list_options = True
    config.model.scan_layers = True
    config.mesh = MeshConfig(fsdp=-1)
    config.train.epochs = 3
    config.train.rows = 16
    config.train.eval_every = 50
    config.train.checkpoint_every = 50
    return config
