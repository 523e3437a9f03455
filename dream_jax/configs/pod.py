"""The `gpu` recipe on an 8B base model, with its weights divided among all of a slice's chips."""

from dream_jax.config import Config, MeshConfig
from dream_jax.configs import gpu


def get_config() -> Config:
    config = gpu.get_config()
    config.model.backbone = "Qwen/Qwen3-8B-Base"
    config.model.remat = True
    config.model.scan_layers = True
    config.mesh = MeshConfig(fsdp=-1)
    # On 16 chips each has 2,048 tokens, about what it needs to hide the fetching of the weights.
    config.train.rows = config.train.min_rows = 16
    config.train.row_length = 2048
    return config
