"""Turns a tree back into text, so that a person can check what the model reads."""

import itertools
from collections.abc import Mapping, Sequence

from dream_jax.prompting.backbone import Backbone
from dream_jax.prompting.marks import TokenField
from dream_jax.prompting.trees import Tree

ADDED_NAMES = ("[start]", "[delimiter]", "[end]")


def describe(backbone: Backbone, fields: Mapping[str, TokenField], tree: Tree) -> str:
    """The tree's first question, decoded from its tokens, beside the marks that they carry."""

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


def _decode(backbone: Backbone, ids: Sequence[int]) -> str:
    first_added = backbone.architecture.vocabulary
    return "".join(
        "".join(ADDED_NAMES[token - first_added] for token in run)
        if added
        else backbone.tokenizer.decode(list(run), skip_special_tokens=False)
        for added, run in itertools.groupby(ids, key=lambda token: token >= first_added)
    )
