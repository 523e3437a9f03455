"""Numbers of a plug-in's own, which the tokens carry into the compiled step."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, get_args

from dream_jax.data.types import Question
from dream_jax.errors import UserError
from dream_jax.prompting.pieces import Kind, Piece


class Input(NamedTuple):
    """A turn's or an option's number is on its own tokens, and a question's on its options' too.

    Two questions share their dialogue's tokens only if they give its turns the same numbers.
    """

    per: Kind
    read: Callable[[Question], Any]  # A number, or a list of one for each turn or option.

    def values(self, name: str, question: Question, pieces: Sequence[Piece]) -> list[list[float]]:
        """For each piece, each token's number."""
        if self.per not in get_args(Kind):
            raise UserError(f"The input '{name}' must be per turn, question or option.")
        counts = {"turn": len(question.dialogue.turns), "option": len(question.options)}
        given, count = self.read(question), counts.get(self.per, 1)
        try:
            numbers = [float(each) for each in ([given] if self.per == "question" else given)]
        except (TypeError, ValueError):
            numbers = [math.nan]
        if len(numbers) != count or not all(map(math.isfinite, numbers)):
            raise UserError(
                f"In {question}, the input '{name}' gives {given!r:.80}, and needs {count} finite "
                f"number(s), one for each {self.per}."
            )

        def number(piece: Piece) -> float:
            if self.per == "question":
                return 0 if piece.kind == "turn" else numbers[0]
            return numbers[piece.number] if piece.kind == self.per else 0

        return [[number(piece)] * len(piece.ids) for piece in pieces]
