"""Fine-tuning and evaluation against PyTorch: each side in turn, on the same questions."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from typing import Any

import numpy as np

from benchmarks.measuring import Isolated, spread
from dream_jax import load_config
from dream_jax.choice.backbone import load_backbone
from dream_jax.choice.learner import ChoiceLearner
from dream_jax.config import Config
from dream_jax.data.types import Question
from dream_jax.nn.batches import BatchPlan

FLOP_FORMULA = (
    "For each real packed token: 6 x the trained matrix weights that it passes (4 x the frozen "
    "ones), plus 12 x layers x attention width x the tokens that it attends to. Layers that no "
    "gradient reaches count 2 x and 4 x. The output table counts for every token under a "
    "language-model loss, and otherwise for the options' tokens."
)


class Workload:
    """Real batches of a shuffled epoch, picked so that they are as hard as the whole."""

    def __init__(self, config: Config, questions: Sequence[Question]):
        self.learner = ChoiceLearner(config, load_backbone(config))
        self.examples = self.learner.encode(questions)
        train, self.rng = config.train, np.random.default_rng(0)
        # A question that is cut is left out, since the peer has no rule for cutting.
        self.plans = [
            plan
            for plan in self.examples.plan(train.rows, train.row_length, self.rng)
            if not any(branch.truncated for tree in self._trees([plan]) for branch in tree.branches)
        ]
        self.sizes = np.array([list(self.size([plan]).values()) for plan in self.plans])

    def _trees(self, plans: Sequence[BatchPlan]) -> list[Any]:
        return [self.examples.trees[n] for plan in plans for row in plan.rows for n in row]

    def questions(self, plans: Sequence[BatchPlan]) -> list[int]:
        return [branch.index for tree in self._trees(plans) for branch in tree.branches]

    def size(self, plans: Sequence[BatchPlan]) -> dict[str, int]:
        trees = self._trees(plans)
        paths = [
            len(t.trunk.tokens) + len(b.tokens) + len(o)
            for t in trees
            for b in t.branches
            for o in b.options
        ]
        return {
            "questions": len(self.questions(plans)),
            "packed_tokens": sum(tree.size for tree in trees),
            "plain_tokens": sum(paths),
            "row_tokens": sum(plan.size * plan.length for plan in plans),
            "row_attention": sum(plan.size * plan.length**2 for plan in plans),
        }

    def draw(self, rounds: int, batches: int) -> list[list[BatchPlan]]:
        """Of many random draws, the one whose rounds each match the epoch in tokens, and which
        also matches it as a whole in its share of long rows."""
        draws = self.rng.integers(len(self.plans), size=(50_000, rounds, batches))
        error = self.sizes[draws].mean(2) / self.sizes.mean(0) - 1
        cost = np.abs(error[..., :-1]).max((1, 2)) + np.abs(error.mean(1)).max(1)
        return [[self.plans[n] for n in each] for each in draws[cost.argmin()]]

    def useful_flop(self, plans: Sequence[BatchPlan]) -> float:
        batches: Iterator[Any] = (self.examples.arrays(plan.rows, plan.length) for plan in plans)
        return sum(float(self.learner.work(batch)["flop"]) for batch in batches)


def compare_encoder(
    overrides: Mapping[str, Any], questions: Sequence[Question], rounds: int, batches: int
) -> dict[str, Any]:
    """Each form, trained in full."""
    settings = {"model.lora_rank": 0, "model.frozen_layers": 0, "model.spell_speakers": False}
    settings |= overrides
    found = {}
    for form in ("published", "shared"):
        config = load_config("encoder", settings | {"model.share_dialogue": form == "shared"})
        found[form] = compare(config, questions, rounds, batches, training_only=True)
    return found


def compare(
    config: Config, questions: Sequence[Question], rounds: int, batches: int, training_only: bool
) -> dict[str, Any]:
    """A round trains on `batches` batches and scores twice as many. Ratios are per round."""
    work = Workload(config, questions)
    training = work.draw(rounds, batches)
    scoring = [] if training_only else work.draw(rounds, 2 * batches)
    trained, scored = ([plan for each in some for plan in each] for some in (training, scoring))
    found: dict[str, list[float]] = defaultdict(list)
    theirs = "encoder_peer:EncoderPeer" if work.learner.pooler else "peer:Peer"
    with (
        closing(Isolated("benchmarks.ours:Ours", config, questions)) as ours,
        closing(Isolated(f"benchmarks.{theirs}", config, questions)) as peer,
    ):
        peer("tokenise", work.questions(trained + scored))
        warm = {"ours": ours("warm_up", trained, scored)}
        ours("rest")
        warm["torch"] = peer("warm_up", work.questions(trained))
        for plans in scoring:
            asked = work.questions(plans)
            ours("evaluate", plans[:1])  # Takes back the memory that it gave up to rest.
            seconds, _ = ours.timed("evaluate", plans)
            ours("rest")
            found["eval_questions_per_second"].append(len(asked) / seconds)
            for name, reuse_cache in (("eval_vs_torch", False), ("eval_vs_torch_cached", True)):
                found[name].append(peer.timed("evaluate", asked, reuse_cache)[0] / seconds)
        for plans in training:
            asked, rate = work.questions(plans), ours("matmul_rate")
            ours("train", plans[:1])
            seconds, _ = ours.timed("train", plans)
            ours("rest")
            their_seconds, their_tokens = peer.timed("train", asked, len(plans))
            packing = their_tokens / work.size(plans)["packed_tokens"]
            for name, value in {
                "train_vs_torch": their_seconds / seconds,
                "train_questions_per_second": len(asked) / seconds,
                "torch_train_questions_per_second": len(asked) / their_seconds,
                "gain_from_packing": packing,
                "gain_from_step": their_seconds / seconds / packing,
                "torch_padding_share": 1 - work.size(plans)["plain_tokens"] / their_tokens,
                "useful_gflops": work.useful_flop(plans) / seconds / 1e9,
                "matmul_gflops": rate / 1e9,
                "share_of_matmul_rate": work.useful_flop(plans) / seconds / rate,
            }.items():
                found[name].append(value)
            if peak := ours("peak_rate"):
                found["share_of_peak"].append(work.useful_flop(plans) / seconds / peak)
        for name, side in (("ours", ours), ("torch", peer)):
            warm[name] |= {
                "peak_gib": side.peak_gib(),
                "device_peak_gib": side("device_peak_bytes") / 2**30,
            }

    def per_question(plans: Sequence[BatchPlan]) -> dict[str, float]:
        size = work.size(plans)
        tokens = {
            name: size[name] / size["questions"] for name in ("packed_tokens", "plain_tokens")
        }
        return {
            "questions": size["questions"],
            **{f"{k}_per_question": v for k, v in tokens.items()},
        }

    spreads = {name: spread(values) for name, values in found.items()}
    return {name: each["median"] for name, each in spreads.items()} | {
        "spread": spreads,
        **warm,
        "workload": {
            name: per_question(plans)
            for name, plans in {"train": trained, "eval": scored, "epoch": work.plans}.items()
            if plans
        },
        "flop_formula": FLOP_FORMULA,
    }
