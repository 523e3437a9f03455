"""Evaluation against lm-evaluation-harness, with no shots and with five. docs/prompting.md has the
method. The harness is given each prompt as text, so it needs no task file and downloads no data.
"""

import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

import dream_jax
from benchmarks.measuring import Isolated, spread
from dream_jax.config import Config
from dream_jax.data.types import Question
from dream_jax.systems import kind_of
from dream_jax.training import runtime

TOLERANCE = 1e-3  # In log-likelihood.
SHOTS = (0, 5)
PEER_TOKENS = 7000  # About what the harness reads in a round.
PEER_BATCH_SIZES = (1, 2, 4, 8, 16)
_TUNING_TOKENS = 3200  # No batch that is tried holds more.

Pairs = Sequence[tuple[str, str]]  # For each option, what comes before it and its own text.


def pairs(shots: Sequence[Question], questions: Sequence[Question]) -> Pairs:
    """The `text` prompt as the docs describe it, with none of the library's code."""

    def context(question: Question) -> str:
        dialogue = "".join(f"{turn}\n" for turn in question.dialogue.turns)
        return f"{dialogue}Question: {question.text}\nAnswer:"

    opening = "".join(f"{context(each)} {each.options[each.label or 0]}\n\n" for each in shots)
    return [(opening + context(q), f" {option}") for q in questions for option in q.options]


class Side:
    def cpu_seconds(self) -> float:
        return time.process_time()


class Harness(Side):
    """Its own Hugging Face model, in float32, with fused attention and no cache to fill."""

    def __init__(self, backbone: str):
        from lm_eval.models.huggingface import HFLM

        runtime.keep_freed_memory(trim=False)  # The allocator setting that helps ours.
        self.model = HFLM(backbone, device="cpu", dtype="float32", attn_implementation="sdpa")
        self.model.model.config.use_cache = False
        self.read: list[int] = []
        self.model.model.register_forward_pre_hook(lambda _, x: self.read.append(x[0].numel()))

    def score(self, asked: Pairs, batch_size: int) -> tuple[list[float], int]:
        """The log-likelihoods, and how many tokens it read, padding among them."""
        from lm_eval.api.instance import Instance

        self.model.batch_size_per_gpu, self.read = batch_size, []
        requests = [Instance("loglikelihood", {}, pair, n) for n, pair in enumerate(asked)]
        results = self.model.loglikelihood(requests, disable_tqdm=True)
        return [total for total, _ in results], sum(self.read)

    def tokens(self, questions: Sequence[Pairs]) -> list[int]:
        """What each needs. Options that differ only in their last token share one pass."""
        encode = self.model.tokenizer
        return [
            sum(map(len, {tuple(ids[:-1]) for ids in encode(list(map("".join, own))).input_ids}))
            for own in questions
        ]


class Ours(Side):
    """The scorer that `evaluate` uses, on the batches that it makes of the whole split."""

    def __init__(self, config: Config, questions: Sequence[Question]):
        from dream_jax.training.inference import NeuralScorer

        runtime.keep_freed_memory()
        kind: Any = kind_of(config)
        self.scorer, self.questions = NeuralScorer(kind, config, None), questions
        self.engine: Any = self.scorer.engine

    def prepare(self) -> tuple[Sequence[Question], list[tuple[list[int], int, int]]]:
        """The shots, and each batch's questions, its rows and their length."""
        self.examples, config = self.engine.learner.encode(self.questions), self.engine.config
        self.plans = self.examples.plan(config.rows, config.row_length, None)
        trees = self.examples.trees
        return self.engine.learner.prompter.wording.shots, [
            ([b.index for row in p.rows for n in row for b in trees[n].branches], p.size, p.length)
            for p in self.plans
        ]

    def score(self, batches: Sequence[int]) -> dict[int, tuple[float, ...]]:
        found: dict[int, tuple[float, ...]] = {}
        for plan in (self.plans[n] for n in batches):
            batch = self.engine.batch(self.examples, plan)
            scores = np.asarray(self.engine.score_step(self.scorer.params, batch))
            for row, of_row in zip(plan.rows, scores, strict=False):
                found |= {n: answer.scores for n, answer in self.examples.answers(row, of_row)}
        return found


def _scored(side: Isolated, *arguments: Any) -> tuple[np.ndarray, Any]:
    """Seconds by the clock and of CPU, and the result."""
    before = side("cpu_seconds")
    seconds, result = side.timed("score", *arguments)
    return np.array([seconds, side("cpu_seconds") - before]), result


def _best_batch_size(peer: Isolated, pair: tuple[str, str], length: float) -> int:
    """Tried on prompts of one length, as it would nearly have them on the whole split."""
    sizes = [size for size in PEER_BATCH_SIZES if size == 1 or size * length <= _TUNING_TOKENS]
    trial = [(f"{chr(ord('a') + n)}\n{pair[0]}", pair[1]) for n in range(sizes[-1])]
    peer("score", trial, sizes[-1])  # Takes its memory.

    def per_prompt(size: int) -> float:
        some = trial[: max(size, 4)]
        return peer.timed("score", some, size)[0] / len(some)

    return min(sizes, key=per_prompt)


def compare(
    peer: Isolated, config: Config, questions: Sequence[Question], rounds: int
) -> dict[str, Any]:
    """Each side is timed on a part of the split, and its rate is applied to the whole."""
    found, rng = defaultdict(list), np.random.default_rng(0)
    with closing(Isolated("benchmarks.harness:Ours", config, questions)) as ours:
        tokenising, (shots, batches) = ours.timed("prepare")
        needed = np.array(peer("tokens", [pairs(shots, [each]) for each in questions]))
        shapes = defaultdict(list)
        for n, (_, rows, length) in enumerate(batches):
            shapes[rows, length].append(n)
        # Shapes too rare to time are charged as if all of a step grew as attention does.
        timed = [shape for shape, own in shapes.items() if len(own) > len(batches) / 20]
        cost = np.zeros(len(timed))  # How many batches of each timed shape the split is worth.
        for (rows, length), own in shapes.items():
            like = (rows, length) if (rows, length) in timed else max(timed, key=lambda x: x[1])
            growth = rows / like[0] * max(length / like[1], (length / like[1]) ** 2)
            cost[timed.index(like)] += len(own) * growth
        ours("score", [shapes[shape][0] for shape in timed])  # Compiles.
        middle = questions[np.abs(needed - needed.mean()).argmin()]
        length = needed.mean() / len(middle.options)
        batch_size = _best_batch_size(peer, pairs(shots, [middle])[0], length)

        for _ in range(rounds):
            results = [_scored(ours, [rng.choice(shapes[shape])]) for shape in timed]
            seconds = cost @ [each for each, _ in results] + tokenising
            scores = {n: own for _, each in results for n, own in each.items()}
            order = rng.permutation(list(scores))
            asked = order[: 1 + np.searchsorted(needed[order].cumsum(), PEER_TOKENS)]
            texts = pairs(shots, [questions[n] for n in asked])
            their_seconds, (theirs, read) = _scored(peer, texts, batch_size)
            their_seconds *= needed.sum() / read  # So it is charged for no padding.
            for name, value in {
                "vs_harness": their_seconds[0] / seconds[0],
                "vs_harness_in_cpu_time": their_seconds[1] / seconds[1],
                "questions_per_second": len(questions) / seconds[0],
                "harness_questions_per_second": len(questions) / their_seconds[0],
                "difference": np.abs(np.concatenate([scores[n] for n in asked]) - theirs).max(),
                "options": len(theirs),
            }.items():
                found[name].append(float(value))
    difference, options = max(found.pop("difference")), int(sum(found.pop("options")))
    if not difference <= TOLERANCE:
        raise SystemExit(f"A log-likelihood differs from the harness's by {difference:.2g}.")
    return {name: spread(values) for name, values in found.items()} | {
        "largest_difference": difference,
        "options_compared": options,
        "row_tokens": sum(rows * length for _, rows, length in batches),
        "harness_tokens": int(needed.sum()),
        "harness_batch_size": batch_size,
    }


def measure(data: Path, rounds: int) -> dict[str, Any]:
    questions, results = dream_jax.load_questions(data, "dev"), {}
    backbone = dream_jax.load_config("prompted").model.backbone
    with closing(Isolated("benchmarks.harness:Harness", backbone)) as peer:
        for shots in SHOTS:
            overrides = {"model.shots": shots, "model.shots_from": data}
            config = dream_jax.load_config("prompted", overrides)
            results[f"{shots}_shots"] = compare(peer, config, questions, rounds)
    medians = {f"eval_vs_harness_{k}": v["vs_harness"]["median"] for k, v in results.items()}
    return medians | {"harness": results}
