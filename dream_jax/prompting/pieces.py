"""A question as the model reads it, piece by piece, for the marks and inputs that tokens carry."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

Kind = Literal["turn", "question", "option"]


class Piece(NamedTuple):
    """A turn, the question or an option, with the prompt's words around it, and after any cut."""

    kind: Kind
    number: int  # Of the turn or the option, from 0.
    ids: Sequence[int]
    tokenizer: Tokenizer

    def decoded(self) -> tuple[str, list[tuple[int, int]]]:
        """The text, and each token's start and end in it. A special token has no text."""
        stream, text, waiting = DecodeStream(), "", 0
        offsets: list[tuple[int, int]] = []
        for token in self.ids:
            is_special = not self.tokenizer.decode([token], skip_special_tokens=True)
            step, waiting = "" if is_special else stream.step(self.tokenizer, token), waiting + 1
            if step is not None:  # The tokens that hold one character's bytes all span it.
                offsets += [(len(text), len(text) + len(step))] * waiting
                text, waiting = text + step, 0
        return text, offsets + [(len(text), len(text))] * waiting
