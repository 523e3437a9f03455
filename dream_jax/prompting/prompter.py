"""Turns questions into trees of tokens."""

import dataclasses
import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from dream_jax.data.types import Dialogue, Question, data_hash, without_dialogues
from dream_jax.errors import UserError
from dream_jax.prompting.chat import chat_frames, with_aliases
from dream_jax.prompting.marks import Input, Piece, TokenField, marked_fields
from dream_jax.prompting.prompts import (
    ADDED_NAMES,
    Settings,
    TextModel,
    Wording,
    prompt_of,
    shot_questions,
)
from dream_jax.prompting.tokens import Ids, Texts, Tokeniser, Tokens
from dream_jax.prompting.trees import PARTS, Branch, Tree, Trunk, grow_trees
from dream_jax.prompting.truncation import TurnIndex, shortened

Rows = Sequence[Sequence]  # Some tokens, and then their values of each field.


class Prompter:
    def __init__(self, backbone: TextModel, config: Settings):
        self.backbone, self.config, self.train = backbone, config.model, config.train
        prompt, arch, tokenizer = prompt_of(config), backbone.architecture, backbone.tokenizer
        tokenizer.encode_special_tokens = True  # Text that spells one stays text.
        tokenizer.no_truncation()
        tokenizer.no_padding()
        self.fields = marked_fields(config)
        self.carried: list[tuple[str, TokenField | Input]] = list(self.fields.items())
        self.carried += config.added("inputs").items()
        self.budget = min(self.config.max_tokens or arch.context, arch.context)
        shots = shot_questions(backbone.shots)
        shots = without_dialogues(shots) if config.hide_dialogue else shots
        frames = ["", *["", "\n\n"] * len(shots), ""]
        self.tokeniser, aliased = Tokeniser(tokenizer), frames
        if prompt.chat and backbone.chat:
            frames = chat_frames(backbone.chat, len(shots), backbone.name)
            self.tokeniser, aliased = with_aliases(tokenizer, frames)
        self.wording = Wording(prompt, self.config, shots, aliased)
        written = self.wording._replace(frames=frames)
        is_added = self.config.prompt in config.added("prompts")
        self.resources = {
            "backbone": backbone.name,
            "revision": backbone.revision,
            # A plug-in's prompt may not take a made-up question. The hash of its file names it.
            "prompt": self.config.prompt if is_added else written.pattern(),
            "tokenised": "whole" if backbone.whole_text else "apart",
        }
        if shots:
            self.resources |= {"shots": "; ".join(map(str, shots)), "shots_hash": data_hash(shots)}
        # The paper's start, delimiter and end tokens follow the backbone's own rows.
        self.added_tokens = len(ADDED_NAMES) if prompt.added_tokens else 0
        added = list(range(arch.vocabulary, arch.vocabulary + self.added_tokens))
        # Some tokenizers open every text with a BOS token. A chat template writes its own.
        probe = tokenizer.encode("a" if backbone.whole_text else "")
        has_bos = probe.special_tokens_mask[:1] == [1] and not prompt.chat
        self.start = (probe.ids[:1] if has_bos else []) + added[:1]
        self.delimiter, self.end = added[1:2], added[2:]
        self.closing: Ids = []  # Of the dialogue.

    def tokenise(
        self, opening: str, dialogues: Mapping[Dialogue, Sequence[str]], asked: Sequence[Texts]
    ) -> tuple[Ids, list[Tokens]]:
        split = self.tokeniser.whole if self.backbone.whole_text else self.tokeniser.apart
        return split(opening, dialogues, asked)

    def shaped(self, trunk: Trunk, branch: Branch, lead: int) -> tuple[Trunk, Branch]:
        """An encoder reads them in another form. `lead` tokens come before the turns."""
        return trunk, branch

    def trees(self, questions: Sequence[Question]) -> list[Tree]:
        dialogues = dict.fromkeys(question.dialogue for question in questions)
        opening, tokens = self.tokenise(
            self.wording.opening(),
            {dialogue: self.wording.turns(dialogue) for dialogue in dialogues},
            [self.wording.texts(question) for question in questions],
        )
        # Each row holds an opening once. The start tokens alone are not worth sharing.
        prefix, start = ((*self.start, *opening), []) if opening else ((), self.start)
        index_of, unmarked = functools.cache(TurnIndex), [0] * len(self.closing)

        # Questions share a trunk when they have one dialogue, one view of it and one cut.
        groups: dict[tuple[object, Trunk], list[Branch]] = defaultdict(list)
        bare: list[Tree] = []
        for n, (question, own) in enumerate(zip(questions, tokens, strict=True)):
            if question.is_bare:
                bare += self._windows(n, question, own, start, prefix)
                continue
            room = self._room(question, own, len(prefix) + len(start) + len(self.closing))
            if is_cut := sum(map(len, own.turns)) > room:
                turns = shortened(question, own.turns, room, self.config.truncation, index_of)
            else:
                turns = dict(enumerate(own.turns))
            lead, asked = start + own.lead, own.question + self.delimiter
            options = [option + self.end for option in own.options]
            marks = self._marks(question, turns, asked, options)
            trunk = Trunk(
                joined([lead, *turns.values(), self.closing]),
                tuple(joined([[0] * len(lead), *each[: len(turns)], unmarked]) for each in marks),
                prefix,
            )
            scored = self.wording.asked(question).options
            branch = Branch(
                index=n,
                tokens=asked,
                options=options,
                marks=[joined(each[len(turns) :]) for each in marks],
                option_weights=list(map(self._option_weight, scored, options)),
                targets=question.targets,
                truncated=is_cut,
            )
            trunk, branch = self.shaped(trunk, branch, len(lead))
            groups[question.dialogue, trunk].append(branch)
        return [
            tree
            for (_, trunk), branches in groups.items()
            for tree in grow_trees(trunk, branches, self.train.row_length)
        ] + bare

    def _windows(
        self, index: int, question: Question, own: Tokens, start: Ids, prefix: tuple[int, ...]
    ) -> Iterator[Tree]:
        """All of a dialogue that has no questions, in even pieces that each fit a row."""
        lead, tokens = start + own.lead, joined(own.turns)
        marks = [joined(x) for x in self._marks(question, dict(enumerate(own.turns)), [], [])]
        room = max(2, min(self.train.row_length, self.budget - len(prefix)) - len(lead))
        count = math.ceil(len(tokens) / room)
        branch = Branch(index, (), (), [()] * len(marks), (), (), truncated=False)
        for n in range(count):
            piece = slice(n * len(tokens) // count, (n + 1) * len(tokens) // count)
            carried = tuple(joined([[0] * len(lead), each[piece]]) for each in marks)
            yield Tree(Trunk(joined([lead, tokens[piece]]), carried, prefix), [branch])

    def _marks(
        self, question: Question, turns: dict[int, Ids], asked: Ids, options: list[Ids]
    ) -> list[Sequence[Sequence[float]]]:
        """For each field and input, for each piece, each token's value."""
        if not self.carried:
            return []
        tokenizer = self.backbone.tokenizer
        pieces = [
            *(Piece("turn", n, ids, tokenizer) for n, ids in turns.items()),
            Piece("question", 0, asked, tokenizer),
            *(Piece("option", n, ids, tokenizer) for n, ids in enumerate(options)),
        ]
        return [each.values(name, question, pieces) for name, each in self.carried]

    def _room(self, question: Question, own: Tokens, before: int) -> int:
        """The tokens left for the dialogue. Nothing else is ever cut."""
        asked = len(own.question + self.delimiter)
        options = [len(option + self.end) for option in own.options]
        if not asked or not all(options):
            raise UserError(f"In {question}, the tokenizer reads no token in one of the texts.")
        needed = before + len(own.lead) + asked + max(options)
        if needed > self.budget:
            shots = self.config.shots
            raise UserError(
                f"In {question}, {'the shots, ' if shots else ''}the question and its longest "
                f"option take {needed} tokens, and the model reads {self.budget}. "
                f"{'Lower config.model.shots' if shots else 'Shorten them'}, or raise "
                "config.model.max_tokens if the backbone's context allows."
            )
        if not self.config.share_dialogue:  # Each longer option then cuts its own copy further.
            needed -= max(options) - min(options)
        return min(self.budget - needed, self.config.dialogue_tokens or self.budget)

    def _option_weight(self, text: str, ids: Ids) -> float:
        lengths = {"none": 1, "tokens": len(ids), "characters": len(text)}
        return 1 / lengths[self.config.length_normalisation]


class PairPrompter(Prompter):
    """An encoder reads a pair of texts: the turns, and then the question with one option."""

    def __init__(self, backbone: TextModel, config: Settings):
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


def joined(pieces: Sequence[Sequence]) -> tuple:
    return tuple(itertools.chain.from_iterable(pieces))
