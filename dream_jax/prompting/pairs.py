"""An encoder reads a pair of texts: the turns, and then the question with one option."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence

from dream_jax.config import Config
from dream_jax.data.types import Dialogue
from dream_jax.errors import UserError
from dream_jax.prompting.backbone import Backbone
from dream_jax.prompting.prompter import Prompter, joined
from dream_jax.prompting.tokens import Ids, Texts, Tokens
from dream_jax.prompting.trees import PARTS, Branch, Trunk

Rows = Sequence[Sequence]  # Some tokens, and then their values of each field.


class PairPrompter(Prompter):
    def __init__(self, backbone: Backbone, config: Config):
        super().__init__(backbone, config)
        probe = backbone.tokenizer.encode("a", "b")
        owners = probe.sequence_ids
        first, second = ([n for n, owner in enumerate(owners) if owner == x] for x in (0, 1))
        if first[0] != 1 or second[-1] + 1 == len(owners):
            raise UserError(
                f"{backbone.name}: the tokenizer must open a pair of texts with a classification "
                "token, and close it with a separator."
            )
        self.start, self.closing = probe.ids[:1], probe.ids[first[-1] + 1 : second[0]]
        self.end = probe.ids[second[-1] + 1 :]

    def tokenise(
        self, opening: str, dialogues: Mapping[Dialogue, Sequence[str]], asked: Sequence[Texts]
    ) -> tuple[Ids, list[Tokens]]:
        return [], self.tokeniser.paired(opening, dialogues, asked)

    def shaped(self, trunk: Trunk, branch: Branch, lead: int) -> tuple[Trunk, Branch]:
        ends = list(itertools.accumulate(map(len, [branch.tokens, *branch.options])))
        # For the question and each option: its tokens, and then its values of each field.
        asked, *options = (
            [tokens, *(each[end - len(tokens) : end] for each in branch.marks)]
            for tokens, end in zip([branch.tokens, *branch.options], ends, strict=True)
        )
        if self.config.share_dialogue:  # Each option opens with its own classification token.
            leaves = [_in_turn([self.start, *[[0]] * len(branch.marks)], each) for each in options]
            return trunk, _with(branch, asked, leaves)
        said = [trunk.tokens, *trunk.marks]
        leaves = [self._sequence(said, asked, each, lead) for each in options]
        whole = len(trunk.tokens) + len(branch.tokens) + max(map(len, branch.options))
        branch = dataclasses.replace(branch, truncated=branch.truncated or whole > self.budget)
        nothing: Rows = [()] * len(leaves[0])
        return Trunk((), ((),) * len(nothing[1:])), _with(branch, nothing, leaves)

    def _sequence(self, said: Rows, asked: Rows, option: Rows, lead: int) -> Rows:
        """With a copy of the dialogue that is cut to this option's room, and each token's part."""
        named = {"dialogue": said, "question": asked, "option": option}
        rows = _in_turn(*([*x, [PARTS.index(name)] * len(x[0])] for name, x in named.items()))
        extra = max(0, len(rows[0]) - self.budget)
        start = (
            lead if self.config.truncation == "end" else len(said[0]) - len(self.closing) - extra
        )
        return [[*row[:start], *row[start + extra :]] for row in rows]


def _in_turn(*pieces: Rows) -> Rows:
    return [joined(row) for row in zip(*pieces, strict=True)]


def _with(branch: Branch, asked: Rows, options: Sequence[Rows]) -> Branch:
    tokens, marks = [each[0] for each in options], _in_turn(asked, *options)[1:]
    return dataclasses.replace(branch, tokens=asked[0], options=tokens, marks=marks)
