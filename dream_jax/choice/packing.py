"""Packs trees into rows of a few fixed lengths, and rows into batches."""

import bisect
import dataclasses
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from dream_jax.choice.layout import lay_out, option_columns
from dream_jax.data.types import Answer, Question
from dream_jax.nn.batches import BatchPlan, Row, group_rows
from dream_jax.prompting.prompter import Prompter
from dream_jax.prompting.trees import describe

_MOST_PADDING = 0.1  # The share of an epoch's tokens that may be spent on sparing a shape.
_MOST_REPACKED = 1000  # Batches. More repay a program for each length.


def row_length_for(size: int, base: int) -> int:
    """The first of 1, 2, 3, 4, 6, 8, 12... times `base` that fits. Each costs a compilation."""
    needed = -(-size // base)
    power = 1 << (needed - 1).bit_length()
    return base * (3 * power // 4 if power >= 4 and needed <= 3 * power // 4 else power)


def _snug_length(size: int) -> int:
    """A multiple of 32, with four sizes to each doubling, so that compilation stays bounded."""
    step = max(32, 1 << max(0, (size - 1).bit_length() - 3))
    return -(-size // step) * step


def pack(
    sizes: Sequence[int], order: Sequence[int], base: int, prefix: int = 0
) -> dict[int, list[Row]]:
    """Best-fit packing. Long trees open their rows first, so that short ones fill them up.

    A prefix opens every row, and takes at most half of it. Longer rows would repeat it less, but
    would lose as much to attention.
    """
    lengths = [row_length_for(prefix + max(size, prefix), base) for size in sizes]
    rows: dict[int, list[Row]] = defaultdict(list)
    open_rows: dict[int, list[list[int]]] = {}  # By the room that is left in them.
    rooms: list[int] = []  # The keys of open_rows, sorted.
    for tree in sorted(order, key=lambda tree: -lengths[tree]):
        tightest = bisect.bisect_left(rooms, sizes[tree])
        if tightest == len(rooms):
            room = lengths[tree] - prefix
            row: list[int] = []
            rows[lengths[tree]].append(row)
        else:
            room = rooms[tightest]
            row = open_rows[room].pop()
            if not open_rows[room]:
                del open_rows[room], rooms[tightest]
        row.append(tree)
        room -= sizes[tree]
        if room not in open_rows:
            open_rows[room] = []
            bisect.insort(rooms, room)
        open_rows[room].append(row)
    return rows


def _padded_to_fewer_shapes(plans: list[BatchPlan]) -> list[BatchPlan]:
    """Batches of a rare length take the next longer one. Each keeps its questions."""
    spare = _MOST_PADDING * sum(plan.size * plan.length for plan in plans)
    counts = Counter((plan.length, plan.size) for plan in plans)
    lengths: dict[int, int] = {}
    longer, longer_size = max(counts)
    for length, size in sorted(counts, reverse=True):
        padding = counts[length, size] * size * (longer - length)
        if size == longer_size and padding <= spare:
            spare -= padding
        else:
            longer, longer_size = length, size
        lengths[length] = longer
    return [dataclasses.replace(plan, length=lengths[plan.length]) for plan in plans]


class PackedTrees:
    """The choice learner's `Examples`."""

    def __init__(self, prompter: Prompter, questions: Sequence[Question], few_shapes: bool = False):
        """`few_shapes` is for a device that compiles a shape in the time of hundreds of steps."""
        self._prompter = prompter
        self._few_shapes = few_shapes
        self.trees = trees = prompter.trees(questions)
        self._marked: dict[str, np.generic] = {
            name: np.int32(0) if name in prompter.fields else np.float32(0)
            for name, _ in prompter.carried
        }
        if not prompter.config.share_dialogue:
            self._marked["part"] = np.int8(0)
        self.prefix = len(trees[0].trunk.prefix) if trees else 0
        self.sizes = [tree.size for tree in trees]
        self.truncated = sum(branch.truncated for tree in trees for branch in tree.branches)

    def plan(self, rows: int, length: int, rng: np.random.Generator | None) -> list[BatchPlan]:
        order = np.argsort(self.sizes)[::-1] if rng is None else rng.permutation(len(self.sizes))
        packed = pack(self.sizes, order.tolist(), length, self.prefix)
        # A batch of longer rows has fewer, so that it needs about the same memory.
        fewest = min(rows, self._prompter.train.min_rows)
        sizes = {each: max(fewest, rows * length // each) for each in packed}
        plans = group_rows(packed, sizes, rng)
        if rng is None and len(plans) == 1 and len(plans[0].rows) == 1:
            snug = _snug_length(self.prefix + sum(self.sizes))
            return [BatchPlan(plans[0].rows, 1, min(snug, plans[0].length))]
        if not self._few_shapes or len(packed) < 2:
            return plans
        if rng is not None:
            return _padded_to_fewer_shapes(plans)
        # Scores do not depend on the batches, so one length can serve, at some cost in attention.
        longest = max(packed)
        if longest <= 4 * length and len(plans) <= _MOST_REPACKED:
            return self.plan(max(1, rows * length // longest), longest, None)
        return plans

    def arrays(self, rows: Sequence[Row], length: int) -> dict[str, np.ndarray]:
        trees = [[self.trees[tree] for tree in row] for row in rows]
        return lay_out(trees, length, self._marked, self._prompter.backbone.architecture.causal)

    def answers(self, row: Row, scores: np.ndarray) -> Iterator[tuple[int, Answer]]:
        at = self.prefix
        for tree in row:
            for branch, columns in option_columns(self.trees[tree], at):
                yield branch.index, Answer(tuple(scores[columns].tolist()), branch.truncated)
            at += self.sizes[tree]

    def show(self) -> str:
        """The first short tree whose turns differ in their marks, or else the shortest."""
        telling = (
            t
            for t in self.trees
            if t.size < 200 and any(len(set(marks) - {0}) > 1 for marks in t.trunk.marks)
        )
        tree = next(telling, None) or min(self.trees, key=lambda tree: tree.size)
        return describe(self._prompter.backbone, self._prompter.fields, tree)
