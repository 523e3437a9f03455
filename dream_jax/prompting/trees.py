"""A dialogue, its questions and their options as one tree of tokens."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

PARTS = ("padding", "opening", "dialogue", "question", "option")


@dataclass(frozen=True)
class Trunk:
    """A dialogue as some of its questions see it."""

    tokens: tuple[int, ...]
    marks: tuple[tuple[float, ...], ...]  # For each field and input, each token's value.
    # What comes before it, such as shots. The trees of a row all grow from one copy.
    prefix: tuple[int, ...] = field(default=(), compare=False)


@dataclass(frozen=True)
class Branch:
    """A question and its options."""

    index: int  # In the list of questions that was encoded.
    tokens: Sequence[int]
    options: Sequence[Sequence[int]]
    marks: Sequence[Sequence[float]]  # As a trunk's, through the question and then each option.
    option_weights: Sequence[float]
    targets: Sequence[float]  # Each option's share of the right answer. All 0 if none is known.
    truncated: bool

    @functools.cached_property
    def size(self) -> int:
        return len(self.tokens) + sum(map(len, self.options))


@dataclass(frozen=True)
class Tree:
    trunk: Trunk
    branches: Sequence[Branch]

    @functools.cached_property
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
