"""Writes a Hugging Face model folder, which may take the place of one that we wrote before."""

import contextlib
import os
import re
import tempfile
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from etils import epath
from safetensors import SafetensorError
from safetensors.numpy import save_file

from dream_jax.errors import UserError
from dream_jax.storage import files, outputs

RECORD = "dream_jax.json"

_README = "README.md"
_SCRATCH = ".dream_jax-unfinished-"
# What we write, or transformers would read in its place.
_MODEL_FILE = re.compile(
    r"(adapter_|generation_|tokenizer_)?config\.json|(tokenizer|special_tokens_map)\.json"
    r"|chat_template\.jinja|(head|model|adapter_model).*\.safetensors.*|(score|speakers)\.py"
)
_MARKS_A_MODEL = ("config.json", "adapter_config.json")  # The first to go, and the last to come.


@contextlib.contextmanager
def replacing(folder: epath.Path, record: dict[str, Any]) -> Iterator[epath.Path]:
    """Yields a scratch folder, whose files take the earlier model's place once all are whole."""
    earlier = _earlier_files(folder)
    outputs.claim_folder(folder)
    with files.writing(folder):
        for left_by_a_crash in folder.glob(f"{_SCRATCH}*"):
            left_by_a_crash.rmtree()
        with tempfile.TemporaryDirectory(prefix=_SCRATCH, dir=folder) as name:
            yield (scratch := epath.Path(name))
            if (folder / _README).exists() and folder / _README not in earlier:
                (scratch / _README).unlink(missing_ok=True)  # The user's own stays.
            hashes = {path.name: files.sha256(path) for path in sorted(scratch.iterdir())}
            files.write_json(scratch / RECORD, record | {"files": hashes})
            for path in sorted(earlier, key=lambda path: path.name not in _MARKS_A_MODEL):
                path.unlink()
            for each in [RECORD, *sorted(hashes, key=lambda each: each in _MARKS_A_MODEL)]:
                (scratch / each).replace(folder / each)


def _earlier_files(folder: epath.Path) -> list[epath.Path]:
    """Known by their hashes, since people go on training a model and save it over its files."""
    present = [path for path in files.children(folder) if not path.name.startswith(_SCRATCH)]
    hashes: dict[str, str] = {}
    if (folder / RECORD).is_file():
        outputs.check_ours(folder / RECORD, "export")
        hashes = files.read_json(folder / RECORD).get("files", {})
    if present and not hashes:
        raise UserError(f"{folder} holds other files. Name a new or empty folder.")
    earlier = []
    for path in present:
        if path.is_file() and path.name in hashes and hashes[path.name] == files.sha256(path):
            earlier.append(path)
        elif _MODEL_FILE.fullmatch(path.name):
            raise UserError(
                f"{path} is not as export wrote it, so it will not be replaced. Move it, or name "
                "another folder."
            )
    return earlier


def write_tensors(path: epath.Path, tensors: dict[str, np.ndarray]) -> None:
    path.touch()
    mode = os.stat(path).st_mode  # safetensors would let only the owner read it.
    try:
        save_file(tensors, path, metadata={"format": "pt"})
    except SafetensorError as error:  # It reports a full disk as an error of its own.
        raise OSError(str(error)) from error
    os.chmod(path, mode)


def write_shards(folder: epath.Path, tensors: Iterable[tuple[str, np.ndarray]], limit: int) -> None:
    """Holds one file's tensors at a time: at most `limit` bytes, or one larger tensor."""
    shards: list[list[str]] = []
    held: dict[str, np.ndarray] = {}
    total = 0

    def flush() -> None:
        write_tensors(folder / str(len(shards)), held)
        shards.append(list(held))
        held.clear()

    for name, tensor in tensors:
        if held and tensor.nbytes + sum(each.nbytes for each in held.values()) > limit:
            flush()
        held[name], total = tensor, total + tensor.nbytes
    flush()

    if len(shards) == 1:
        (folder / "0").replace(folder / "model.safetensors")
        return
    weight_map: dict[str, str] = {}
    for n, names in enumerate(shards):
        file = f"model-{n + 1:05}-of-{len(shards):05}.safetensors"
        (folder / str(n)).replace(folder / file)
        weight_map |= dict.fromkeys(names, file)
    index = {"metadata": {"total_size": total}, "weight_map": weight_map}
    files.write_json(folder / "model.safetensors.index.json", index)
