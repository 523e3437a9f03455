"""Turns questions into trees of tokens."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Sequence

from dream_jax.choice.backbone import Backbone
from dream_jax.choice.packing import PackedTrees
from dream_jax.config import Config
from dream_jax.data.types import Question, data_hash, without_dialogues
from dream_jax.errors import UserError
from dream_jax.prompting.chat import chat_frames, with_aliases
from dream_jax.prompting.marks import field_ids, marked_fields
from dream_jax.prompting.prompts import Wording, prompt_of
from dream_jax.prompting.shots import shot_questions, warn_of_repeats
from dream_jax.prompting.showing import ADDED_NAMES, describe
from dream_jax.prompting.tokens import Ids, Tokeniser, Tokens
from dream_jax.prompting.trees import Branch, Tree, Trunk, grow_trees
from dream_jax.prompting.truncation import shorten


class Prompter:
    def __init__(self, backbone: Backbone, config: Config):
        self.backbone, self.config, self.train = backbone, config.model, config.train
        prompt, arch, tokenizer = prompt_of(config), backbone.architecture, backbone.tokenizer
        tokenizer.encode_special_tokens = True  # Text that spells one stays text.
        tokenizer.no_truncation()
        tokenizer.no_padding()
        self.fields = marked_fields(config)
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

    def examples(self, questions: Sequence[Question]) -> PackedTrees:
        warn_of_repeats(self.wording.shots, questions)
        trees = self.trees(questions, self.train.row_length)
        show = functools.partial(describe, self.backbone, self.fields)
        return PackedTrees(trees, show, self.train.min_rows, tuple(self.fields))

    def trees(self, questions: Sequence[Question], row_length: int) -> list[Tree]:
        dialogues = dict.fromkeys(question.dialogue for question in questions)
        tokenise = self.tokeniser.whole if self.backbone.whole_text else self.tokeniser.apart
        opening, tokens = tokenise(
            self.wording.opening(),
            {dialogue: self.wording.turns(dialogue) for dialogue in dialogues},
            [self.wording.texts(question) for question in questions],
        )
        # Each row holds an opening once. The start tokens alone are not worth sharing.
        prefix, start = ((*self.start, *opening), []) if opening else ((), self.start)
        before = len(prefix) + len(start)
        rooms = [self._room(*each, before) for each in zip(questions, tokens, strict=True)]
        kept = shorten(questions, [each.turns for each in tokens], rooms, self.config.truncation)

        # Questions share a trunk when they have one dialogue, one view of it and one cut.
        groups: dict[tuple[object, Trunk], list[Branch]] = defaultdict(list)
        for n, (question, own) in enumerate(zip(questions, tokens, strict=True)):
            ids = [field_ids(name, field, question) for name, field in self.fields.items()]
            pieces = [start + own.lead, *kept.get(n, own.turns)]
            marks = tuple(_spread([0, *of_turns], pieces) for of_turns, _ in ids)
            trunk = Trunk(tuple(itertools.chain.from_iterable(pieces)), marks, prefix)
            options = [option + self.end for option in own.options]
            branch = Branch(
                index=n,
                tokens=own.question + self.delimiter,
                marks=[of_question for _, of_question in ids],
                options=options,
                option_weights=list(
                    map(self._option_weight, self.wording.asked(question).options, options)
                ),
                label=question.label,
                truncated=n in kept,
            )
            groups[question.dialogue, trunk].append(branch)
        return [
            tree
            for (_, trunk), branches in groups.items()
            for tree in grow_trees(trunk, branches, row_length)
        ]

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
        return min(self.budget - needed, self.config.dialogue_tokens or self.budget)

    def _option_weight(self, text: str, ids: Ids) -> float:
        lengths = {"none": 1, "tokens": len(ids), "characters": len(text)}
        return 1 / lengths[self.config.length_normalisation]


def _spread(marks: Sequence[int], pieces: Sequence[Ids]) -> tuple[int, ...]:
    """Each piece's mark, once for each of its tokens."""
    return tuple(itertools.chain.from_iterable(map(itertools.repeat, marks, map(len, pieces))))
