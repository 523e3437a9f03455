"""The CPU seconds and peak memory of `overlap`, from reading its two files to writing its JSON.

python -m benchmarks.overlap DATA [PASSAGES]

Each side has PASSAGES (100,000) passages of 250 words, drawn from the words of DATA's training
dialogues by their frequency. The three cases are
  distinct     unrelated passages, but for 1% that are reworded from the other side
  boilerplate  the same, where every passage opens with the same 150 words
  near copies  every passage is the same one, with three words replaced

Last comes a run's record of its data: its size, and the time to make it and check questions against
it, with as many made-up dialogues as DATA's train and dev have, and with ten times as many.
"""

import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.measuring import Isolated
from dream_jax.data import sources
from dream_jax.data.overlap import Seen
from dream_jax.data.types import Question
from dream_jax.storage import files
from dream_jax.workflows.overlap_report import overlap

WORDS = 250


class Search:
    def run(self, folder: Path) -> tuple[float, list[str]]:
        start = time.process_time()
        found = overlap(folder / "ours.jsonl", "dev", folder / "theirs.jsonl")
        files.write_json(files.as_path(folder / "found.json"), found)
        return time.process_time() - start, found["dialogue_ids"]


def write_case(case: str, words: np.ndarray, count: int, folder: Path) -> set[str]:
    """Returns the ids that truly recur."""
    rng = np.random.default_rng(0)
    ours, theirs = both = rng.integers(len(words), size=(2, count, WORDS), dtype=np.int32)
    planted = count if case == "near copies" else count // 100
    if case == "near copies":
        kept = rng.permuted(np.broadcast_to(np.arange(WORDS) >= 3, both.shape), axis=-1)
        both[:] = np.where(kept, both[0, 0], both)
    else:
        reworded = rng.random((planted, WORDS)) < 0.2
        ours[:planted] = np.where(reworded, ours[:planted], theirs[-planted:])
    if case == "boilerplate":
        both[..., :150] = both[0, 0, :150]
    for name, passages in (("ours", ours), ("theirs", theirs)):
        with (folder / f"{name}.jsonl").open("w") as file:
            for n, passage in enumerate(passages):
                row = {"dialogue_id": n, "dialogue": " ".join(words[passage]), "question": "Who?"}
                print(json.dumps(row | {"choice": ["He", "She"]}), file=file)
    return set(map(str, range(planted)))


def record(data: str, words: np.ndarray, times: int) -> None:
    rng = np.random.default_rng(0)

    def like(split: str) -> list[Question]:
        dialogues = dict.fromkeys(each.dialogue for each in sources.load_questions(data, split))
        sizes = [sum(len(turn.text.split()) for turn in each.turns) for each in dialogues] * times
        texts = (" ".join(words[rng.integers(len(words), size=size)]) for size in sizes)
        return [Question.from_text(text, "Who?", ["He", "She"]) for text in texts]

    train, dev = like("train"), like("dev")
    start = time.process_time()
    stored = Seen.of(train).to_bytes()
    Seen.from_bytes(stored).holds(dev)
    seconds = time.process_time() - start
    print(f"record of {len(train):,}: {len(stored) / 1e6:.1f} MB, {seconds:.1f} CPU seconds")


def main(data: str, passages: str = "100000") -> None:
    dialogues = dict.fromkeys(each.dialogue for each in sources.load_questions(data, "train"))
    words = np.array([w for d in dialogues for t in d.turns for w in t.text.split()], object)
    for case in ("distinct", "boilerplate", "near copies"):
        with tempfile.TemporaryDirectory() as folder:
            planted = write_case(case, words, int(passages), Path(folder))
            search = Isolated("benchmarks.overlap:Search")
            seconds, found = search("run", Path(folder))
            print(
                f"{case}: {seconds:.0f} CPU seconds, {search.peak_gib():.2f} GiB. Found "
                f"{len(planted.intersection(found)):,} of {len(planted):,}, with "
                f"{len(set(found) - planted):,} false alarms.",
                flush=True,
            )
            search.close()
    for times in (1, 10):
        record(data, words, times)


if __name__ == "__main__":
    main(*sys.argv[1:])
