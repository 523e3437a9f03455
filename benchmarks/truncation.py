"""Compares the ways of cutting a dialogue, on the dev questions with the longest dialogues.

Example:
  python -m benchmarks.truncation --checkpoint=runs/cpu --data=dream
"""

import argparse

import numpy as np

import dream_jax
from dream_jax.evaluation.statistics import accuracy_interval, compare
from dream_jax.training import runtime


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--checkpoint", required=True)
    parser.add_argument("--data", required=True)
    parser.add_argument("--questions", type=int, default=400)
    parser.add_argument("--max_tokens", type=int, default=128)
    arguments = parser.parse_args()
    runtime.use_compilation_cache()
    questions = sorted(
        dream_jax.load_questions(arguments.data, "dev"),
        key=lambda each: -sum(len(turn.text) for turn in each.dialogue.turns),
    )[: arguments.questions]
    dialogues = [each.dialogue.id for each in questions]
    correct = {}
    for how in ("end", "start", "relevant"):
        overrides = {"model.max_tokens": arguments.max_tokens, "model.truncation": how}
        answers = dream_jax.load(arguments.checkpoint, overrides).answer(questions)
        correct[how] = [a.prediction == q.label for a, q in zip(answers, questions, strict=True)]
        print(
            f"{how}: {np.sum(correct[how])}/{len(questions)} correct,",
            f"95% interval {accuracy_interval(correct[how], dialogues)},",
            f"{sum(each.truncated for each in answers)} cut.",
            *(
                f"Less {other}: {compare(correct[how], correct[other], dialogues)}"
                for other in list(correct)[:-1]
            ),
            flush=True,
        )


if __name__ == "__main__":
    main()
