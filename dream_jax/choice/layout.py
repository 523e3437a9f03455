"""Lays trees out in rows, depth first, as the arrays that the model reads.

Python only lists the chains of tokens. NumPy then fills each array for the whole batch at once.
"""

from collections.abc import Iterator, Mapping, Sequence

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
_COLUMNS = 10  # The numbers that `_Listing` keeps for a chain.


class _Listing:
    """A batch's chains in order: prefixes, trunks, questions and options.

    Within a chain each token is the parent of the next. Flat lists of numbers give the garbage
    collector no work.
    """

    def __init__(self, fields: int):
        self.chains: list[float] = []
        self.tokens: list[int] = []
        self.marks: list[list[float]] = [[] for _ in range(fields)]
        self.paths: list[int] = []  # For each option, the numbers of the four chains that it reads.
        self.shares: list[float] = []  # For each option, one token's share of the loss.

    def add_row(self, row: int, trees: Sequence[Tree]) -> None:
        at, opening = 0, trees[0].trunk.prefix

        def chain(
            part: str, tokens: Sequence[int], position: int, parent: int, end: int, *scoring: float
        ) -> int:
            """Takes its first token's position and parent, and returns the chain's number."""
            nonlocal at
            self.tokens += tokens
            self.chains += row, at, len(tokens), PARTS.index(part), position, parent, end
            self.chains += scoring or (-1, 0, 0)
            at += len(tokens)
            return len(self.chains) // _COLUMNS - 1

        prefix = chain("opening", opening, 0, 0, len(opening) + sum(tree.size for tree in trees))
        for marks in self.marks:
            marks += [0] * len(opening)
        for tree in trees:
            depth = len(opening)
            trunk = chain("dialogue", tree.trunk.tokens, depth, depth - 1, at + tree.size)
            depth += len(tree.trunk.tokens)
            tip = at - 1 if tree.trunk.tokens else len(opening) - 1
            for marks, own in zip(self.marks, tree.trunk.marks, strict=True):
                marks += own
            for branch in tree.branches:
                start, asked = at, len(branch.tokens)
                question = chain("question", branch.tokens, depth, tip, at + branch.size)
                for marks, values in zip(self.marks, branch.marks, strict=True):
                    marks += values
                if not branch.options:
                    self.paths += prefix, trunk, question, question  # Which is empty.
                    self.shares.append(1 / max(1, depth - 1))
                for n, ids in enumerate(branch.options):
                    scoring = start, branch.targets[n], branch.option_weights[n]
                    place = depth + asked, start + asked - 1, at + len(ids)
                    option = chain("option", ids, *place, *scoring)
                    self.paths += prefix, trunk, question, option
                    predicted = depth + asked + len(ids) - 1  # The whole sequence but its root.
                    self.shares.append(1 / (len(branch.options) * predicted))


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

    *table, target, option_weight = np.fromiter(listing.chains, float).reshape(-1, _COLUMNS).T
    row, start, size, part, position, parent, end, question = np.array(table, np.int32)
    weight = np.zeros(len(size), np.float32)
    np.add.at(weight, listing.paths, np.repeat(listing.shares, 4))
    is_real = np.arange(length) < np.bincount(row, size, len(rows))[:, None]
    column = fields["parent"][is_real]
    values = {
        "token": np.fromiter(listing.tokens, np.int32),
        "part": np.repeat(part, size),
        "position": column + np.repeat(position - start, size),
        "end": np.repeat(end, size),
        "parent": column - 1,
        "weight": np.repeat(weight, size),
        "option_weight": np.repeat(option_weight.astype(np.float32), size),
        **{
            name: np.fromiter(own, fields[name].dtype)
            for name, own in zip(marked, listing.marks, strict=True)
        },
    }
    for name, value in values.items():
        fields[name][is_real] = value
    held = size > 0
    first, last = (row[held], start[held]), (row[held], (start + size - 1)[held])
    fields["parent"][first] = np.where(position > 0, parent, start)[held]
    fields["question"][last], fields["target"][last] = question[held], target[held]
    fields["weight"][fields["position"] == 0] = 0
    if not causal:  # A piece sees all of itself. An option opens with its own first token.
        fields["first"][is_real] = np.repeat(start, size)
        is_leaf = (part == PARTS.index("option")) & (position > 0)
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
