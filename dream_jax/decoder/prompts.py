"""Turns questions into trees of tokens, and a tree back into text."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence

from dream_jax.config import Config
from dream_jax.data.types import Question
from dream_jax.decoder.backbone import Backbone
from dream_jax.decoder.packing import PackedTrees
from dream_jax.decoder.trees import OUTSIDE, REST, TARGET, Branch, Tree, Trunk, grow_trees
from dream_jax.decoder.truncation import shorten
from dream_jax.errors import UserError

_ADDED_NAMES = ("[start]", "[delimiter]", "[end]")


class Prompter:
    """Writes one of two prompts, with each turn on its own line.

    tokens: `[start]` turns question `[delimiter]` option `[end]`, as in the paper.
    text:   turns `Question:` question `Answer:` option, which needs no training.
    """

    def __init__(self, backbone: Backbone, whole: Config):
        self.config = config = whole.model
        self.backbone, self.train = backbone, whole.train
        self.resources = {"backbone": backbone.name, "revision": backbone.revision}
        # The paper's start, delimiter and end tokens follow the backbone's own rows.
        self.added_tokens = len(_ADDED_NAMES) if config.prompt == "tokens" else 0
        self.tokenizer = backbone.tokenizer
        self.tokenizer.encode_special_tokens = True  # Text that spells one stays text.
        self.tokenizer.no_truncation()
        self.tokenizer.no_padding()
        arch = backbone.architecture
        self.budget = min(config.max_tokens or arch.context, arch.context)
        self.first_added = arch.vocabulary
        # Llama 3 wants its BOS token first. The other tokenizers add nothing.
        self.start = self.tokenizer.encode("").ids[:1]
        self.delimiter: list[int] = []
        self.end: list[int] = []
        if config.prompt == "tokens":
            self.start += [arch.vocabulary]
            self.delimiter, self.end = [arch.vocabulary + 1], [arch.vocabulary + 2]

    def examples(self, questions: Sequence[Question]) -> PackedTrees:
        trees = self.trees(questions, self.train.row_length)
        return PackedTrees(trees, self.describe, self.train.min_rows)

    def trees(self, questions: Sequence[Question], row_length: int) -> list[Tree]:
        dialogues = dict.fromkeys(question.dialogue for question in questions)
        ids = self._encode(
            itertools.chain(
                (f"{turn}\n" for dialogue in dialogues for turn in dialogue.turns),
                map(self._question_text, questions),
                (f" {option}" for question in questions for option in question.options),
            )
        )
        turns = {d: [ids[f"{turn}\n"] for turn in d.turns] for d in dialogues}
        asked = [ids[self._question_text(question)] + self.delimiter for question in questions]
        options = [[ids[f" {o}"] + self.end for o in question.options] for question in questions]

        rooms = [self._room(*each) for each in zip(questions, asked, options, strict=True)]
        kept = shorten(questions, turns, rooms, self.config.truncation)

        # Questions share a trunk when they have one dialogue, one view of it and one cut.
        groups: dict[tuple[object, Trunk], list[Branch]] = defaultdict(list)
        for n, question in enumerate(questions):
            trunk = self._trunk(question, kept.get(n, turns[question.dialogue]))
            weights = list(map(self._option_weight, question.options, options[n]))
            branch = Branch(n, asked[n], options[n], weights, question.label, n in kept)
            groups[question.dialogue, trunk].append(branch)
        return [
            tree
            for (_, trunk), branches in groups.items()
            for tree in grow_trees(trunk, branches, row_length)
        ]

    def _encode(self, texts: Iterable[str]) -> dict[str, list[int]]:
        distinct = list(dict.fromkeys(texts))
        encodings = self.tokenizer.encode_batch_fast(distinct, add_special_tokens=False)
        return {text: encoding.ids for text, encoding in zip(distinct, encodings, strict=True)}

    def _question_text(self, question: Question) -> str:
        text = question.text
        if self.config.list_options:
            text += "\nOptions:" + "".join(f"\n- {option}" for option in question.options)
        return text if self.config.prompt == "tokens" else f"Question: {text}\nAnswer:"

    def _room(self, question: Question, asked: list[int], options: list[list[int]]) -> int:
        """The tokens left for the dialogue. The question and its options are never cut."""
        if not asked or not all(options):
            raise UserError(f"In {question}, the tokenizer reads no token in one of the texts.")
        needed = len(self.start) + len(asked) + max(map(len, options))
        if needed > self.budget:
            raise UserError(
                f"In {question}, the question and its longest option take {needed} tokens, and "
                f"the model reads {self.budget}. Shorten them, or raise config.model.max_tokens "
                "if the backbone's context allows."
            )
        return self.budget - needed

    def _trunk(self, question: Question, turns: Sequence[list[int]]) -> Trunk:
        tokens, speakers = list(self.start), [OUTSIDE] * len(self.start)
        for turn, ids in zip(question.dialogue.turns, turns, strict=True):
            speaker = TARGET if question.target in (None, turn.speaker) else REST
            tokens += ids
            speakers += [speaker if self.config.speaker_embedding else OUTSIDE] * len(ids)
        return Trunk(tuple(tokens), tuple(speakers))

    def _option_weight(self, text: str, ids: list[int]) -> float:
        lengths = {"none": 1, "tokens": len(ids), "characters": len(text)}
        return 1 / lengths[self.config.length_normalisation]

    def describe(self, tree: Tree) -> str:
        """The tree's first question, decoded from its tokens, beside their speaker embeddings."""
        branch = tree.branches[0]
        tags = {OUTSIDE: "", TARGET: "target", REST: "rest"}
        pairs = zip(tree.trunk.speakers, tree.trunk.tokens, strict=True)
        parts = [
            (tags[speaker], [token for _, token in run])
            for speaker, run in itertools.groupby(pairs, key=lambda pair: pair[0])
        ]
        parts.append(("question", list(branch.tokens)))
        for n, option in enumerate(branch.options):
            parts.append(("answer" if n == branch.label else "option", list(option)))
        return "\n".join(
            f"{tag:>10} | {line}" for tag, ids in parts for line in self._decode(ids).splitlines()
        )

    def _decode(self, ids: list[int]) -> str:
        return "".join(
            "".join(_ADDED_NAMES[token - self.first_added] for token in run)
            if added
            else self.tokenizer.decode(list(run), skip_special_tokens=False)
            for added, run in itertools.groupby(ids, key=lambda token: token >= self.first_added)
        )
