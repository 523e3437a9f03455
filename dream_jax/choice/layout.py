"""Lays trees out in rows, depth first, as the arrays that the model reads.

Python only lists the chains of tokens. NumPy then fills each array for the whole batch at once.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from dream_jax.prompting.trees import PARTS, Branch, Tree

# What each token carries beside its marks and inputs, and the value that padding has.
FIELDS = {
    "token": np.int32(0),
    "part": np.int8(0),  # Its place in PARTS.
    "position": np.int32(0),  # Depth in the tree.
    "first": np.int32(0),  # The first token that sees it.
    "end": np.int32(0),  # The index just past its subtree, and so past the last that sees it.
    "parent": np.int32(0),  # The token that predicts it. A root is its own parent.
    "weight": np.float32(0),  # Its share of the language-model loss: 1 a question or bare text.
    "option_weight": np.float32(0),  # Its share of an option's log-likelihood.
    "question": np.int32(-1),  # On an option's last token: where its question starts.
    "target": np.float32(0),  # On an option's last token: its share of the right answer.
}


class _Chain(NamedTuple):
    """A prefix, trunk, question or option. Within one, each token is the parent of the next."""

    row: int
    start: int
    size: int
    part: int
    position: int  # Its first token's, as is the parent.
    parent: int
    end: int
    question: int = -1
    target: float = 0
    option_weight: float = 0


_CHAIN = np.dtype(list(_Chain.__annotations__.items()))


class _Listing:
    """A batch's chains, tokens and marks, in the order of their places."""

    def __init__(self, fields: int):
        self.chains: list[_Chain] = []
        self.tokens: list[int] = []
        self.marks: list[list[float]] = [[] for _ in range(fields)]
        self.paths: list[int] = []  # For each option, the numbers of the four chains that it reads.
        self.shares: list[float] = []  # For each option, one token's share of the loss.

    def add_row(self, row: int, trees: Sequence[Tree]) -> None:
        at = 0

        def chain(
            part: str, tokens: Sequence[int], position: int, parent: int, end: int, **scoring: Any
        ) -> int:
            """Returns the chain's number."""
            nonlocal at
            self.tokens += tokens
            place = PARTS.index(part)
            self.chains.append(
                _Chain(row, at, len(tokens), place, position, parent, end, **scoring)
            )
            at += len(tokens)
            return len(self.chains) - 1

        opening = trees[0].trunk.prefix
        prefix = chain("opening", opening, 0, 0, len(opening) + sum(tree.size for tree in trees))
        self._mark([[0] * len(opening)] * len(self.marks))
        for tree in trees:
            spoken = tree.trunk.tokens
            trunk = chain("dialogue", spoken, len(opening), len(opening) - 1, at + tree.size)
            depth = len(opening) + len(spoken)
            tip = at - 1 if spoken else len(opening) - 1
            self._mark(tree.trunk.marks)
            for branch in tree.branches:
                start, asked = at, len(branch.tokens)
                question = chain("question", branch.tokens, depth, tip, at + branch.size)
                self._mark(branch.marks)
                if not branch.options:
                    self.paths += prefix, trunk, question, question  # Which is empty.
                    self.shares.append(1 / max(1, depth - 1))
                for n, ids in enumerate(branch.options):
                    option = chain(
                        "option",
                        ids,
                        position=depth + asked,
                        parent=start + asked - 1,
                        end=at + len(ids),
                        question=start,
                        target=branch.targets[n],
                        option_weight=branch.option_weights[n],
                    )
                    self.paths += prefix, trunk, question, option
                    predicted = depth + asked + len(ids) - 1  # The whole sequence but its root.
                    self.shares.append(1 / (len(branch.options) * predicted))

    def _mark(self, fields: Sequence[Sequence[float]]) -> None:
        for marks, values in zip(self.marks, fields, strict=True):
            marks += values


def lay_out(
    rows: Sequence[Sequence[Tree]],
    length: int,
    marked: Mapping[str, np.generic],
    causal: bool = True,
) -> dict[str, np.ndarray]:
    """Each row holds the prefix, each tree, and then padding, which attends only to itself."""
    padding = {**FIELDS, **marked}
    fields = {name: np.full((len(rows), length), value) for name, value in padding.items()}
    fields["parent"][:] = fields["first"][:] = np.arange(length)
    fields["end"][:] = np.arange(length) + 1
    listing = _Listing(len(marked))
    for n, trees in enumerate(rows):
        if trees:
            listing.add_row(n, trees)
    if not listing.chains:
        return fields

    chains = np.fromiter(listing.chains, _CHAIN).view(np.recarray)
    row, start, size = chains.row, chains.start, chains["size"]
    weight = np.zeros(len(chains), np.float32)
    np.add.at(weight, listing.paths, np.repeat(listing.shares, 4))
    is_real = np.arange(length) < np.bincount(row, size, len(rows))[:, None]
    column = fields["parent"][is_real]
    values = {
        "token": np.fromiter(listing.tokens, np.int32),
        "part": np.repeat(chains.part, size),
        "position": column + np.repeat(chains.position - start, size),
        "end": np.repeat(chains.end, size),
        "parent": column - 1,
        "weight": np.repeat(weight, size),
        "option_weight": np.repeat(chains.option_weight, size),
    }
    for name, marks in zip(marked, listing.marks, strict=True):
        values[name] = np.fromiter(marks, fields[name].dtype)
    for name, value in values.items():
        fields[name][is_real] = value
    held = size > 0
    first, last = (row[held], start[held]), (row[held], (start + size - 1)[held])
    fields["parent"][first] = np.where(chains.position > 0, chains.parent, start)[held]
    fields["question"][last] = chains.question[held]
    fields["target"][last] = chains.target[held]
    fields["weight"][fields["position"] == 0] = 0
    if not causal:  # A piece sees all of itself. An option opens with its own first token.
        fields["first"][is_real] = np.repeat(start, size)
        is_leaf = (chains.part == PARTS.index("option")) & (chains.position > 0)
        fields["position"][is_real] -= np.repeat(is_leaf, size)
        fields["position"][row[is_leaf], start[is_leaf]] = 0
    return fields


def option_columns(tree: Tree, start: int) -> Iterator[tuple[Branch, list[int]]]:
    """For each question, the index in the row of each option's last token."""
    at = start + len(tree.trunk.tokens)
    for branch in tree.branches:
        ends = at + len(branch.tokens) + np.cumsum([len(option) for option in branch.options])
        yield branch, (ends - 1).tolist()
        at += branch.size
