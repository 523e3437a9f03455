"""Parameters' first values, and their Hugging Face names in both directions."""

import re
import zlib
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from dream_jax.errors import UserError
from dream_jax.storage.adapters import refuse_a_classifier
from dream_jax.transformer.traits import Architecture

Shapes = Mapping[str, tuple[int, ...]]
Tensors = Iterable[tuple[str, np.ndarray]]

_BUFFER = re.compile(r"h\.\d+\.attn\.(bias|masked_bias)|position_ids|.*rotary_emb\.inv_freq")
_BACKBONES_OWN = re.compile(r"tokens|positions|segments|blocks\..*\.(kernel|bias|scale)")
TOKEN_TABLES = ("tokens", "untied_output", "layer_tokens")  # Added tokens give these more rows.

HEAD = "lm_head.weight"


class Source(NamedTuple):
    """One Hugging Face tensor holds these parameters, side by side on its last axis."""

    names: tuple[str, ...]
    transposed: bool = False


def hugging_face_names(arch: Architecture, shapes: Shapes) -> dict[str, Source]:
    """Maps tensor names, less the family's prefix, to our parameters."""
    names = arch.names
    sources = {f"{theirs}.weight": Source((ours,)) for theirs, ours in names.tables.items()}
    sources[HEAD] = Source(("untied_output",))
    modules = {names.final_norm: ["final_norm"], names.embedding_norm: ["embedding_norm"]}
    modules |= {theirs: [ours] for theirs, ours in names.modules.items()}
    for layer in range(arch.layers):
        for theirs, leaf in names.tensors.items():
            sources[f"{names.blocks}.{layer}.{theirs}"] = Source((f"blocks.{layer}.{leaf}",))
        for theirs, parts in names.block.items():
            modules[f"{names.blocks}.{layer}.{theirs}"] = [
                f"blocks.{layer}.{part}" for part in parts.split()
            ]
    for theirs, ours in modules.items():
        weight = "scale" if ours[0].endswith("norm") else "kernel"
        transposed = weight == "kernel" and names.transposed
        sources[f"{theirs}.weight"] = Source(tuple(f"{o}.{weight}" for o in ours), transposed)
        sources[f"{theirs}.bias"] = Source(tuple(f"{o}.bias" for o in ours))
    named = {ours for source in sources.values() for ours in source.names}
    # Such a parameter would start at random, and be missing from an export.
    if unnamed := sorted(filter(_BACKBONES_OWN.fullmatch, shapes.keys() - named)):
        raise UserError(f"This family's TensorNames give no name to the parameter {unnamed[0]}.")
    return {name: source for name, source in sources.items() if source.names[0] in shapes}


def random_value(
    name: str, shape: tuple[int, ...], seed: int, deviation: float | None = None
) -> np.ndarray:
    """Depends on the name and the seed alone, so every host and mesh gets the same."""
    leaf = name.rpartition(".")[2]
    if leaf in ("bias", "lora_b"):
        return np.zeros(shape, np.float32)
    if leaf in ("scale", "gain"):
        return np.ones(shape, np.float32)
    rng = np.random.default_rng([seed, zlib.crc32(name.encode())])
    if deviation is None:
        deviation = (3 * shape[0]) ** -0.5 if leaf == "lora_a" else 0.02
    return rng.standard_normal(shape, np.float32) * np.float32(deviation)


def pretrained_values(
    tensors: Tensors, arch: Architecture, shapes: Shapes, seed: int, model_name: str
) -> Iterator[tuple[str, np.ndarray]]:
    """Converts the tensors one at a time. A missing, unused or misshapen one is an error."""
    sources, added = hugging_face_names(arch, shapes), shapes["tokens"][0] - arch.vocabulary
    for full_name, tensor in _with_one_table(tensors, arch) if arch.tied else tensors:
        name = full_name.removeprefix(arch.names.prefix)
        if name not in sources and (
            _BUFFER.fullmatch(name) or re.fullmatch(arch.names.unused, name)
        ):
            continue
        if name not in sources:
            refuse_a_classifier(model_name, [full_name])
            raise UserError(f"{model_name} has a tensor that nothing uses: {full_name}.")
        parts, transposed = sources.pop(name)
        *rows, columns = shapes[parts[0]]
        tensor = tensor.T if transposed else tensor
        if added and parts[0] in TOKEN_TABLES and len(tensor) + added == rows[0]:
            tensor = _with_added_rows(tensor, parts[0], added, seed)
        if tensor.shape != (*rows, columns * len(parts)):
            raise UserError(f"{model_name}: the shape of {full_name} does not match config.json.")
        yield from zip(parts, np.split(tensor, len(parts), -1), strict=True)
    if sources:
        raise UserError(f"{model_name} lacks {len(sources)} tensors, such as {min(sources)}.")


def table_name(arch: Architecture) -> str:
    return next(f"{name}.weight" for name, ours in arch.names.tables.items() if ours == "tokens")


def _with_one_table(tensors: Tensors, arch: Architecture) -> Iterator[tuple[str, np.ndarray]]:
    """A tied model's file may hold its table under either name, or under both."""
    table, head, found = table_name(arch), None, False
    for name, tensor in tensors:
        if name.removeprefix(arch.names.prefix) == table:
            head, found = None, True
        if name != HEAD:
            yield name, tensor
        elif not found:
            head = tensor
    if head is not None:
        yield table, head


def _with_added_rows(table_VD: np.ndarray, name: str, added: int, seed: int) -> np.ndarray:
    """New tokens start near the mean row.

    GPT-2's logits lie near -100, so a row near zero would take all of the probability.
    """
    noise = random_value(name, (added, table_VD.shape[1]), seed)
    return np.concatenate([table_VD, table_VD.mean(0, dtype=np.float32) + noise])


def hugging_face_tensors(values: Mapping[str, np.ndarray], arch: Architecture) -> Tensors:
    return streamed_tensors(values.items(), arch, {name: x.shape for name, x in values.items()})


def streamed_tensors(values: Tensors, arch: Architecture, shapes: Shapes) -> Tensors:
    """The inverse of `pretrained_values`, with the prefixes of a causal language model."""
    sources = hugging_face_names(arch, shapes)
    homes = {ours: name for name, source in sources.items() for ours in source.names}
    waiting = {}  # For the other parts of their tensor.
    for ours, value in values:
        if ours not in homes:
            continue
        waiting[ours], name = value, homes[ours]
        parts, transposed = sources[name]
        if all(each in waiting for each in parts):
            found = [waiting.pop(each) for each in parts]
            tensor = np.concatenate(found, axis=-1) if len(found) > 1 else found[0]
            prefix = "" if name == HEAD else arch.names.prefix
            yield prefix + name, np.ascontiguousarray(tensor.T if transposed else tensor)
