"""A mark on single tokens: this word of the option also occurs in the dialogue.

Before pretraining, readers gained a lot from being told of exact matches. Here the tokens of such
words get a trained vector. The dialogue's own tokens get none, so its questions still share it.

  dream-jax train --config=tiny --plugin=examples/word_match.py --data=sample --workdir=runs/match
"""

import re

from dream_jax import Piece, Plugin, Question, TokenField

WORD = re.compile(r"\w+")


def in_dialogue(question: Question, piece: Piece) -> list[int]:
    """1 for each token that overlaps a matching word, which may take several tokens."""
    if piece.kind != "option":
        return [0] * len(piece.ids)
    said = {word for turn in question.dialogue.turns for word in WORD.findall(turn.text.lower())}
    text, offsets = piece.decoded()
    matches = [word.span() for word in WORD.finditer(text) if word[0].lower() in said]
    return [int(any(start < b and a < end for a, b in matches)) for start, end in offsets]


PLUGIN = Plugin(fields={"word_match": TokenField(1, of_tokens=in_dialogue, labels=["said"])})
