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
    truncated: bool = False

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
    trunk, branch = tree.trunk, tree.branches[0]
    names = [("", 0)] * len(trunk.tokens) + [("question", 0)] * len(branch.tokens)
    for n, (option, target) in enumerate(zip(branch.options, branch.targets, strict=True)):
        names += [("answer" if target > 0.5 else "option", n)] * len(option)
    tokens = itertools.chain(trunk.tokens, branch.tokens, *branch.options)
    marks = [(*a, *b) for a, b in zip(trunk.marks, branch.marks, strict=True)][: len(fields)]
    parts: list[tuple[str, Sequence[int]]] = [("opening", trunk.prefix)]
    columns = zip(tokens, names, *marks, strict=True)
    for ((part, _), *own), run in itertools.groupby(columns, key=lambda column: column[1:]):
        tags = [
            field.labels[mark - 1] if mark <= len(field.labels) else f"{name}={mark}"
            for (name, field), mark in zip(fields.items(), own, strict=True)
            if mark
        ]
        parts.append((" ".join([*tags, part]).strip(), [column[0] for column in run]))
    width = max(10, *(len(title) for title, _ in parts))
    lines = ((title, x) for title, ids in parts for x in _decode(backbone, ids).splitlines())
    return "\n".join(f"{title:>{width}} | {line}" for title, line in lines)


def _decode(backbone: TextModel, ids: Sequence[int]) -> str:
    first_added = backbone.architecture.vocabulary
    return "".join(
        "".join(ADDED_NAMES[token - first_added] for token in run)
        if added
        else backbone.tokenizer.decode(list(run), skip_special_tokens=False)
        for added, run in itertools.groupby(ids, key=lambda token: token >= first_added)
    )
