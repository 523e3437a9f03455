"""Finds a Hugging Face model, by name or folder, and reads its tensors one at a time."""

import contextlib
import dataclasses
import itertools
import json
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
from dream_jax.storage import adapters, files, model_folder

_INDEX, _WEIGHTS = "model.safetensors.index.json", "model.safetensors"
_ANY_WEIGHTS = (_WEIGHTS, _INDEX, "pytorch_model.bin", "pytorch_model.bin.index.json")
_TOKENIZER_SETTINGS = ("special_tokens_map.json", "tokenizer_config.json")
_SMALL = ["config.json", "generation_config.json", "tokenizer.json", "chat_template.jinja"]
_SMALL += [*_TOKENIZER_SETTINGS, "added_tokens.json", _INDEX, adapters.CONFIG]
_SMALL += [model_folder.RECORD, model_folder.HEAD]
_CONVERT = "Open it in {} and call save_pretrained(), which writes that file."
_ABOUT_THE_HEAD = ("id2label", "label2id", "classifier_pooling", "architectures")

# Models that also see or hear, with the type of their text model unless that names its own.
_WRAPPERS = {x: f"{x}_text" for x in ("gemma3", "gemma4", "gemma4_unified", "qwen3_5")}
_WRAPPERS |= {"qwen3_5_moe": "qwen3_5_moe_text", "mistral3": "mistral"}
_NOT_FOR_TEXT = re.compile(
    r"\b((vision|audio)_(tower|embedder)|embed_(vision|audio)|visual|multi_modal_projector|mtp)\."
)
_TEXT_MODEL = re.compile(r"^language_model\.|(?<=^model\.)language_model\.")

# The keys that decide what a tuned model reads, and how it scores.
_FORM = re.compile(
    r"hide_dialogue|rotate_options|model\.(prompt|list_options|answer_with|spell_speakers|shots"
    r"|shots_from|speaker_embedding|speaker_method|score|length_normalisation|head_scale"
    r"|share_dialogue|max_tokens|dialogue_tokens|truncation)"
)

TINY_VOCABULARY = 1024
_TINY_GPT = {"n_layer": 2, "n_embd": 64, "n_head": 4, "n_positions": 1024}
_TINY = {"num_hidden_layers": 2, "hidden_size": 64, "num_attention_heads": 4}
_TINY |= {"intermediate_size": 128, "vocab_size": TINY_VOCABULARY}
_TINY_LLAMA = {"num_key_value_heads": 2, "max_position_embeddings": 1024, "rope_theta": 10_000}
# Random weights and a tokenizer trained on the sample, so that nothing is downloaded.
BUILT_IN = {
    "tiny-gpt2": {"model_type": "gpt2", **_TINY_GPT, "vocab_size": TINY_VOCABULARY},
    "tiny-bert": {"model_type": "bert", **_TINY, "vocab_size": TINY_VOCABULARY + 2},
    "tiny-llama": {"model_type": "llama", **_TINY, **_TINY_LLAMA, "tie_word_embeddings": True},
}


@dataclasses.dataclass(frozen=True)
class ModelFiles:
    name: str
    folder: epath.Path
    revision: str  # The hub's commit, or empty for a folder.
    base: "ModelFiles | None" = None  # If it is an adapter, the model that it adapts.

    def config(self) -> dict[str, Any]:
        """The text model's. An adapter that has one of its own knows best what its head is."""
        if not self.base or self.base.folder == self.folder:
            return _text_config(self.whole_config())
        shape, own = self.base.config(), self._json("config.json")
        if "model_type" in own:  # A whole config leaves out what has its default.
            shape = {key: x for key, x in shape.items() if key not in _ABOUT_THE_HEAD}
        return shape | {key: own[key] for key in _ABOUT_THE_HEAD if key in own}

    def whole_config(self) -> dict[str, Any]:
        cure = "Name a Hugging Face model or adapter. `export` makes one of a checkpoint."
        return files.read_json((self.base or self)._needed("config.json", cure))

    def export(self) -> dict[str, Any]:
        """Its record, if `export` wrote it."""
        if record := self._json(model_folder.RECORD):
            files.check_format(record, model_folder.FORMAT_VERSION, self.name)
        return record

    def exported_head(self) -> dict[str, np.ndarray]:
        cure = f"Restore it, or delete {model_folder.RECORD} to use the network alone."
        return dict(_read([self._needed(model_folder.HEAD, cure)])) if self.export() else {}

    def head_outputs(self) -> int:
        """How many outputs an encoder's classifier has, or 0 if there is none."""
        for name, key, file in _opened([self._factors()] if self.base else []):
            if re.search(r"\bclassifier(\.out_proj)?\.weight$", name):
                return file.get_slice(key).get_shape()[0]
        kinds, labels = str((shape := self.config()).get("architectures")), shape.get("id2label")
        if re.search("[Bb]erta?ForSequenceClassification", kinds):
            return len(labels) if labels else 2
        return int("ForMultipleChoice" in kinds)

    def tokenizer(self) -> Tokenizer:
        cure = _CONVERT.format("transformers' AutoTokenizer") + " Or copy its base model's."
        path = self._with("tokenizer.json")._needed("tokenizer.json", cure)
        try:
            return Tokenizer.from_str(files.read_text(path))
        except Exception as error:  # tokenizers raises a bare Exception.
            raise UserError(f"Cannot read the tokenizer {path}: {error}") from None

    def tokenizer_settings(self) -> dict[str, Any]:
        """tokenizer_config.json, with what may lie beside it instead, and each token as text."""
        own = self._with("tokenizer.json")
        settings: dict[str, Any] = {}
        for name in _TOKENIZER_SETTINGS:
            settings |= own._json(name)
        if (path := own.folder / "chat_template.jinja").exists():
            settings["chat_template"] = files.read_text(path)
        settings.pop("added_tokens_decoder", None)  # It is large.
        return json.loads(json.dumps(settings), object_hook=lambda each: each.get("content", each))

    def listed_tokens(self) -> set[str]:
        """The added tokens that a text can give, as files other than tokenizer.json list them."""
        own = self._with("tokenizer.json")
        if listed := own._json("tokenizer_config.json").get("added_tokens_decoder"):
            return {token["content"] for token in listed.values() if not token.get("special")}
        return set(own._json("added_tokens.json"))

    def generation_settings(self) -> dict[str, Any]:
        return self._with("generation_config.json")._json("generation_config.json")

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
        return [*self.shards(), self._factors(), self.folder / adapters.CONFIG]

    def tensors(self) -> Iterator[tuple[str, np.ndarray]]:
        """In their stored types. One that an adapter changes is in float32."""
        if not self.base:
            return _read(self.shards())
        factors = dict(_read([self._factors()]))
        adapter = adapters.Adapter(self.name, self._json(adapters.CONFIG), factors)
        return adapter.applied(self.base.tensors(), self.config())

    def stored(self, names: Container[str]) -> list[np.ndarray]:
        """Those of these tensors that the weights hold, before any adapter."""
        return [file.get_tensor(key) for name, key, file in _opened(self.shards()) if name in names]

    def small_files(self) -> list[epath.Path]:
        """All else that is ever read, in a fixed order."""
        own = [path for name in _SMALL if (path := self.folder / name).exists()]
        return own + self.base.small_files() if self.base else own

    def _factors(self) -> epath.Path:
        return self._needed(adapters.WEIGHTS, _CONVERT.format("PEFT"))

    def _json(self, name: str) -> dict[str, Any]:
        return files.read_json(self.folder / name) if (self.folder / name).exists() else {}

    def _with(self, name: str) -> "ModelFiles":
        """An adapter may have a tokenizer of its own, or leave that to its base."""
        return self.base if self.base and not (self.folder / name).exists() else self

    def _needed(self, name: str, cure: str) -> epath.Path:
        if not (self.folder / name).exists():
            raise UserError(f"{self.name} has no {name}. {cure}")
        return self.folder / name


def _text_config(shape: dict[str, Any]) -> dict[str, Any]:
    if (kind := shape.get("model_type")) not in _WRAPPERS:
        return shape
    shared = ("dtype", "torch_dtype", "quantization_config")
    outer = {key: shape[key] for key in shared if key in shape}
    tied = shape.get("tie_word_embeddings", not kind.startswith("qwen"))
    if tied or not kind.startswith("qwen"):  # Qwen's text model is also opened on its own.
        outer["tie_word_embeddings"] = bool(tied)
    text = {"model_type": _WRAPPERS[kind]} | (shape.get("text_config") or {}) | outer
    family = text["model_type"].removesuffix("_text").title().replace("_U", "U")
    return text | {"architectures": [f"{family}ForCausalLM"]}


def _opened(paths: Sequence[epath.Path]) -> Iterator[tuple[str, str, Any]]:
    """For each tensor of the text model: its name there, its name in its file, and that file."""
    for path in paths:
        try:
            # Mapped into memory instead, the whole file would stay resident.
            with safe_open(path, framework="numpy", backend="pread") as file:
                for key in itertools.filterfalse(_NOT_FOR_TEXT.search, file.keys()):
                    yield _TEXT_MODEL.sub("", key), key, file
        except SafetensorError as error:
            raise UserError(f"{path} is damaged ({error}). Fetch it again.") from None


def _read(paths: Sequence[epath.Path]) -> Iterator[tuple[str, np.ndarray]]:
    return ((name, file.get_tensor(key)) for name, key, file in _opened(paths))


def find_model(name: str, revision: str = "", weights: bool = True) -> ModelFiles:
    """A local folder, a bucket's folder (copied to the cache) or a model on the hub.

    An adapter's own weights are small, and come even without `weights`.
    """
    model = _fetch(name, revision, _SMALL)
    if (model.folder / adapters.CONFIG).exists():
        model = dataclasses.replace(model, base=_base_of(model))
        _fetch(model.name, model.revision, [adapters.WEIGHTS], large=True)
        names = [name for name, _, _ in _opened([model._factors()])]
        adapters.check(model.name, model._json(adapters.CONFIG), names)
    if weights:
        base = model.base or model
        if (base.folder / _INDEX).exists():  # A whole file may lie beside it.
            _fetch(base.name, base.revision, [_WEIGHTS])
        _fetch(base.name, base.revision, _shard_names(base.folder) or [_WEIGHTS], large=True)
    return model


def tuned_form(name: str, revision: str = "") -> dict[str, Any]:
    """The config keys under which a model gives the scores that it was tuned to give."""
    with contextlib.suppress(UserError):  # Loading it will say what is wrong.
        if name in BUILT_IN:
            return {}
        if record := (model := find_model(name, revision, weights=False)).export():
            form = {key: x for key, x in record["config"].items() if _FORM.fullmatch(key)}
            # Marks are added above the frozen layers, so with them those count too.
            if form.get("model.speaker_embedding") or "field " in record.get("needs_plugins", ""):
                form["model.frozen_layers"] = record["config"]["model.frozen_layers"]
            return form
        if model.head_outputs() == 1:
            published = {"model.share_dialogue": False, "model.spell_speakers": False}
            return {**published, "model.truncation": "start"}
    return {}


def _base_of(adapter: ModelFiles) -> ModelFiles:
    """As in transformers, weights in the adapter's own folder win, except on the hub."""
    settings = files.read_json(adapter.folder / adapters.CONFIG)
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
    places = files.read_json(folder / _INDEX)["weight_map"]
    return sorted({file for name, file in places.items() if not _NOT_FOR_TEXT.search(name)})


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
