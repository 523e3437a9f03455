"""Per-token fields. Each marks tokens with small ids, and each id has a trained embedding."""

from collections.abc import Callable
from typing import NamedTuple

from dream_jax.config import Config
from dream_jax.data.types import Question

TARGET, REST = 1, 2


class TokenField(NamedTuple):
    """Ids run from 1 to `size`. Id 0 adds nothing to a token."""

    size: int
    of_turn: Callable[[Question, int], int]  # For the tokens of the dialogue's nth turn.
    of_question: Callable[[Question], int] = lambda question: 0


def _target_or_rest(question: Question, turn: int) -> int:
    return TARGET if question.target in (None, question.dialogue.turns[turn].speaker) else REST


def token_fields(config: Config) -> dict[str, TokenField]:
    """A field's name is that of its array in a batch, and of its table among the parameters."""
    speakers = {"speakers": TokenField(2, _target_or_rest)}
    return (speakers if config.model.speaker_embedding else {}) | config.added("fields")
