"""Finds a Hugging Face model, by name or folder, and reads its tensors one at a time."""

import contextlib
import functools
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import ml_dtypes  # noqa: F401  Teaches NumPy bfloat16.
import numpy as np
from etils import epath
from safetensors import SafetensorError, safe_open
from tokenizers import Tokenizer

from dream_jax.errors import UserError
from dream_jax.storage import files

_INDEX, _WEIGHTS = "model.safetensors.index.json", "model.safetensors"
_OPTIONAL = ["tokenizer_config.json", "chat_template.jinja", "special_tokens_map.json"]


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

    def optional(self, name: str) -> epath.Path | None:
        """A small file that a model may lack, such as its chat template."""
        if self.revision and not (self.folder / name).exists():
            _download_optional(self, name)
        return self.folder / name if (self.folder / name).exists() else None

    def weight_files(self) -> list[epath.Path]:
        index = self.folder / _INDEX
        names = _shard_names(index) if index.exists() else [_WEIGHTS]
        for name in names:
            if not (self.folder / name).exists():
                raise UserError(f"{self.name} has no {name}. Only safetensors weights are read.")
        return [self.folder / name for name in names]

    def tensors(self) -> Iterator[tuple[str, np.ndarray]]:
        for path in self.weight_files():
            try:
                # Mapped into memory instead, the whole file would stay resident.
                with safe_open(path, framework="numpy", backend="pread") as file:
                    for name in file.keys():  # noqa: SIM118  It is no dict.
                        yield name, file.get_tensor(name)
            except SafetensorError as error:
                raise UserError(f"{path} is damaged ({error}). Fetch it again.") from None


def find_model(name: str, revision: str = "", weights: bool = True) -> ModelFiles:
    """A local folder, a bucket's folder (copied to the cache) or a model on the hub."""
    if files.is_remote(name):
        patterns = ["config.json", "tokenizer.json", *_OPTIONAL]
        patterns += [_INDEX, "*.safetensors"] if weights else []
        return ModelFiles(name, _copy_from_bucket(name, patterns), "")
    if files.as_path(name).is_dir():
        return ModelFiles(str(files.as_path(name)), files.as_path(name), "")
    if not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", name):
        raise UserError(f"The model '{name}' is neither a folder nor a Hugging Face name.")

    with _asking_the_hub(name):
        return _download(name, revision, weights)


@contextlib.contextmanager
def _asking_the_hub(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The hub's errors and its HTTP client's share no other base.
        raise UserError(
            f"Cannot download '{name}' from Hugging Face ({type(error).__name__}). Check the name "
            "and the network, log in if the model is gated, or name a folder that holds its files."
        ) from error


def _download(name: str, revision: str, weights: bool) -> ModelFiles:
    """Once the commit is known, a file in the cache needs no network."""
    from huggingface_hub import errors, hf_hub_download  # Slow to import.

    folder = epath.Path(hf_hub_download(name, "config.json", revision=revision or None)).parent
    fetch = functools.partial(hf_hub_download, name, revision=folder.name)
    fetch("tokenizer.json")
    if weights and not (folder / _INDEX).exists():
        try:
            fetch(_WEIGHTS)
        except errors.EntryNotFoundError:
            fetch(_INDEX)
    if weights and (folder / _INDEX).exists():
        for shard in _shard_names(folder / _INDEX):
            fetch(shard)
    return ModelFiles(name, folder, folder.name)


def _download_optional(model: ModelFiles, name: str) -> None:
    """The cache also remembers which files a commit lacks."""
    from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

    if try_to_load_from_cache(model.name, name, revision=model.revision) is not None:
        return
    with _asking_the_hub(model.name):
        try:
            hf_hub_download(model.name, name, revision=model.revision)
        except errors.EntryNotFoundError as error:
            # A mirror's bare 404 comes wrapped, as if the network had failed.
            responses = (getattr(each, "response", None) for each in (error, error.__cause__))
            if not any(getattr(each, "status_code", None) == 404 for each in responses):
                raise


def _shard_names(index: epath.Path) -> list[str]:
    return sorted(set(files.read_json(index)["weight_map"].values()))


def _copy_from_bucket(name: str, patterns: list[str]) -> epath.Path:
    """safetensors reads only a local file."""
    source = files.as_path(name)
    folder = files.cache_folder("models") / name.replace("://", "/")
    for path in (path for pattern in patterns for path in source.glob(pattern)):
        copy = folder / path.name
        if not copy.exists() or os.path.getmtime(copy) < path.stat().mtime:
            with files.replacing(copy) as scratch:
                path.copy(scratch)
    return folder
