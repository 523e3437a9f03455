"""An encoder's own head: a dense layer on one pooled vector, and then the score's weights.

It starts from what the folder holds, which may be a multiple-choice head or an entailment head.
"""

import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from dream_jax.console import warn
from dream_jax.errors import UserError
from dream_jax.nn.learner import Params
from dream_jax.transformer.traits import Architecture
from dream_jax.transformer.weights import HEAD, Tensors, random_value

Values = dict[str, np.ndarray]

# What a folder may hold on top of the network, for pretraining or for some task.
_ON_TOP = re.compile(r"(pooler|classifier|head|cls|lm_head|decoder|qa_outputs)\.|.*position_ids")
_OUTPUT_TABLE = re.compile(r"(cls\.predictions\.|lm_head\.)?decoder\.weight")
_OLD_NAMES = {"LayerNorm.gamma": "LayerNorm.weight", "LayerNorm.beta": "LayerNorm.bias"}


class Pooler(NamedTuple):
    config: Mapping[str, Any]  # Hugging Face's config.json.
    arch: Architecture

    @property
    def takes_mean(self) -> bool:
        return self._is_normed and self.config.get("classifier_pooling") == "mean"

    @property
    def _is_normed(self) -> bool:
        """ModernBERT's has GELU and a norm, where BERT's has a bias and tanh."""
        return self.arch.norm_placement != "after_sum"

    @property
    def _names(self) -> dict[str, str]:
        """Our parameters by their names in a multiple-choice model, less the family's prefix."""
        if self._is_normed:
            return {"head.dense.weight": "pooler_matrix", "head.norm.weight": "pooler_gain"}
        return {"pooler.dense.weight": "pooler_matrix", "pooler.dense.bias": "pooler_bias"}

    def random(self, seed: int, head_deviation: float) -> Values:
        D = self.arch.width
        return {
            "pooler_matrix": random_value("pooler_matrix", (D, D), seed),
            **({"pooler_gain": np.ones(D)} if self._is_normed else {"pooler_bias": np.zeros(D)}),
            "head": random_value("head", (D,), seed, head_deviation),
            "head_bias": np.zeros(1),
        }

    def features(self, params: Params, pooled_BTD: jax.Array) -> jax.Array:
        x_BTD = jnp.matmul(pooled_BTD, params["pooler_matrix"], precision="highest")
        if not self._is_normed:
            return jnp.tanh(x_BTD + params["pooler_bias"])
        x_BTD = jax.nn.gelu(x_BTD, approximate=False)
        return jax.nn.standardize(x_BTD, epsilon=self.arch.norm_epsilon) * params["pooler_gain"]

    def set_aside(self, tensors: Tensors, found: Values) -> Iterator[tuple[str, np.ndarray]]:
        """Passes the network's tensors on, and then fills `found` with the head's parameters."""
        held = {}
        for full_name, tensor in tensors:
            for old, new in _OLD_NAMES.items():
                full_name = full_name.replace(old, new)
            if _OUTPUT_TABLE.fullmatch(full_name) and self.config.get("tie_word_embeddings", True):
                yield HEAD, tensor  # Which may be the only copy of the input table.
            elif _ON_TOP.match(name := full_name.removeprefix(self.arch.names.prefix)):
                held[name] = tensor.astype(np.float32)
            else:
                yield full_name, tensor
        # RoBERTa's classifier brings a dense layer of its own, in the pooler's place.
        for own, usual in (("dense", "pooler.dense"), ("out_proj", "classifier")):
            for leaf in ("weight", "bias"):
                if f"classifier.{own}.{leaf}" in held:
                    held[f"{usual}.{leaf}"] = held[f"classifier.{own}.{leaf}"]
        found |= {ours: held[theirs].T for theirs, ours in self._names.items() if theirs in held}
        if "classifier.weight" not in held:
            return
        share_N = shares(self.config, len(held["classifier.weight"]))
        if not share_N.any():
            warn("The backbone's classifier is not for entailment, so a new head takes its place.")
        elif not held.keys() >= self._names.keys():
            raise UserError(
                "The backbone has a classifier, but not the dense layer under it. If it is an "
                "adapter, train it with modules_to_save=['classifier', 'pooler']."
            )
        else:
            found["head"] = share_N @ held["classifier.weight"]
            found["head_bias"] = share_N[None] @ held["classifier.bias"]

    @property
    def modules(self) -> list[str]:
        """What PEFT must save whole."""
        return ["head" if self._is_normed else "pooler", "classifier"]

    def tensors(self, values: Mapping[str, np.ndarray]) -> Iterator[tuple[str, np.ndarray]]:
        """As transformers' multiple-choice models name them. A plug-in may have replaced it."""
        if "pooler_matrix" not in values:
            return
        prefix = "" if self._is_normed else self.arch.names.prefix
        for theirs, ours in self._names.items():
            yield prefix + theirs, np.ascontiguousarray(values[ours].T)
        yield "classifier.weight", values["head"][None]
        yield "classifier.bias", values["head_bias"]


def shares(config: Mapping[str, Any], outputs: int) -> np.ndarray:
    """Each output's share in the score: the only one, or half of entailment less its denial."""
    if outputs == 1:
        return np.ones(1, np.float32)
    labels = config.get("id2label") or {}
    names = [str(labels.get(str(n))).lower() for n in range(outputs)]
    agrees = np.array([name.startswith("entail") for name in names], np.float32)
    denies = np.array([bool(re.match("contradict|no[tn].entail", name)) for name in names])
    if len(labels) != outputs or not (agrees.any() and denies.any()):
        return np.zeros(outputs, np.float32)
    return (agrees - denies) / 2
