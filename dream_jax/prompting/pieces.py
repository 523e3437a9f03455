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
        """The text, and each token's start and end in it. An added token has no text."""
        stream, text, waiting = DecodeStream(skip_special_tokens=False), "", 0
        offsets: list[tuple[int, int]] = []
        for token in self.ids:
            is_added = self.tokenizer.id_to_token(token) is None
            step, waiting = "" if is_added else stream.step(self.tokenizer, token), waiting + 1
            if step is not None:  # The tokens that hold one character's bytes all span it.
                offsets += [(len(text), len(text) + len(step))] * waiting
                text, waiting = text + step, 0
        return text, offsets + [(len(text), len(text))] * waiting
