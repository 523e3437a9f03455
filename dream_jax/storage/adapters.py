"""PEFT's LoRA adapters: adding one to its base's tensors, exactly or not at all."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from dream_jax.errors import UserError

CONFIG, WEIGHTS, PREFIX = "adapter_config.json", "adapter_model.safetensors", "base_model.model."

# Any other key that is set makes something else than a low-rank update of a matrix.
_UNDERSTOOD = re.compile(
    r"r|lora_alpha|lora_dropout|use_rslora|(rank|alpha|layers)_pattern|(target|exclude)_modules"
    r"|layers_to_transform|fan_in_fan_out|base_model_name_or_path|revision|task_type|auto_mapping"
    r"|inference_mode|peft_version|megatron_core|qalora_group_size|eva_config|ensure_weight_tying"
    r"|modules_to_save"  # Which are judged by their tensors.
)
_ALLOWED: dict[str, tuple] = {
    "peft_type": ("LORA",),
    "bias": ("none",),
    # The others, such as PiSSA, change the base's own weights.
    "init_lora_weights": (True, "gaussian", "eva", "orthogonal"),
}
# A name from its block on, or from its part of an encoder's head. A checkpoint may or may not have
# the prefix that its adapter has, such as `transformer.`.
_PLACE = re.compile(
    r"[^.]+\.\d+\..*|per_layer_model_projection.*|\b(?P<head>pooler|classifier|head)\..*"
)
_STORES_INPUTS_FIRST = ("gpt2", "openai-gpt")


def check(name: str, settings: Mapping[str, Any], tensor_names: Iterable[str]) -> None:
    refuse_a_classifier(name, tensor_names)  # First, since merging would not cure it.
    for key in sorted(settings, key=lambda key: key != "peft_type"):
        value = settings[key]
        if value and not _UNDERSTOOD.fullmatch(key) and value not in _ALLOWED.get(key, ()):
            raise _refusal(name, f"{key}={value!r}")


def refuse_a_classifier(name: str, tensor_names: Iterable[str]) -> None:
    if found := [each for each in tensor_names if re.search(r"\bscore\.", each)]:
        raise UserError(
            f"{name} is a decoder with a classification head, whose prompt is unknown, so its "
            f"scores cannot be given. To use it as a language model, delete {', '.join(found)} "
            "from its safetensors file."
        )


def _refusal(name: str, cause: str) -> UserError:
    return UserError(
        f"The adapter in {name} has {cause}, which cannot be applied exactly. Merge it with PEFT's "
        "merge_and_unload(), and save the result in a folder of its own."
    )


class Adapter(NamedTuple):
    name: str
    settings: Mapping[str, Any]
    factors: Mapping[str, np.ndarray]

    def applied(
        self, tensors: Iterable[tuple[str, np.ndarray]], config: Mapping[str, Any]
    ) -> Iterator[tuple[str, np.ndarray]]:
        """`config` is the base's. A changed matrix is float32, which keeps a small update."""
        waiting, whole = self._modules(), self._head()
        misfit = f"The adapter in {self.name} was made for another base model"
        for name, tensor in tensors:
            if (place := _PLACE.search(name)) and place["head"] in whole.values():
                continue
            if place and place[0] in waiting:
                update = self._update(waiting.pop(place[0]))
                update = update.T if config["model_type"] in _STORES_INPUTS_FIRST else update
                if update.shape != tensor.shape:
                    raise UserError(f"{misfit}: the shape of {name} differs.")
                tensor = tensor.astype(np.float32) + update
            yield name, tensor
        if waiting:
            raise UserError(f"{misfit}: this one has no {min(waiting)}.")
        yield from ((name.removeprefix(PREFIX), self.factors[name]) for name in whole)

    def _head(self) -> dict[str, str]:
        """The tensors that replace a part of an encoder's head, and each one's part."""
        places = {name: _PLACE.search(name) for name in self.factors if ".lora_" not in name}
        return {name: place["head"] for name, place in places.items() if place and place["head"]}

    def _modules(self) -> dict[str, str]:
        """PEFT's name for each module that it adapts, by the end of its matrix's name."""
        modules = {}
        for name in sorted(self.factors.keys() - self._head()):
            module = re.sub(r"\.lora_[AB]\.weight$", "", name)
            is_whole = all(f"{module}.lora_{x}.weight" in self.factors for x in "AB")
            if not is_whole or not (place := _PLACE.search(module)):
                raise _refusal(self.name, f"the tensor {name}")
            modules[f"{place[0]}.weight"] = module
        return modules

    def _update(self, module: str) -> np.ndarray:
        a_RI, b_OR = (self.factors[f"{module}.lora_{x}.weight"].astype(np.float32) for x in "AB")
        alphas = (
            alpha
            for pattern, alpha in (self.settings.get("alpha_pattern") or {}).items()
            if re.fullmatch(rf"(.*\.)?({pattern})", module.removeprefix(PREFIX))
        )
        divisor = len(a_RI) ** (0.5 if self.settings.get("use_rslora") else 1)
        return np.float32(next(alphas, self.settings.get("lora_alpha", 8)) / divisor) * b_OR @ a_RI
