"""Writes a copy of a data set in which only a tenth of the training dialogues keep their answers.

They are the ones that `train.data_share=0.1` trains on, with seed 0.

Example:
  python -m benchmarks.few_labels dream runs/few
"""

import json
import sys
from pathlib import Path

import dream_jax
from dream_jax.data.mixtures import share_of


def write(data: str, folder: str) -> None:
    Path(folder).mkdir(parents=True)
    for split, share in (("train", 0.1), ("dev", 1)):
        questions = dream_jax.load_questions(data, split)
        kept = {each.dialogue for each in share_of(questions, share, seed=0)}
        rows = (
            {
                "dialogue_id": each.dialogue.id,
                "dialogue": list(map(str, each.dialogue.turns)),
                "question": each.text,
                "choice": each.options,
                "answer_index": each.label if each.dialogue in kept else None,
            }
            for each in questions
        )
        Path(folder, f"{split}.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))


if __name__ == "__main__":
    write(*sys.argv[1:])
