"""Finds a Hugging Face model, by name or folder, and reads its tensors one at a time."""

import contextlib
import dataclasses
import os
import re
from collections.abc import Container, Iterator, Sequence
from typing import Any

import ml_dtypes  # noqa: F401  Teaches NumPy bfloat16.
import numpy as np
from etils import epath
from safetensors import SafetensorError, safe_open
from tokenizers import Tokenizer

from dream_jax.errors import UserError
from dream_jax.storage import adapters, files

_INDEX, _WEIGHTS = "model.safetensors.index.json", "model.safetensors"
_ANY_WEIGHTS = (_WEIGHTS, _INDEX, "pytorch_model.bin", "pytorch_model.bin.index.json")
_TOKENIZER_SETTINGS = ("special_tokens_map.json", "tokenizer_config.json")
_SMALL = ["config.json", "generation_config.json", "tokenizer.json", "chat_template.jinja"]
_SMALL += [*_TOKENIZER_SETTINGS, _INDEX, adapters.CONFIG]
_CONVERT = "Open it in {} and call save_pretrained(), which writes that file."


@dataclasses.dataclass(frozen=True)
class ModelFiles:
    name: str
    folder: epath.Path
    revision: str  # The hub's commit, or empty for a folder.
    base: "ModelFiles | None" = None  # If it is an adapter, the model that it adapts.

    def config(self) -> dict[str, Any]:
        if self.base:
            return self.base.config()
        cure = "Name a Hugging Face model or adapter. `export` makes one of a checkpoint."
        return files.read_json(self._needed("config.json", cure))

    def tokenizer(self) -> Tokenizer:
        cure = _CONVERT.format("transformers' AutoTokenizer") + " Or copy its base model's."
        path = self._with("tokenizer.json")._needed("tokenizer.json", cure)
        try:
            return Tokenizer.from_str(files.read_text(path))
        except Exception as error:  # tokenizers raises a bare Exception.
            raise UserError(f"Cannot read the tokenizer {path}: {error}") from None

    def tokenizer_settings(self) -> dict[str, Any]:
        """tokenizer_config.json, with what transformers may save beside it instead."""
        folder = self._with("tokenizer.json").folder
        settings: dict[str, Any] = {}
        for name in _TOKENIZER_SETTINGS:
            settings |= files.read_json(folder / name) if (folder / name).exists() else {}
        if (path := folder / "chat_template.jinja").exists():
            settings["chat_template"] = files.read_text(path)
        settings.pop("added_tokens_decoder", None)  # Large, and tokenizer.json has the same.
        return settings

    def generation_settings(self) -> dict[str, Any]:
        path = self._with("generation_config.json").folder / "generation_config.json"
        return files.read_json(path) if path.exists() else {}

    def shards(self) -> list[epath.Path]:
        """The files of the weights before any adapter. As in transformers, one whole file wins
        over an index, which saving a model leaves behind."""
        if self.base:
            return self.base.shards()
        if names := _shard_names(self.folder):
            return [self._needed(name, f"{_INDEX} lists it, so fetch it.") for name in names]
        cure = "Weights in another format, such as .bin, are not read. "
        return [self._needed(_WEIGHTS, cure + _CONVERT.format("transformers"))]

    def weight_files(self) -> list[epath.Path]:
        """All that the tensors depend on."""
        if not self.base:
            return self.shards()
        adapter = self._needed(adapters.WEIGHTS, _CONVERT.format("PEFT"))
        return [*self.shards(), adapter, self.folder / adapters.CONFIG]

    def tensors(self) -> Iterator[tuple[str, np.ndarray]]:
        """In their stored types. One that an adapter changes is in float32."""
        if not self.base:
            return _read(self.shards())
        *_, factors, settings = self.weight_files()
        adapter = adapters.Adapter(self.name, files.read_json(settings), dict(_read([factors])))
        return adapter.applied(self.base.tensors(), self.config())

    def stored(self, names: Container[str]) -> list[np.ndarray]:
        """Those of these tensors that the weights hold, before any adapter."""
        return [file.get_tensor(name) for name, file in _opened(self.shards()) if name in names]

    def small_files(self) -> list[epath.Path]:
        """All else that is ever read, in a fixed order."""
        own = [path for name in _SMALL if (path := self.folder / name).exists()]
        return own + self.base.small_files() if self.base else own

    def _with(self, name: str) -> "ModelFiles":
        """An adapter may have a tokenizer of its own, or leave that to its base."""
        return self.base if self.base and not (self.folder / name).exists() else self

    def _needed(self, name: str, cure: str) -> epath.Path:
        if not (self.folder / name).exists():
            raise UserError(f"{self.name} has no {name}. {cure}")
        return self.folder / name


def _opened(paths: Sequence[epath.Path]) -> Iterator[tuple[str, Any]]:
    """Each tensor's name, with its open file."""
    for path in paths:
        try:
            # Mapped into memory instead, the whole file would stay resident.
            with safe_open(path, framework="numpy", backend="pread") as file:
                yield from ((name, file) for name in file.keys())  # noqa: SIM118  It is no dict.
        except SafetensorError as error:
            raise UserError(f"{path} is damaged ({error}). Fetch it again.") from None


def _read(paths: Sequence[epath.Path]) -> Iterator[tuple[str, np.ndarray]]:
    return ((name, file.get_tensor(name)) for name, file in _opened(paths))


def find_model(name: str, revision: str = "", weights: bool = True) -> ModelFiles:
    """A local folder, a bucket's folder (copied to the cache) or a model on the hub."""
    model = _fetch(name, revision, _SMALL)
    if (model.folder / adapters.CONFIG).exists():
        model = dataclasses.replace(model, base=_base_of(model))
    if weights:
        if model.base:
            _fetch(model.name, model.revision, [adapters.WEIGHTS], large=True)
        base = model.base or model
        if (base.folder / _INDEX).exists():  # A whole file may lie beside it.
            _fetch(base.name, base.revision, [_WEIGHTS])
        _fetch(base.name, base.revision, _shard_names(base.folder) or [_WEIGHTS], large=True)
    return model


def _base_of(adapter: ModelFiles) -> ModelFiles:
    """As in transformers, weights in the adapter's own folder win, except on the hub."""
    settings = files.read_json(adapter.folder / adapters.CONFIG)
    adapters.check_settings(adapter.name, settings)
    source = files.as_path(adapter.name)
    if not adapter.revision and any((source / name).exists() for name in _ANY_WEIGHTS):
        return adapter
    try:
        if not (name := settings.get("base_model_name_or_path")):
            raise UserError("It names none.")
        base = _fetch(name, settings.get("revision") or "", _SMALL)
        if (base.folder / adapters.CONFIG).exists():
            raise UserError(f"{name} holds an adapter too.")
    except UserError as error:
        raise UserError(
            f"{adapter.name} is an adapter, and needs its base model. {error} Set "
            f"base_model_name_or_path in its {adapters.CONFIG}."
        ) from error
    return base


def _shard_names(folder: epath.Path) -> list[str]:
    if (folder / _WEIGHTS).exists() or not (folder / _INDEX).exists():
        return []
    return sorted(set(files.read_json(folder / _INDEX)["weight_map"].values()))


def _fetch(name: str, revision: str, wanted: Sequence[str], large: bool = False) -> ModelFiles:
    """Brings to a local folder those of the wanted files that the model has."""
    if files.is_remote(name):
        return ModelFiles(name, _copy_from_bucket(name, wanted), "")
    if files.as_path(name).is_dir():
        return ModelFiles(str(files.as_path(name)), files.as_path(name), "")
    if not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", name):
        raise UserError(f"The model '{name}' is neither a folder nor a Hugging Face name.")
    from huggingface_hub import errors, hf_hub_download, snapshot_download, utils  # Slow to import.

    try:
        for file in wanted if large else ():  # Alone, a file has a bar only while it downloads.
            with contextlib.suppress(errors.RemoteEntryNotFoundError):
                hf_hub_download(name, file, revision=revision)
        with utils.disable_progress_bars():
            # With the small files among them, it never warns that no file matched.
            patterns = [*_SMALL, *wanted]
            folder = snapshot_download(name, revision=revision or None, allow_patterns=patterns)
    except Exception as error:  # The hub's errors and its HTTP client's share no other base.
        at = f" at the revision '{revision}'" if revision else ""
        raise UserError(
            f"Cannot download '{name}'{at} from Hugging Face. {' '.join(str(error).split())} "
            "A folder that holds the model's files serves too."
        ) from error
    return ModelFiles(name, epath.Path(folder), os.path.basename(folder))


def _copy_from_bucket(name: str, wanted: Sequence[str]) -> epath.Path:
    """safetensors reads only a local file."""
    folder = files.cache_folder("models") / name.replace("://", "/")
    present = {path.name: path for path in files.children(files.as_path(name))}
    for each in wanted:
        copy = folder / os.path.basename(each)  # An index may hold any path.
        if each not in present:
            copy.unlink(missing_ok=True)  # Else it would outlive the bucket's own.
        elif not copy.exists() or os.path.getmtime(copy) < present[each].stat().mtime:
            with files.replacing(copy) as scratch:
                present[each].copy(scratch)
    return folder
