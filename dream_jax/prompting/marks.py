"""What tokens carry beside their ids: fields, which have trained embeddings, and plain numbers."""

import functools
import math
from collections.abc import Callable, Sequence
from numbers import Integral
from typing import Any, Literal, NamedTuple, get_args

from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

from dream_jax.data.speakers import GENDERS
from dream_jax.data.types import Dialogue, Question
from dream_jax.errors import UserError
from dream_jax.prompting.prompts import Settings

Kind = Literal["turn", "question", "option"]

TARGET, REST = 1, 2
_ROLES = ("man", "woman", "first", "second", "other")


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
            step = "" if is_special else stream.step(self.tokenizer, token)
            waiting += 1
            if step is not None:  # The tokens that hold one character's bytes all span it.
                offsets += [(len(text), len(text) + len(step))] * waiting
                text += step
                waiting = 0
        return text, offsets + [(len(text), len(text))] * waiting


class TokenField(NamedTuple):
    """Ids run from 1 to `size`. Id 0 adds nothing to a token.

    Two questions share their dialogue's tokens only if every field marks its turns alike.
    """

    size: int
    of_turn: Callable[[Question, int], int] = lambda question, turn: 0  # For all of its tokens.
    of_question: Callable[[Question], int] = lambda question: 0
    labels: Sequence[str] = ()  # What to call ids 1, 2... when an example is shown.
    # An id for each token of a piece. Where it gives 0, the two functions above decide.
    of_tokens: Callable[[Question, Piece], Sequence[int]] | None = None

    def values(self, name: str, question: Question, pieces: Sequence[Piece]) -> list[list[int]]:
        """For each piece, each token's id. JAX would not notice one beyond the table."""

        def checked(mark: int) -> int:
            if isinstance(mark, int | Integral) and 0 <= int(mark) <= self.size:
                return int(mark)
            raise UserError(
                f"In {question}, the field '{name}' gives the id {mark!r}. Ids are whole numbers "
                f"from 0 to its size, {self.size}. Cap the id, or raise the size."
            )

        def of(piece: Piece) -> list[int]:
            if piece.kind == "turn":
                whole = checked(self.of_turn(question, piece.number))
            else:
                whole = checked(self.of_question(question)) if piece.kind == "question" else 0
            if not self.of_tokens:
                return [whole] * len(piece.ids)
            if len(own := self.of_tokens(question, piece)) != len(piece.ids):
                raise UserError(f"In {question}, the field '{name}' must give one id per token.")
            return [checked(mark) or whole for mark in own]

        return list(map(of, pieces))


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


def _target_or_rest(question: Question, turn: int) -> int:
    return TARGET if question.target in (None, question.dialogue.turns[turn].speaker) else REST


@functools.lru_cache(maxsize=1)
def _roles(dialogue: Dialogue) -> dict[str | None, int]:
    """The man, the woman, and then any other speakers in the order in which they first speak."""
    roles: dict[str | None, int] = {}
    free = list(_ROLES)
    for speaker in dict.fromkeys(turn.speaker for turn in dialogue.turns if turn.speaker):
        role = next((r for r in (GENDERS.get(speaker), "first", "second") if r in free), "other")
        free = [each for each in free if each != role]
        roles[speaker] = 1 + _ROLES.index(role)
    return roles


_TARGETS = TokenField(2, _target_or_rest, labels=("target", "rest"))
SPEAKER_METHODS = {
    "target": _TARGETS,
    "three_segments": _TARGETS,  # The learner gives unmarked tokens the third.
    "trees_only": _TARGETS,
    "roles": TokenField(
        len(_ROLES),
        lambda question, n: _roles(question.dialogue).get(question.dialogue.turns[n].speaker, 0),
        lambda question: _roles(question.dialogue).get(question.target, 0),
        _ROLES,
    ),
}


def marked_fields(config: Settings) -> dict[str, TokenField]:
    """The fields that have an array in each batch, under their names."""
    model = config.model
    own = {"speakers": SPEAKER_METHODS[model.speaker_method]} if model.speaker_embedding else {}
    added = config.added("fields")
    for name, field in added.items():
        if name in own:
            raise UserError(f"The model already uses the name '{name}'. Rename the plug-in's.")
        if not name.isidentifier() or name.startswith("_"):
            raise UserError(f"Rename the field '{name}': use a letter, then letters, digits or _.")
        if not isinstance(field, TokenField) or not isinstance(field.size, int) or field.size < 1:
            raise UserError(f"The field '{name}' must be a TokenField with a size of 1 or more.")
    return own | added


def token_fields(config: Settings) -> dict[str, TokenField]:
    """The fields that also have a table among the parameters, under their names."""
    fields = marked_fields(config)
    if config.model.speaker_embedding and config.model.speaker_method == "trees_only":
        del fields["speakers"]
    return fields
