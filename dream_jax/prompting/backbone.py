# MOVED
from dream_jax.choice.backbone import (  # noqa: F401
    BUILT_IN,
    Backbone,
    load_backbone,
    load_shape,
    tiny_tokenizer,
    weights_hash,
)
