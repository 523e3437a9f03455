"""Parameters' first values, and their Hugging Face names in both directions."""

import re
import zlib
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from dream_jax.decoder.architecture import Architecture
from dream_jax.errors import UserError

Shapes = Mapping[str, tuple[int, ...]]

_BUFFER = re.compile(r"h\.\d+\.attn\.(bias|masked_bias)|position_ids|.*rotary_emb\.inv_freq")

_GPT_BLOCK = {
    "attn.c_attn": ("attention.query", "attention.key", "attention.value"),
    "attn.c_proj": ("attention.output",),
    "ln_1": ("attention_norm",),
    "mlp.c_fc": ("mlp.up",),
    "mlp.c_proj": ("mlp.down",),
    "ln_2": ("mlp_norm",),
}
_LLAMA_BLOCK = {
    "self_attn.q_proj": ("attention.query",),
    "self_attn.k_proj": ("attention.key",),
    "self_attn.v_proj": ("attention.value",),
    "self_attn.o_proj": ("attention.output",),
    "self_attn.q_norm": ("attention.query_norm",),
    "self_attn.k_norm": ("attention.key_norm",),
    "input_layernorm": ("attention_norm",),
    "mlp.gate_proj": ("mlp.gate",),
    "mlp.up_proj": ("mlp.up",),
    "mlp.down_proj": ("mlp.down",),
    "post_attention_layernorm": ("mlp_norm",),
}
_TABLES = {
    "gpt2": {"wte": "tokens", "wpe": "positions"},
    "openai-gpt": {"tokens_embed": "tokens", "positions_embed": "positions"},
}


class Source(NamedTuple):
    """One Hugging Face tensor holds these parameters, side by side on its last axis."""

    names: tuple[str, ...]
    transposed: bool = False


def hugging_face_names(arch: Architecture, shapes: Shapes) -> dict[str, Source]:
    """Maps tensor names, less any `transformer.` or `model.` prefix, to our parameters."""
    tables = _TABLES.get(arch.family, {"embed_tokens": "tokens"}) | {"lm_head": "untied_output"}
    sources = {f"{theirs}.weight": Source((ours,)) for theirs, ours in tables.items()}
    modules: dict[str, tuple[str, ...]] = {"ln_f" if arch.is_gpt else "norm": ("final_norm",)}
    for layer in range(arch.layers):
        for theirs, ours in (_GPT_BLOCK if arch.is_gpt else _LLAMA_BLOCK).items():
            prefix = f"h.{layer}" if arch.is_gpt else f"layers.{layer}"
            modules[f"{prefix}.{theirs}"] = tuple(f"blocks.{layer}.{each}" for each in ours)
    for theirs, ours in modules.items():
        weight = "scale" if ours[0].endswith("norm") else "kernel"
        # The GPTs store matrices as (in, out), as Flax does. The others store (out, in).
        transposed = weight == "kernel" and not arch.is_gpt
        sources[f"{theirs}.weight"] = Source(tuple(f"{o}.{weight}" for o in ours), transposed)
        sources[f"{theirs}.bias"] = Source(tuple(f"{o}.bias" for o in ours))
    return {name: source for name, source in sources.items() if source.names[0] in shapes}


def random_value(
    name: str, shape: tuple[int, ...], seed: int, deviation: float | None = None
) -> np.ndarray:
    """Depends on the name and the seed alone, so every host and mesh gets the same."""
    leaf = name.rpartition(".")[2]
    if leaf in ("bias", "lora_b"):
        return np.zeros(shape, np.float32)
    if leaf == "scale":
        return np.ones(shape, np.float32)
    rng = np.random.default_rng([seed, zlib.crc32(name.encode())])
    if deviation is None:
        deviation = (3 * shape[0]) ** -0.5 if leaf == "lora_a" else 0.02
    return rng.standard_normal(shape, np.float32) * np.float32(deviation)


def pretrained_values(
    tensors: Iterable[tuple[str, np.ndarray]],
    arch: Architecture,
    shapes: Shapes,
    seed: int,
    model_name: str,
) -> Iterator[tuple[str, np.ndarray]]:
    """Converts the tensors one at a time. A missing, unused or misshapen one is an error."""
    sources = hugging_face_names(arch, shapes)
    for full_name, tensor in tensors:
        name = full_name.removeprefix("transformer.").removeprefix("model.")
        if _BUFFER.fullmatch(name) or (arch.tied and name == "lm_head.weight"):
            continue
        if name not in sources:
            raise UserError(f"{model_name} has a tensor that nothing uses: {full_name}.")
        source = sources.pop(name)
        is_table = source.names[0] in ("tokens", "untied_output")
        *rows, columns = (arch.vocabulary, arch.width) if is_table else shapes[source.names[0]]
        tensor = tensor.T if source.transposed else tensor
        if tensor.shape != (*rows, columns * len(source.names)):
            raise UserError(f"{model_name}: the shape of {full_name} does not match config.json.")
        for ours, part in zip(source.names, np.split(tensor, len(source.names), -1), strict=True):
            yield ours, _with_added_rows(part, ours, shapes[ours][0], seed) if is_table else part
    if sources:
        raise UserError(f"{model_name} lacks {len(sources)} tensors, such as {min(sources)}.")


def _with_added_rows(table_VD: np.ndarray, name: str, rows: int, seed: int) -> np.ndarray:
    """New tokens start near the mean row.

    GPT-2's logits lie near -100, so a row near zero would take all of the probability.
    """
    if rows == len(table_VD):
        return table_VD
    noise = random_value(name, (rows - len(table_VD), table_VD.shape[1]), seed)
    return np.concatenate([table_VD, table_VD.mean(0, dtype=np.float32) + noise])


def hugging_face_tensors(
    values: Mapping[str, np.ndarray], arch: Architecture
) -> Iterator[tuple[str, np.ndarray]]:
    """The inverse of `pretrained_values`, with the prefixes of a causal language model."""
    shapes = {name: value.shape for name, value in values.items()}
    for name, source in hugging_face_names(arch, shapes).items():
        tensor = np.concatenate([values[each] for each in source.names], axis=-1)
        prefix = "" if name == "lm_head.weight" else "transformer." if arch.is_gpt else "model."
        yield prefix + name, np.ascontiguousarray(tensor.T if source.transposed else tensor)
