"""Writes a Hugging Face model folder, which may take the place of one that we wrote before."""

import contextlib
import json
import os
import re
import tempfile
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from etils import epath
from safetensors import SafetensorError
from safetensors.numpy import save_file

from dream_jax.errors import UserError
from dream_jax.storage import files, outputs

FORMAT_VERSION = 4
RECORD, HEAD = "dream_jax.json", "head.safetensors"

_KIND, _SCRATCH = "export", ".dream_jax-unfinished-"
# What we write, or transformers would read in its place.
_MODEL_FILE = re.compile(
    r"(adapter_|generation_|tokenizer_)?config\.json|(tokenizer|special_tokens_map|dream_jax)\.json"
    r"|chat_template\.jinja|(head|model|adapter_model).*\.safetensors.*|score\.py"
)


class Staged(NamedTuple):
    scratch: epath.Path
    contents: dict[str, outputs.Content]  # By the name that each file will have.

    def add_json(self, name: str, value: Any) -> None:
        self.contents[name] = json.dumps(value, indent=2, ensure_ascii=False) + "\n"

    def add_tensors(self, name: str, tensors: dict[str, np.ndarray]) -> None:
        self.contents[name] = path = self.scratch / name
        try:
            save_file(tensors, path, metadata={"format": "pt"})
        except SafetensorError as error:  # It reports a full disk as an error of its own.
            raise OSError(str(error)) from error
        (usual := self.scratch / "usual").touch()
        os.chmod(path, os.stat(usual).st_mode)  # safetensors would let only the owner read it.

    def add_shards(self, tensors: Iterable[tuple[str, np.ndarray]], limit: int) -> None:
        """Holds one file's tensors at a time: at most `limit` bytes, or one larger tensor."""
        held: dict[str, np.ndarray] = {}
        shard_of, count, total = {}, 1, 0
        for name, tensor in tensors:
            if held and tensor.nbytes + sum(each.nbytes for each in held.values()) > limit:
                self.add_tensors(str(count), held)
                held.clear()
                count += 1
            held[name], shard_of[name] = tensor, count
            total += tensor.nbytes
        self.add_tensors(str(count) if count > 1 else "model.safetensors", held)
        if count > 1:
            names = {n: f"model-{n:05}-of-{count:05}.safetensors" for n in range(1, count + 1)}
            self.contents.update({name: self.contents.pop(str(n)) for n, name in names.items()})
            weight_map = {name: names[n] for name, n in shard_of.items()}
            index = {"metadata": {"total_size": total}, "weight_map": weight_map}
            self.add_json("model.safetensors.index.json", index)


@contextlib.contextmanager
def replacing(folder: epath.Path) -> Iterator[Staged]:
    """The staged files take the earlier model's place once all are whole."""
    present = [path.name for path in files.children(folder) if not path.name.startswith(".")]
    if present and not any(outputs.is_ours(folder, _KIND, name) for name in present):
        raise UserError(f"{folder} holds other files. Name a new or empty folder.")
    earlier = list(filter(_MODEL_FILE.fullmatch, present))
    outputs.reserve(folder, _KIND, earlier)
    with files.writing(folder):
        for path in folder.iterdir():
            if path.name.startswith(_SCRATCH):  # Left by a crash.
                path.rmtree()
        with tempfile.TemporaryDirectory(prefix=_SCRATCH, dir=folder) as scratch:
            yield Staged(epath.Path(scratch), contents := dict.fromkeys(earlier))
            if "README.md" in present and not outputs.is_ours(folder, _KIND, "README.md"):
                del contents["README.md"]  # The user's own stays.
            # What marks a folder as a model is the first to go, and the last to come.
            names = sorted(contents, key=lambda x: x in ("config.json", "adapter_config.json"))
            outputs.write(folder, _KIND, {name: contents[name] for name in names})
