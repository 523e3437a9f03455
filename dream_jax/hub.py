"""Finds a Hugging Face model, by name or folder, and reads its tensors one at a time."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401  Teaches NumPy bfloat16.
import numpy as np
from etils import epath
from safetensors import SafetensorError, safe_open
from tokenizers import Tokenizer
from tqdm import tqdm

from dream_jax import files
from dream_jax.errors import UserError

_INDEX, _WEIGHTS = "model.safetensors.index.json", "model.safetensors"


class _Progress(tqdm):
    """Shows only once a download has taken a while, and so not for files in the cache."""

    def __init__(self, *args: Any, name: str = "", **options: Any):
        super().__init__(*args, **options | {"delay": 2, "leave": False})


@dataclass(frozen=True)
class ModelFiles:
    name: str
    folder: epath.Path
    revision: str  # The hub's commit, or empty for a folder.

    def config(self) -> dict[str, Any]:
        return files.read_json(self.folder / "config.json")

    def tokenizer(self) -> Tokenizer:
        path = self.folder / "tokenizer.json"
        try:
            return Tokenizer.from_str(path.read_text())
        except Exception as error:  # tokenizers raises a bare Exception.
            raise UserError(f"Cannot read the tokenizer {path}: {error}") from None

    def weight_files(self) -> list[epath.Path]:
        names = [_WEIGHTS]
        if (self.folder / _INDEX).exists():
            names = sorted(set(files.read_json(self.folder / _INDEX)["weight_map"].values()))
        for name in names:
            if not (self.folder / name).exists():
                raise UserError(f"{self.name} has no {name}. Only safetensors weights are read.")
        return [self.folder / name for name in names]

    def tensors(self) -> Iterator[tuple[str, np.ndarray]]:
        for path in self.weight_files():
            try:
                with safe_open(path, framework="numpy") as file:
                    for name in file.keys():  # noqa: SIM118  It is no dict.
                        yield name, file.get_tensor(name)
            except SafetensorError as error:
                raise UserError(f"{path} is damaged ({error}). Fetch it again.") from None


def find_model(name: str, revision: str = "", weights: bool = True) -> ModelFiles:
    """A local folder, a bucket's folder (copied to the cache) or a model on the hub."""
    patterns = ["config.json", "tokenizer.json"] + [_INDEX, "model*.safetensors"] * weights
    if files.is_remote(name):
        return ModelFiles(name, _copy_from_bucket(name, patterns), "")
    if files.as_path(name).is_dir():
        return ModelFiles(str(files.as_path(name)), files.as_path(name), "")
    if not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", name):
        raise UserError(f"The model '{name}' is neither a folder nor a Hugging Face name.")

    import huggingface_hub  # Slow to import.

    try:
        folder = huggingface_hub.snapshot_download(
            name, revision=revision or None, allow_patterns=patterns, tqdm_class=_Progress
        )
    except Exception as error:  # The hub's errors and its HTTP client's share no other base.
        raise UserError(
            f"Cannot download '{name}' from Hugging Face ({type(error).__name__}). Check the name "
            "and the network, log in if the model is gated, or name a folder that holds its files."
        ) from error
    return ModelFiles(name, epath.Path(folder), Path(folder).name)


def _copy_from_bucket(name: str, patterns: list[str]) -> epath.Path:
    """safetensors maps its file into memory, which takes a local one."""
    source = epath.Path(name)
    folder = files.cache_folder("models") / name.replace("://", "/")
    for path in (path for pattern in patterns for path in source.glob(pattern)):
        copy = folder / path.name
        if not copy.exists() or copy.stat().mtime < path.stat().mtime:
            with files.replacing(copy) as scratch:
                path.copy(scratch)
    return folder
