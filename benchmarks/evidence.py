"""Whether `--explain` points at the turn that holds the answer, and what it costs.

evidence.jsonl is model-written: the answer to each question lies in the turn that it names.

Example:
  python -m benchmarks.evidence runs/cpu
"""

import json
import sys
import time
from pathlib import Path

import numpy as np

import dream_jax


def measure(checkpoint: str) -> dict[str, float]:
    system, seconds = dream_jax.load(checkpoint), {}
    questions = dream_jax.load_questions(Path(__file__).with_suffix(".jsonl"))
    for explain in (False, False, True):  # The first also compiles.
        start = time.perf_counter()
        answers = system.answer(questions, explain)
        seconds[explain] = time.perf_counter() - start
    found = [
        np.argmax(answer.evidence or ()) + 1 == question.extra["evidence"]
        for question, answer in zip(questions, answers, strict=True)
        if answer.prediction == question.label
    ]
    return {
        "questions": len(questions),
        "answered_rightly": len(found),
        "with_the_known_turn_first": int(sum(found)),
        "seconds_over_plain_scoring": seconds[True] / seconds[False],
    }


if __name__ == "__main__":
    print(json.dumps(measure(*sys.argv[1:]), indent=2))
