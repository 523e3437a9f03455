"""Checks and times the decoder on a GPU, with no network: random weights and generated dialogues.

Example:
  python -m benchmarks.gpu --output=gpu.json
"""

import argparse
import json
import os
import tempfile
import time
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import jax
import numpy as np
from tokenizers import Tokenizer, models, pre_tokenizers

from benchmarks import decoder_speed
from benchmarks.measuring import Isolated
from benchmarks.ours import Ours
from dream_jax.config import Config, flatten, unflatten
from dream_jax.data.records import Record, to_questions
from dream_jax.data.types import Question
from tests import helpers, plain_decoder

GPT2 = {"n_layer": 12, "n_embd": 768, "n_head": 12, "vocab_size": 50_257}
TINY = {"n_layer": 1, "n_embd": 16, "n_head": 2, "vocab_size": 256}
_WORDS = [f"w{n}" for n in range(200)]


def generated_questions(dialogues: int) -> list[Question]:
    """DREAM's lengths in GPT-2's tokens: mostly two short turns and one question, and a long tail
    of longer dialogues with more questions. Half of the questions have a target speaker."""
    rng, records = np.random.default_rng(0), []

    def text(mean: float) -> str:
        return " ".join(rng.choice(_WORDS, 1 + rng.poisson(mean - 1)))

    for n in range(dialogues):
        length = min(
            900, rng.lognormal(3.7, 0.4) if rng.random() < 0.68 else rng.lognormal(5.35, 0.5)
        )
        turns = max(2, round(length / 22))
        lines = [f"{'MW'[turn % 2]}: {text(max(1, length / turns - 2))}" for turn in range(turns)]
        for _ in range(min(10, max(1, round(length / 78)))):
            asked = f"{text(9)} {rng.choice(['he', 'she', 'w0', 'w1'])}"
            records.append(Record("", n, lines, asked, [text(5.6) for _ in range(3)], "A"))
    return to_questions(records)


def write_backbone(folder: Path, shape: dict[str, int]) -> None:
    vocabulary = {word: n for n, word in enumerate([*_WORDS, "M", "W", ":", "he", "she"])}
    tokenizer = Tokenizer(models.WordLevel(vocabulary, "w0"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "config.json").write_text(
        json.dumps({"model_type": "gpt2", "n_positions": 1024} | shape)
    )


def _changed(config: Config, overrides: dict[str, Any]) -> Config:
    return unflatten(flatten(config) | overrides)


def _distance(ours: dict[str, Any], reference: dict[str, Any]) -> float:
    """The length of the difference between two gradients, relative to the reference's."""
    squares = np.array([[np.sum((ours[k] - x) ** 2), np.sum(x**2)] for k, x in reference.items()])
    return float(np.sqrt(squares[:, 0].sum() / squares[:, 1].sum()))


class Checks:
    """In a process of its own, which frees the GPU's memory when it ends."""

    def __init__(self, config: Config, questions: Sequence[Question]):
        self.config = _changed(config, {"model.dropout": 0, "model.head_init": 0.002})
        self.questions = questions
        self.attentions = ["xla", "cudnn"] if jax.default_backend() == "gpu" else ["xla"]

    def gradient_errors(self) -> dict[str, float]:
        asked = [each for each in self.questions if len(each.dialogue.turns) == 2][:6]

        def packed(dtype: str, attention: str) -> tuple[Any, Any, Any]:
            overrides = {"model.dtype": dtype, "model.attention": attention}
            ours = Ours(_changed(self.config, overrides), asked)
            plan = ours.examples.plan(4, 512, None)[0]
            grads, _ = helpers.gradients(ours.engine, ours.state.params, {}, ours.examples, plan)
            return grads, ours.engine.learner, ours.state.params

        with jax.default_matmul_precision("highest"):
            exact, learner, params = packed("float32", "xla")
            plain = jax.jit(jax.grad(lambda p: plain_decoder.loss_and_scores(learner, p, asked)[0]))
            errors = {"packed_vs_plain": _distance(exact, jax.device_get(plain(params)))}
        for attention in self.attentions:
            errors[f"bfloat16_{attention}_vs_float32"] = _distance(
                packed("bfloat16", attention)[0], exact
            )
        return errors

    def step_seconds(self, rows: int) -> dict[str, float]:
        """With no dropout, which cuDNN's attention cannot apply."""
        seconds = {}
        for attention in self.attentions:
            ours = Ours(_changed(self.config, {"model.attention": attention}), self.questions)
            plans = [ours.examples.plan(rows, 512, None)[0]] * 5
            ours.train(plans[:1])
            start = time.perf_counter()
            ours.train(plans)
            seconds[attention] = (time.perf_counter() - start) / len(plans)
        return seconds

    def device(self) -> str:
        return jax.devices()[0].device_kind


def run(tiny: bool, rows: Sequence[int], peak_tflops: float) -> dict[str, Any]:
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # PyTorch shares the card.
    questions = generated_questions(12 if tiny else 4000)
    with tempfile.TemporaryDirectory() as folder:
        write_backbone(Path(folder), TINY if tiny else GPT2)
        config = unflatten({"model.backbone": folder, "model.pretrained": False})
        with closing(Isolated("benchmarks.gpu:Checks", config, questions)) as checks:
            results = {"device": checks("device"), "gradient_errors": checks("gradient_errors")}
            results["attention_step_seconds"] = checks("step_seconds", max(rows))
        for count in rows:
            sized, effort = _changed(config, {"train.rows": count}), (1, 1) if tiny else (5, 4)
            found = decoder_speed.compare(sized, questions, *effort, compile_peer=not tiny)
            results[f"{count} rows"] = found | {
                "share_of_peak": found["useful_gflops"] / peak_tflops / 1e3
            }
    limits = {
        name: 1e-4 if name == "packed_vs_plain" else 0.05 for name in results["gradient_errors"]
    }
    return results | {"passed": all(results["gradient_errors"][k] < x for k, x in limits.items())}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, required=True)
    parser.add_argument(
        "--rows", type=int, nargs="+", default=[2, 64], help="2 is the paper's batch."
    )
    parser.add_argument(
        "--peak_tflops", type=float, default=989, help="bfloat16, dense: an H100 SXM's."
    )
    parser.add_argument("--tiny", action="store_true", help="A toy size, to try this on a CPU.")
    arguments = parser.parse_args()
    outcome = run(arguments.tiny, arguments.rows, arguments.peak_tflops)
    arguments.output.write_text(json.dumps(outcome, indent=2) + "\n")
    print(json.dumps(outcome, indent=2))
    raise SystemExit(not outcome["passed"])
