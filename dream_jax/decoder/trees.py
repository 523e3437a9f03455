"""Lays out a dialogue, its questions and their options as one tree of tokens, depth first."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

# What each token carries beside its marks from fields.py, and the value that padding has.
FIELDS = {
    "token": np.int32(0),
    "position": np.int32(0),  # Depth in the tree.
    "end": np.int32(0),  # The index just past the token's subtree.
    "parent": np.int32(0),  # The token that predicts it. A root is its own parent.
    "weight": np.float32(0),  # Its share of the language-model loss: 1 for a whole question.
    "option_weight": np.float32(0),  # Its share of an option's log-likelihood.
    "question": np.int32(-1),  # On an option's last token: where its question starts.
    "is_answer": np.bool_(False),  # On the right option's last token.
}


@dataclass(frozen=True)
class Trunk:
    """A dialogue as some of its questions see it."""

    tokens: tuple[int, ...]
    marks: tuple[tuple[int, ...], ...]  # For each field, each token's id.
    # What comes before it, such as shots. The trees of a row all grow from one copy.
    prefix: tuple[int, ...] = field(default=(), compare=False)


@dataclass(frozen=True)
class Branch:
    """A question and its options."""

    index: int  # In the list of questions that was encoded.
    tokens: Sequence[int]
    marks: Sequence[int]  # For each field, the id of all those tokens.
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


def empty_rows(rows: int, length: int, marked: Sequence[str]) -> dict[str, np.ndarray]:
    """Rows of padding, in which each token attends only to itself."""
    values = FIELDS | dict.fromkeys(marked, np.int32(0))
    fields = {name: np.full((rows, length), value) for name, value in values.items()}
    fields["parent"][:] = np.arange(length)
    fields["end"][:] = np.arange(length) + 1
    return fields


def write_row(trees: Sequence[Tree], row: dict[str, np.ndarray], marked: Sequence[str]) -> None:
    """Writes the prefix, and then each tree, into a row of padding."""

    def chain(at: int, tokens: Sequence[int], parent: int | None, end: int) -> slice:
        span = slice(at, at + len(tokens))
        depth = 0 if parent is None else row["position"][parent] + 1
        row["token"][span] = tokens
        row["position"][span] = depth + np.arange(len(tokens))
        row["end"][span] = end
        row["parent"][span] = np.arange(at - 1, span.stop - 1)
        row["parent"][at] = at if parent is None else parent
        return span

    at = len(trees[0].trunk.prefix)
    prefix = chain(0, trees[0].trunk.prefix, None, at + sum(tree.size for tree in trees))
    root = at - 1 if at else None
    for tree in trees:
        trunk = chain(at, tree.trunk.tokens, root, at + tree.size)
        for name, marks in zip(marked, tree.trunk.marks, strict=True):
            row[name][trunk] = marks
        at = trunk.stop
        for branch in tree.branches:
            fork = trunk.stop - 1 if tree.trunk.tokens else root
            question = chain(at, branch.tokens, fork, at + branch.size)
            for name, mark in zip(marked, branch.marks, strict=True):
                row[name][question] = mark
            at = question.stop
            for n, tokens in enumerate(branch.options):
                option = chain(at, tokens, question.stop - 1, at + len(tokens))
                at = option.stop
                predicted = row["position"][at - 1]  # Every token of the sequence but its root.
                share = 1 / (len(branch.options) * predicted)
                for span in (prefix, trunk, question, option):
                    row["weight"][span] += share
                row["option_weight"][option] = branch.option_weights[n]
                row["question"][at - 1] = question.start
                row["is_answer"][at - 1] = n == branch.label
    row["weight"][row["position"] == 0] = 0


def option_columns(tree: Tree, start: int) -> Iterator[tuple[Branch, list[int]]]:
    """For each question, the index in the row of each option's last token."""
    at = start + len(tree.trunk.tokens)
    for branch in tree.branches:
        ends = at + len(branch.tokens) + np.cumsum([len(option) for option in branch.options])
        yield branch, (ends - 1).tolist()
        at += branch.size
