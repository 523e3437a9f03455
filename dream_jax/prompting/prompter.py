"""Turns questions into trees of tokens."""

import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from dream_jax.data.types import Dialogue, Question, data_hash, without_dialogues
from dream_jax.errors import UserError
from dream_jax.prompting import prompts
from dream_jax.prompting.chat import chat_frames, with_aliases
from dream_jax.prompting.marks import Input, Piece, TokenField, marked_fields
from dream_jax.prompting.prompts import ADDED_NAMES, Settings, TextModel, Wording
from dream_jax.prompting.tokens import Ids, Texts, Tokeniser, Tokens
from dream_jax.prompting.trees import PARTS, Branch, Tree, Trunk, grow_trees
from dream_jax.prompting.truncation import TurnIndex, shortened

Rows = Sequence[Sequence]  # Some tokens, and then their values of each field and input.


class Prompter:
    def __init__(self, backbone: TextModel, config: Settings):
        self.backbone, self.config, self.train = backbone, config.model, config.train
        prompt = prompts.prompt_of(config)
        arch = backbone.architecture
        tokenizer = backbone.tokenizer
        tokenizer.encode_special_tokens = True  # Text that spells one stays text.
        tokenizer.no_truncation()
        tokenizer.no_padding()
        self.fields = marked_fields(config)
        self.carried: list[tuple[str, TokenField | Input]] = list(self.fields.items())
        self.carried += config.added("inputs").items()
        self.budget = min(self.config.max_tokens or arch.context, arch.context)
        shots = prompts.shot_questions(backbone.shots)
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

    def shaped(self, said: Rows, asked: Rows, options: list[Rows], lead: int) -> list[Rows]:
        """An encoder reads them in another form. `lead` tokens come before the turns."""
        return [said, asked, *options]

    def trees(self, questions: Sequence[Question]) -> list[Tree]:
        dialogues = dict.fromkeys(question.dialogue for question in questions)
        opening, tokens = self.tokenise(
            self.wording.opening(),
            {dialogue: self.wording.turns(dialogue) for dialogue in dialogues},
            [self.wording.texts(question) for question in questions],
        )
        # Each row holds an opening once. The start tokens alone are not worth sharing.
        prefix, start = ((*self.start, *opening), []) if opening else ((), self.start)
        index_of = functools.cache(TurnIndex)

        # Questions share a trunk when they have one dialogue, one view of it and one cut.
        groups: dict[tuple[object, Trunk], list[Branch]] = defaultdict(list)
        bare: list[Tree] = []
        for n, (question, own) in enumerate(zip(questions, tokens, strict=True)):
            lead, turns = start + own.lead, dict(enumerate(own.turns))
            if question.is_bare:
                bare += self._windows(n, question, lead, turns, prefix)
                continue
            length = sum(map(len, own.turns))
            room, least = self._room(question, own, len(prefix) + len(lead) + len(self.closing))
            if length > room:
                turns = shortened(question, own.turns, room, self.config.truncation, index_of)
            stem, options = own.question + self.delimiter, [x + self.end for x in own.options]
            spoken, asked, *leaves = self._marked(question, turns, stem, options)
            said = _in_turn(self._unmarked(lead), spoken, self._unmarked(self.closing))
            said, asked, *leaves = self.shaped(said, asked, leaves, len(lead))
            scored = self.wording.asked(question).options
            branch = Branch(
                index=n,
                tokens=asked[0],
                options=[leaf[0] for leaf in leaves],
                marks=_in_turn(asked, *leaves)[1:],
                option_weights=list(map(self._option_weight, scored, options)),
                targets=question.targets,
                truncated=length > least,
            )
            trunk = Trunk(tuple(said[0]), tuple(map(tuple, said[1:])), prefix)
            groups[question.dialogue, trunk].append(branch)
        return [
            tree
            for (_, trunk), branches in groups.items()
            for tree in grow_trees(trunk, branches, self.train.row_length)
        ] + bare

    def _windows(
        self, index: int, question: Question, lead: Ids, turns: dict[int, Ids], prefix: tuple
    ) -> Iterator[Tree]:
        """All of a dialogue that has no questions, in even pieces that each fit a row."""
        spoken = self._marked(question, turns, [], [])[0]
        room = max(2, min(self.train.row_length, self.budget - len(prefix)) - len(lead))
        length, branch = len(spoken[0]), Branch(index, (), (), [()] * len(self.carried), (), ())
        count = math.ceil(length / room)
        for n in range(count):
            piece = [row[n * length // count : (n + 1) * length // count] for row in spoken]
            tokens, *marks = _in_turn(self._unmarked(lead), piece)
            yield Tree(Trunk(tuple(tokens), tuple(map(tuple, marks)), prefix), [branch])

    def _marked(
        self, question: Question, turns: dict[int, Ids], asked: Ids, options: list[Ids]
    ) -> list[Rows]:
        """The turns together, the question, and then each option."""
        tokenizer, count = self.backbone.tokenizer, len(turns)
        rows: list[Sequence[Sequence]] = [[*turns.values(), asked, *options]]
        if self.carried:
            pieces = [Piece("turn", n, ids, tokenizer) for n, ids in turns.items()]
            pieces += [Piece("question", 0, asked, tokenizer)]
            pieces += [Piece("option", n, ids, tokenizer) for n, ids in enumerate(options)]
            rows += [each.values(name, question, pieces) for name, each in self.carried]
        spoken = [_joined(row[:count]) for row in rows]
        return [spoken, *zip(*(row[count:] for row in rows), strict=True)]

    def _unmarked(self, tokens: Ids) -> Rows:
        return [tokens, *[[0] * len(tokens)] * len(self.carried)]

    def _room(self, question: Question, own: Tokens, before: int) -> tuple[int, int]:
        """The most and the fewest tokens that an option leaves the dialogue, which alone is cut."""
        asked = len(own.question + self.delimiter)
        options = [len(option + self.end) for option in own.options]
        if not asked or not all(options):
            raise UserError(f"In {question}, the tokenizer reads no token in one of the texts.")
        needed = before + asked + max(options)
        if needed > self.budget:
            shots = self.config.shots
            raise UserError(
                f"In {question}, {'the shots, ' if shots else ''}the question and its longest "
                f"option take {needed} tokens, and the model reads {self.budget}. "
                f"{'Lower config.model.shots' if shots else 'Shorten them'}, or raise "
                "config.model.max_tokens if the backbone's context allows."
            )
        # Where the dialogue is not shared, each longer option cuts its own copy further.
        spare = 0 if self.config.share_dialogue else max(options) - min(options)
        limit = self.config.dialogue_tokens or self.budget
        return min(self.budget - needed + spare, limit), min(self.budget - needed, limit)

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

    def shaped(self, said: Rows, asked: Rows, options: list[Rows], lead: int) -> list[Rows]:
        if self.config.share_dialogue:  # Each option opens with its own classification token.
            return [said, asked, *(_in_turn(self._unmarked(self.start), x) for x in options)]
        nothing: Rows = [()] * (len(said) + 1)
        return [nothing, nothing, *(self._sequence(said, asked, x, lead) for x in options)]

    def _sequence(self, said: Rows, asked: Rows, option: Rows, lead: int) -> Rows:
        """With a copy of the dialogue that is cut to this option's room, and each token's part."""
        named = {"dialogue": said, "question": asked, "option": option}
        rows = _in_turn(*([*x, [PARTS.index(name)] * len(x[0])] for name, x in named.items()))
        extra, spoken = max(0, len(rows[0]) - self.budget), len(said[0]) - len(self.closing)
        start = lead if self.config.truncation == "end" else spoken - extra
        return [[*row[:start], *row[start + extra :]] for row in rows]


def _in_turn(*pieces: Rows) -> Rows:
    return [_joined(row) for row in zip(*pieces, strict=True)]


def _joined(pieces: Sequence[Sequence]) -> tuple:
    return tuple(itertools.chain.from_iterable(pieces))
