"""A dialogue, its questions and their options as one tree of tokens."""

import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from dream_jax.prompting.marks import TokenField
from dream_jax.prompting.prompts import ADDED_NAMES, TextModel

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

    def path(self, option: int, names: Sequence[str]) -> dict[str, list]:
        """What one option of the first question reads: each `token`, its `part`, and its marks."""
        trunk, branch = self.trunk, self.branches[0]
        pieces = trunk.prefix, trunk.tokens, branch.tokens, branch.options[option]
        found: dict[str, list] = {
            "token": [token for piece in pieces for token in piece],
            "part": [part for part, piece in enumerate(pieces, start=1) for _ in piece],
        }
        asked, unmarked = len(branch.tokens), [0] * len(trunk.prefix)
        start = asked + sum(map(len, branch.options[:option]))
        for name, said, rest in zip(names, trunk.marks, branch.marks, strict=False):
            found[name] = [*unmarked, *said, *rest[:asked], *rest[start:][: len(pieces[-1])]]
        return found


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


def describe(backbone: TextModel, fields: Mapping[str, TokenField], tree: Tree) -> str:
    """The tree's first question as text again, beside its marks, for a person to check."""

    def tags(marks: Sequence[float]) -> list[str]:
        return [
            field.labels[mark - 1] if mark <= len(field.labels) else f"{name}={mark}"
            for (name, field), mark in zip(fields.items(), map(int, marks), strict=True)
            if mark
        ]

    trunk, branch = tree.trunk, tree.branches[0]
    names = [""] * len(trunk.tokens) + ["question"] * len(branch.tokens)
    pieces = [0] * len(names)  # So that two options never join on one line.
    for n, (option, target) in enumerate(zip(branch.options, branch.targets, strict=True)):
        names += ["answer" if target > 0.5 else "option"] * len(option)
        pieces += [n] * len(option)
    tokens = itertools.chain(trunk.tokens, branch.tokens, *branch.options)
    marks = [(*a, *b) for a, b in zip(trunk.marks, branch.marks, strict=True)][: len(fields)]
    parts: list[tuple[list[str], Sequence[int]]] = [(["opening"], trunk.prefix)]
    columns = zip(tokens, pieces, names, *marks, strict=True)
    for (_, name, *own), run in itertools.groupby(columns, key=lambda column: column[1:]):
        parts.append(([*tags(own), *name.split()], [column[0] for column in run]))
    width = max(10, *(len(" ".join(words)) for words, _ in parts))
    return "\n".join(
        f"{' '.join(words):>{width}} | {line}"
        for words, ids in parts
        for line in _decode(backbone, ids).splitlines()
    )


def _decode(backbone: TextModel, ids: Sequence[int]) -> str:
    first_added = backbone.architecture.vocabulary
    return "".join(
        "".join(ADDED_NAMES[token - first_added] for token in run)
        if added
        else backbone.tokenizer.decode(list(run), skip_special_tokens=False)
        for added, run in itertools.groupby(ids, key=lambda token: token >= first_added)
    )
