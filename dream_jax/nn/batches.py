"""The plan of a batch: which examples go in which row, before any array is built."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from dream_jax.data.types import Answer

Row = Sequence[int]  # Indices of examples. A padding row has none.


@dataclass(frozen=True)
class BatchPlan:
    """Batches with the same `size` and `length` share one compiled step."""

    rows: Sequence[Row]  # At most `size` of them.
    size: int
    length: int


class Examples(Protocol):
    """Questions as one model reads them. This is all that training knows of its data."""

    truncated: int

    def plan(self, rows: int, length: int, rng: np.random.Generator | None) -> list[BatchPlan]:
        """One pass over every question: shuffled by `rng`, or else in the fastest order."""

    def arrays(self, rows: Sequence[Row], length: int) -> dict[str, np.ndarray]:
        """The model's inputs, with one leading entry per row."""

    def answers(self, row: Row, scores: np.ndarray) -> Iterator[tuple[int, Answer]]:
        """Reads the model's output for a row: each question's index and its answer."""

    def show(self) -> str:
        """One example, decoded from what the model is given."""


def group_rows(
    rows_by_length: dict[int, list[Row]], sizes: dict[int, int], rng: np.random.Generator | None
) -> list[BatchPlan]:
    """Cuts the rows of each length into batches of that length's size."""
    plans = []
    for length, rows in sorted(rows_by_length.items()):
        if rng is not None:
            rows = [rows[n] for n in rng.permutation(len(rows))]
        size = sizes[length]
        plans += [BatchPlan(rows[n : n + size], size, length) for n in range(0, len(rows), size)]
    return plans if rng is None else [plans[n] for n in rng.permutation(len(plans))]


def padded(lists: Sequence[Sequence[int]], shape: tuple[int, ...]) -> np.ndarray:
    """One list for each entry of the leading axes, in order, filled up with zeros."""
    result = np.zeros(shape, np.int32)
    for row, values in zip(result.reshape(-1, shape[-1]), lists, strict=False):
        row[: len(values)] = values
    return result


def padded_options(options: Sequence[Sequence[list[int]]], shape: tuple[int, ...]) -> np.ndarray:
    """[questions, options, words], where questions may differ in their number of options."""
    return padded([o for each in options for o in [*each, *[[]] * (shape[1] - len(each))]], shape)
