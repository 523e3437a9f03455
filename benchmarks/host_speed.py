"""The scorer against plain loops, whole-process times, and growth with the size of the input."""

import dataclasses
import functools
import json
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

import dream_jax
from benchmarks.measuring import Isolated, spread
from dream_jax.choice.backbone import load_backbone
from dream_jax.choice.packing import PackedTrees
from dream_jax.data.sources import SPLITS
from dream_jax.data.types import Dialogue, Question, Turn
from dream_jax.lexical import scorer
from dream_jax.lexical.rules import rule_answers
from dream_jax.prompting.prompter import Prompter
from dream_jax.training import runtime
from tests import helpers, plain_scorer


def _seconds(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def _all_questions(data: Path) -> list[Question]:
    return [each for split in SPLITS for each in dream_jax.load_questions(data, split)]


def scorer_vs_loops(data: Path, rounds: int) -> dict[str, float]:
    """sw and d for every option of dev. Neither side's time includes text normalisation."""
    problems = scorer.views(dream_jax.load_questions(data, "dev"), focused=False).problems
    run_kernel = functools.partial(scorer.run, scorer.encode(problems))
    run_kernel()

    def run_loops() -> list[float]:
        triples = ((p.passage, p.question, option) for p in problems for option in p.options)
        return [plain_scorer.sw(*each) - plain_scorer.d(*each) for each in triples]

    return spread([_seconds(run_loops) / _seconds(run_kernel) for _ in range(rounds)])


def whole_process(data: Path, config: str, rounds: int) -> dict[str, float]:
    """`evaluate` on every question, from launch to exit, once its cache is warm."""
    with tempfile.TemporaryDirectory() as folder:
        everything = Path(folder, "all.json")
        splits = [json.loads((data / f"{split}.json").read_bytes()) for split in SPLITS]
        everything.write_text(json.dumps([dialogue for split in splits for dialogue in split]))
        flags = f"--config={config}", f"--data={everything}", f"--output={folder}/out"
        times = [_seconds(lambda: helpers.command("evaluate", *flags)) for _ in range(rounds + 1)]
    return spread(times[1:])


def second_launch(data: Path) -> dict[str, float]:
    """Seconds from launching `train` a second time until its first step begins, and ends."""
    for _ in range(2):
        with tempfile.TemporaryDirectory() as folder:
            flags = "--config=ftlmpp", f"--data={data}", f"--workdir={folder}"
            start = time.perf_counter()
            trainer = helpers.start("train", *flags, env={"JAX_LOG_COMPILES": "1"})
            try:
                # JAX logs this once it has the program, even from its cache, and then runs it.
                next(line for line in trainer.stdout if "compilation of jit(_train_step)" in line)
                begins = time.perf_counter() - start
                helpers.wait_for(functools.partial(helpers.logged, folder, "loss"), trainer)
                ends = time.perf_counter() - start
            finally:
                trainer.kill()
                trainer.communicate()
    return {"first_step_begins": begins, "first_step_ends": ends}


def batch_milliseconds(data: Path) -> dict[str, float]:
    """One host's time to build 256 rows of 512 tokens and hand them to its device."""
    config = dream_jax.load_config("ftlmpp", {"train.rows": 256})
    engine = helpers.make_engine(config)
    examples = engine.learner.encode(dream_jax.load_questions(data, "train"))
    plans = examples.plan(256, 512, np.random.default_rng(0))
    full = [plan for plan in plans if len(plan.rows) == 256] * 3
    return spread([1e3 * _seconds(functools.partial(engine.batch, examples, p)) for p in full])


class Growth:
    """Holds an input of some multiple of DREAM's size, to be measured in a process of its own."""

    def __init__(self, data: Path, grow: str, times: int):
        runtime.use_compilation_cache()
        questions = _all_questions(data)
        if grow == "questions":
            self.questions = [each for n in range(times) for each in self._copy(questions, n)]
        elif grow == "cut":  # One dialogue of 400 turns with 30 questions, which all must cut it.
            dialogues = dict.fromkeys(each.dialogue for each in questions)
            long = Dialogue("1", tuple(turn for d in dialogues for turn in d.turns)[: 400 * times])
            self.questions = [
                dataclasses.replace(q, dialogue=long) for q in questions[: 30 * times]
            ]
        else:
            longest = max(questions, key=lambda each: len(" ".join(map(str, each.dialogue.turns))))
            turns = longest.dialogue.turns * times
            self.questions = [
                dataclasses.replace(longest, dialogue=Dialogue(str(n), turns)) for n in range(100)
            ]
        rule_answers("dsw", self.questions[:1])
        self.prompter = Prompter(load_backbone(model := dream_jax.Config()), model)

    @staticmethod
    def _copy(questions: Sequence[Question], n: int) -> list[Question]:
        """Every text differs from the other copies', so that no cache can help."""
        mark = f" {chr(ord('b') + n)}"
        dialogues = {
            old: Dialogue(old.id, tuple(Turn(turn.speaker, turn.text + mark) for turn in old.turns))
            for old in {each.dialogue for each in questions}
        }
        return [
            dataclasses.replace(
                each,
                dialogue=dialogues[each.dialogue],
                text=each.text + mark,
                options=tuple(option + mark for option in each.options),
            )
            for each in questions
        ]

    def score(self) -> None:
        rule_answers("dsw", self.questions)

    def pack(self) -> int:
        """The decoder's work on the host. Each batch then costs the device the same."""

        examples = PackedTrees(self.prompter, self.questions)
        return len(examples.plan(2, 512, np.random.default_rng(0)))


def growth(data: Path) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for grow, works in (
        ("questions", ["score", "pack"]),
        ("dialogue", ["score"]),
        ("cut", ["pack"]),
    ):
        for times in (1, 10):
            with closing(Isolated("benchmarks.host_speed:Growth", data, grow, times)) as subject:
                for work in works:
                    seconds, batches = subject.timed(work)
                    figures = {"seconds": seconds, "peak_gib": subject.peak_gib()}
                    found[f"{work}, {grow} x{times}"] = figures | (
                        {"batches": batches} if batches else {}
                    )
    return found
