"""Lays out a dialogue, its questions and their options as one tree of tokens, depth first."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

OUTSIDE, TARGET, REST = 0, 1, 2  # The values of `speaker`.

# What each token carries, and the value that padding has.
FIELDS = {
    "token": np.int32(0),
    "position": np.int32(0),  # Depth in the tree.
    "end": np.int32(0),  # The index just past the token's subtree.
    "parent": np.int32(0),  # The token that predicts it. A root is its own parent.
    "weight": np.float32(0),  # Its share of the language-model loss: 1 for a whole question.
    "speakers": np.int32(OUTSIDE),
    "option_weight": np.float32(0),  # Its share of an option's log-likelihood.
    "question": np.int32(-1),  # On an option's last token: where its question starts.
    "is_answer": np.bool_(False),  # On the right option's last token.
}


@dataclass(frozen=True)
class Trunk:
    """A dialogue as seen from one target speaker."""

    tokens: tuple[int, ...]
    speakers: tuple[int, ...]


@dataclass(frozen=True)
class Branch:
    """A question and its options."""

    index: int  # In the list of questions that was encoded.
    tokens: Sequence[int]
    options: Sequence[Sequence[int]]
    option_weights: Sequence[float]
    label: int | None
    truncated: bool

    @property
    def size(self) -> int:
        return len(self.tokens) + sum(map(len, self.options))


@dataclass(frozen=True)
class Tree:
    trunk: Trunk
    branches: Sequence[Branch]

    @property
    def size(self) -> int:
        return len(self.trunk.tokens) + sum(branch.size for branch in self.branches)


def grow_trees(trunk: Trunk, branches: Sequence[Branch], row_length: int) -> Iterator[Tree]:
    """One tree, or several that repeat the trunk if the questions would make it too long.

    A tree may pass the row length only up to twice its trunk. That bounds both the quadratic
    cost of attention and the cost of repeating the trunk.
    """
    room = max(row_length - len(trunk.tokens), len(trunk.tokens))
    held: list[Branch] = []
    used = 0
    for branch in branches:
        if held and used + branch.size > room:
            yield Tree(trunk, held)
            held, used = [], 0
        held.append(branch)
        used += branch.size
    yield Tree(trunk, held)


def empty_rows(rows: int, length: int) -> dict[str, np.ndarray]:
    """Rows of padding, in which each token attends only to itself."""
    fields = {name: np.full((rows, length), value) for name, value in FIELDS.items()}
    fields["parent"][:] = np.arange(length)
    fields["end"][:] = np.arange(length) + 1
    return fields


def write_tree(tree: Tree, row: dict[str, np.ndarray], start: int) -> int:
    """Writes the tree into a row of padding from `start` on, and returns where it stops."""

    def chain(at: int, tokens: Sequence[int], parent: int | None, end: int) -> slice:
        span = slice(at, at + len(tokens))
        depth = 0 if parent is None else row["position"][parent] + 1
        row["token"][span] = tokens
        row["position"][span] = depth + np.arange(len(tokens))
        row["end"][span] = end
        row["parent"][span] = np.arange(at - 1, span.stop - 1)
        row["parent"][at] = at if parent is None else parent
        return span

    stop = start + tree.size
    trunk = chain(start, tree.trunk.tokens, None, stop)
    row["speakers"][trunk] = tree.trunk.speakers
    at = trunk.stop
    for branch in tree.branches:
        fork = trunk.stop - 1 if tree.trunk.tokens else None
        question = chain(at, branch.tokens, fork, at + branch.size)
        at = question.stop
        for n, tokens in enumerate(branch.options):
            option = chain(at, tokens, question.stop - 1, at + len(tokens))
            at = option.stop
            predicted = row["position"][at - 1]  # Every token of the sequence but its root.
            for span in (trunk, question, option):
                row["weight"][span] += 1 / (len(branch.options) * predicted)
            row["option_weight"][option] = branch.option_weights[n]
            row["question"][at - 1] = question.start
            row["is_answer"][at - 1] = n == branch.label
    row["weight"][start:stop][row["position"][start:stop] == 0] = 0
    return stop


def option_columns(tree: Tree, start: int) -> Iterator[tuple[Branch, list[int]]]:
    """For each question, the index in the row of each option's last token."""
    at = start + len(tree.trunk.tokens)
    for branch in tree.branches:
        ends = at + len(branch.tokens) + np.cumsum([len(option) for option in branch.options])
        yield branch, (ends - 1).tolist()
        at += branch.size
