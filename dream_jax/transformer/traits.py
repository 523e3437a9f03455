"""A network's traits, which are all that it knows of its family."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple


class Reach(NamedTuple):
    """How one layer's attention sees positions."""

    rope_frequencies: tuple[float, ...] = ()  # Empty is no rotation.
    window: int = 0  # A token sees only those fewer than this many positions away. 0 is all.
    rope_gain: float = 1.0  # On the features that rotate.


class Memory(NamedTuple):
    """The sizes of a gated delta layer."""

    key_heads: int
    key_size: int
    value_heads: int
    value_size: int
    taps: int  # Of its convolution.


class TensorNames(NamedTuple):
    """Hugging Face's names for a family's modules, each with ours."""

    prefix: str  # Of all but lm_head. A file may leave it out.
    tables: Mapping[str, str]
    final_norm: str
    blocks: str
    block: Mapping[str, str]  # Several of ours, with spaces between, lie side by side in one.
    transposed: bool  # Matrices are stored as (out, in). Flax's are (in, out).
    embedding_norm: str = ""
    modules: Mapping[str, str] = {}  # Any others outside the blocks.
    tensors: Mapping[str, str] = {}  # A block's that are no module's weight or bias.
    unused: str = ""  # A pattern for those that a file may hold, and transformers passes over.


@dataclass(frozen=True)
class Architecture:
    names: TensorNames = field(compare=False, repr=False)
    layers: int
    width: int
    heads: int
    kv_heads: int
    head_size: int
    mlp_width: int
    vocabulary: int
    context: int
    norm_epsilon: float
    tied: bool
    qkv_bias: bool
    output_bias: bool
    mlp_bias: bool
    reaches: tuple[Reach, ...]  # One for each layer.
    causal: bool = True  # No token sees a later one, so kernels may skip those.
    learned_positions: bool = False
    first_position: int = 0  # The row of their table that position 0 takes.
    segments: int = 0  # Rows of a table that tells a pair's two texts apart.
    embedding_norm: bool = False  # It stands in for any norm before the first attention.
    norm: Literal["layer", "layer_without_bias", "rms"] = "rms"
    norm_offset: float = 0.0  # Added to each norm's stored gain.
    # Around attention and the MLP, f: x + f(norm(x)), x + norm(f(x)), x + norm(f(norm(x))), or
    # norm(x + f(x)), which alone has no final norm.
    norm_placement: Literal["before", "after", "both", "after_sum"] = "before"
    query_key_norm: Literal["none", "each_head", "all_heads"] = "none"
    activation: Literal["silu", "gelu", "gelu_tanh"] = "silu"
    gated_mlp: bool = True
    fragile: bool = False  # Rounding its forward pass to bfloat16 can wholly change its gradient.
    embedding_scale: float = 1.0
    attention_scale: float | None = None  # None is head_size ** -0.5.
    query_growth: tuple[float, ...] = ()  # (b, n): queries grow by b log(1 + position // n).
    gated_attention: bool = False  # Beside each head's query lies a gate on its output.
    value_norm: bool = False  # It has no gain.
    keys_as_values: bool = False  # One linear map gives both.
    # A layer that borrows keys and values takes those lent by the layer with the same window.
    keys: Literal["own", "lent", "borrowed"] = "own"
    memory: Memory | None = None  # If so, a gated delta layer takes attention's place.
    own_width: int = 0  # Of an embedding that each layer has for itself.
    block_gain: bool = False  # A fixed number scales each block's output.
    logit_cap: float = 0  # Logits become cap tanh(logit / cap).
    exceptions: tuple[Mapping[str, Any], ...] = field(default=(), hash=False)  # Each layer's own.

    def by_layer(self) -> list["Architecture"]:
        """Layers that are alike get equal traits, and so can be compiled as one."""
        pairs = zip(self.reaches, self.exceptions or [{}] * self.layers, strict=True)
        plain = replace(self, exceptions=(), embedding_norm=False)
        layers = [replace(plain, reaches=(reach,), **own) for reach, own in pairs]
        if self.embedding_norm and self.norm_placement == "before":
            layers[0] = replace(layers[0], embedding_norm=True)  # It stands in for this one's.
        return layers

    def forward_dtype(self, dtype: Any) -> Any:
        return "float32" if self.fragile else dtype
