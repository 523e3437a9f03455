"""Lays trees out in rows, depth first, as the arrays that the model reads.

A prefix, trunk, question or option is a chain, in which each token is the parent of the next.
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
    for n, trees in enumerate(rows):
        if trees:
            _fill({name: x[n] for name, x in fields.items()}, trees, list(marked), causal)
    fields["weight"][fields["parent"] == np.arange(length)] = 0  # Nothing predicts a root.
    return fields


def _fill(
    row: dict[str, np.ndarray], trees: Sequence[Tree], marked: list[str], causal: bool
) -> None:
    at = 0

    def chain(part: str, tokens: Sequence[int], depth: int, parent: int, end: int) -> slice:
        nonlocal at
        own = slice(at, at + len(tokens))
        if tokens:
            row["token"][own] = tokens
            row["part"][own] = PARTS.index(part)
            row["position"][own] = np.arange(depth, depth + len(tokens))
            row["end"][own] = end
            row["parent"][own] -= 1
            row["parent"][at] = parent if depth else at
            if not causal:  # A piece sees all of itself.
                row["first"][own] = at
        at = own.stop
        return own

    def mark(start: int, marks: Sequence[Sequence[float]]) -> None:
        for name, values in zip(marked, marks, strict=True):
            row[name][start:at] = values

    opening = trees[0].trunk.prefix
    prefix = chain("opening", opening, 0, 0, len(opening) + sum(tree.size for tree in trees))
    for tree in trees:
        trunk = chain("dialogue", tree.trunk.tokens, prefix.stop, prefix.stop - 1, at + tree.size)
        mark(trunk.start, tree.trunk.marks)
        depth = len(opening) + len(tree.trunk.tokens)
        tip = (trunk if tree.trunk.tokens else prefix).stop - 1
        for branch in tree.branches:
            question = chain("question", branch.tokens, depth, tip, at + branch.size)
            fork = depth + len(branch.tokens)
            shared = 0.0 if branch.options else 1 / max(1, depth - 1)  # Of the loss, by token.
            for n, ids in enumerate(branch.options):
                option = chain("option", ids, fork, question.stop - 1, at + len(ids))
                share = 1 / (len(branch.options) * (fork + len(ids) - 1))
                shared += share
                row["weight"][option] = share
                row["option_weight"][option] = branch.option_weights[n]
                row["question"][at - 1] = question.start
                row["target"][at - 1] = branch.targets[n]
                if fork and not causal:  # It opens with a classification token of its own.
                    row["position"][option] -= 1
                    row["position"][option.start] = 0
            for above in (prefix, trunk, question):
                row["weight"][above] += shared
            mark(question.start, branch.marks)


def option_columns(tree: Tree, start: int) -> Iterator[tuple[Branch, list[int]]]:
    """For each question, the index in the row of each option's last token."""
    at = start + len(tree.trunk.tokens)
    for branch in tree.branches:
        ends = at + len(branch.tokens) + np.cumsum([len(option) for option in branch.options])
        yield branch, (ends - 1).tolist()
        at += branch.size
