"""Turns a tree back into text, so that a person can check what the model reads."""

import itertools
from collections.abc import Mapping, Sequence

from dream_jax.choice.backbone import Backbone
from dream_jax.prompting.marks import TokenField
from dream_jax.prompting.trees import Tree

ADDED_NAMES = ("[start]", "[delimiter]", "[end]")


def describe(backbone: Backbone, fields: Mapping[str, TokenField], tree: Tree) -> str:
    """The tree's first question, decoded from its tokens, beside the marks that they carry."""

    def tags(marks: Sequence[int]) -> list[str]:
        return [
            field.labels[mark - 1] if mark <= len(field.labels) else f"{name}={mark}"
            for (name, field), mark in zip(fields.items(), marks, strict=True)
            if mark
        ]

    trunk, branch = tree.trunk, tree.branches[0]
    parts: list[tuple[list[str], Sequence[int]]] = [(["opening"], trunk.prefix)]
    columns = zip(trunk.tokens, *trunk.marks, strict=True)
    for marks, run in itertools.groupby(columns, key=lambda column: column[1:]):
        parts.append((tags(marks), [column[0] for column in run]))
    parts.append(([*tags(branch.marks), "question"], branch.tokens))
    for n, option in enumerate(branch.options):
        parts.append((["answer" if n == branch.label else "option"], option))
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
