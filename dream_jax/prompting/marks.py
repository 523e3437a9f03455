"""Per-token fields. Each marks tokens with small ids, and each id has a trained embedding."""

import functools
from collections.abc import Callable, Sequence
from numbers import Integral
from typing import NamedTuple

from dream_jax.choice.layout import FIELDS
from dream_jax.config import Config
from dream_jax.data.speakers import GENDERS
from dream_jax.data.types import Dialogue, Question
from dream_jax.errors import UserError

TARGET, REST = 1, 2
_ROLES = ("man", "woman", "first", "second", "other")
_PARAMETERS = ("tokens", "positions", "blocks", "final_norm", "untied_output", "head", "likelihood")


class TokenField(NamedTuple):
    """Ids run from 1 to `size`. Id 0 adds nothing to a token.

    Two questions share their dialogue's tokens only if every field marks its turns alike.
    """

    size: int
    of_turn: Callable[[Question, int], int]  # For the tokens of the dialogue's nth turn.
    of_question: Callable[[Question], int] = lambda question: 0
    labels: Sequence[str] = ()  # What to call ids 1, 2... when an example is shown.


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
    "trees_only": _TARGETS,
    "roles": TokenField(
        len(_ROLES),
        lambda question, n: _roles(question.dialogue).get(question.dialogue.turns[n].speaker, 0),
        lambda question: _roles(question.dialogue).get(question.target, 0),
        _ROLES,
    ),
}


def marked_fields(config: Config) -> dict[str, TokenField]:
    """The fields that have an array in each batch, under their names."""
    model = config.model
    own = {"speakers": SPEAKER_METHODS[model.speaker_method]} if model.speaker_embedding else {}
    added = config.added("fields")
    for name, field in added.items():
        if name in (*own, *FIELDS, *_PARAMETERS):
            raise UserError(f"The decoder already uses the name '{name}'. Rename that field.")
        if not name.isidentifier() or name.startswith("_"):
            raise UserError(f"Rename the field '{name}': use a letter, then letters, digits or _.")
        if not isinstance(field, TokenField) or not isinstance(field.size, int) or field.size < 1:
            raise UserError(f"The field '{name}' must be a TokenField with a size of 1 or more.")
    return own | added


def token_fields(config: Config) -> dict[str, TokenField]:
    """The fields that also have a table among the parameters, under their names."""
    fields = marked_fields(config)
    if config.model.speaker_embedding and config.model.speaker_method == "trees_only":
        del fields["speakers"]
    return fields


def field_ids(name: str, field: TokenField, question: Question) -> tuple[list[int], int]:
    """The id of each turn, and of the question. JAX would not notice one beyond the table."""
    turns = [field.of_turn(question, n) for n in range(len(question.dialogue.turns))]
    asked = field.of_question(question)
    for each in [*turns, asked]:
        if not (isinstance(each, int | Integral) and 0 <= int(each) <= field.size):
            raise UserError(
                f"In {question}, the field '{name}' gives the id {each!r}. Ids are whole numbers "
                f"from 0 to its size, {field.size}. Cap the id, or raise the size."
            )
    return turns, asked
