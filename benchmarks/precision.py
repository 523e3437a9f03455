"""How far bfloat16 moves the gradient from float32's, here and under PyTorch's autocast.

Both sides have the same real weights, questions and loss, with dropout off. The head and the LoRA
update are random, since at zero no gradient would pass through them.

Example:
  python -m benchmarks.precision --data=FOLDER --models openai-gpt
"""

import argparse
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import dream_jax
from benchmarks.peer import Peer
from dream_jax.config import Config, flatten, unflatten
from dream_jax.data.types import Question
from dream_jax.nn.batches import BatchPlan
from dream_jax.systems import new_learner
from dream_jax.training import runtime
from dream_jax.training.engine import Engine

MODELS: dict[str, tuple[str, dict[str, str]]] = {
    "openai-gpt": ("ftlmpp_gpt1", {"model.speaker_method": "target"}),
    "gpt2": ("ftlmpp", {}),
    "smollm2-135m": ("cpu", {"model.backbone": "HuggingFaceTB/SmolLM2-135M"}),
}
_IN_A_BLOCK = re.compile(r"\b(blocks|h|layers)\.\d")

Gradient = Mapping[str, np.ndarray]


class WideProducts(TorchDispatchMode):
    """Sums a bfloat16 product in float32 and rounds once, as a GPU does. A processor without
    bfloat16 instructions is then far faster."""

    def __torch_dispatch__(
        self, function: Any, _: Any, args: tuple = (), kwargs: Any = None
    ) -> Any:
        aten = torch.ops.aten
        is_product = function.overloadpacket in (aten.mm, aten.bmm, aten.addmm)
        if is_product and args[0].dtype == torch.bfloat16:
            return function(*(x.float() for x in args), **(kwargs or {})).bfloat16()
        return function(*args, **(kwargs or {}))


def _ours(
    engine: Engine,
    questions: Sequence[Question],
    plans: Sequence[BatchPlan],
    changed: Mapping[str, np.ndarray],
) -> Iterator[Gradient]:
    values = engine.learner.initial_values()
    params, frozen = engine.placed((name, changed.get(name, x)) for name, x in values)
    examples, gradients = engine.learner.encode(questions), jax.jit(engine.gradients)
    zero = np.uint32(0)
    for plan in plans:
        yield jax.device_get(gradients(params, frozen, engine.batch(examples, plan), zero, zero)[0])


def _squares(exact: Gradient, rounded: Gradient) -> np.ndarray:
    """The squared lengths of the error and of the gradient: in all, and in the blocks alone."""
    each = {k: [np.square(rounded[k] - x).sum(), np.square(x).sum()] for k, x in exact.items()}
    in_blocks = [x for name, x in each.items() if _IN_A_BLOCK.search(name)]
    return np.array([np.sum(some, 0, float) for some in (list(each.values()), in_blocks)])


def compare(
    config: Config, questions: Sequence[Question], rows: int = 2, length: int = 192
) -> dict[str, Any]:
    """Each of `rows` rows is a batch. An error is relative to the length of all their gradients."""
    settings = flatten(config) | {"model.dropout": 0, "model.attention_dropout": 0}
    exact, rounded = (
        Engine(new_learner(unflatten(settings | {"model.dtype": dtype})), jax.devices()[:1])
        for dtype in ("float32", "bfloat16")
    )
    learner, rng = exact.learner, np.random.default_rng(0)
    deviations = {"head": 0.02 / config.model.head_scale, "lora_b": 0.005}
    changed = {
        name: rng.normal(0, deviation, shape).astype(np.float32)
        for name, shape in sorted(learner.shapes.items())
        if (deviation := deviations.get(name.rpartition(".")[2]))
    }
    examples = learner.encode(questions)
    plans = [plan for plan in examples.plan(1, length, rng) if plan.length == length][:rows]
    asked = [[n for n, _ in examples.answers(p.rows[0], np.zeros(length))] for p in plans]

    pairs = (_ours(engine, questions, plans, changed) for engine in (exact, rounded))
    ours = np.array(list(map(_squares, *pairs)))  # [rows, all or blocks, error or gradient]
    peer = Peer(learner.config, questions, changed)
    with WideProducts():
        theirs = np.array([_squares(*(peer.gradient(a, x) for x in (False, True))) for a in asked])

    found: dict[str, Any] = {"questions": sum(map(len, asked))}
    for side, squares in (("ours", ours), ("autocast", theirs)):
        found[side], found[f"{side}_in_blocks"] = np.sqrt(np.divide(*squares.sum(0).T)).tolist()
        found[f"{side}_by_row"] = np.sqrt(np.divide(*squares[:, 0].T)).tolist()
    return found | {
        "vs_autocast": found["ours"] / found["autocast"],
        # It is 1 if the two sides compute the same thing.
        "float32_lengths_ratio": float(np.sqrt(ours[:, 0, 1].sum() / theirs[:, 0, 1].sum())),
    }


def measure(
    data: str | Path, models: Sequence[str] = tuple(MODELS), rows: int = 2
) -> dict[str, Any]:
    runtime.use_compilation_cache()
    questions, found = dream_jax.load_questions(data, "train")[:500], {}
    for name in models:
        found[name] = compare(dream_jax.load_config(*MODELS[name]), questions, rows)
        print(name, json.dumps(found[name], indent=2), flush=True)
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True, help="A folder with DREAM's three JSON files.")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--rows", type=int, default=2, help="Each has about three questions.")
    measure(**vars(parser.parse_args()))


if __name__ == "__main__":
    main()
