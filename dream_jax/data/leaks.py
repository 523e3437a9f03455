"""Which questions recur elsewhere: to keep them out of training, or to score without them."""

from collections.abc import Sequence

from dream_jax.console import note
from dream_jax.data import sources
from dream_jax.data.overlap import find_overlap
from dream_jax.data.types import Dialogue, Question, Turn
from dream_jax.errors import UserError


def compared_texts(questions: Sequence[Question]) -> list[Dialogue]:
    """Each question's dialogue. With no passage, the question and its options stand in for one."""
    return [
        each.dialogue
        if each.dialogue.turns
        else Dialogue(each.dialogue.id, (Turn("", " ".join([each.text, *sorted(each.options)])),))
        for each in questions
    ]


def without_recurring(questions: Sequence[Question], others: Sequence[Question]) -> list[Question]:
    pairs = zip(questions, _recur(questions, others), strict=True)
    return [question for question, recurs in pairs if not recurs]


def held_out(data: sources.Data) -> list[Question]:
    """The questions of whichever of dev and test the data has."""
    splits = (split for split in sources.available_splits(data) if split != "train")
    return [question for split in splits for question in sources.load_with_bare(data, split)]


def seen(data: sources.Data, split: str, questions: Sequence[Question]) -> list[bool] | None:
    """For each question of a split, whether the training split has it. None if there is none."""
    if split == "train" or "train" not in sources.available_splits(data):
        return None
    try:
        return _recur(questions, sources.load_with_bare(data, "train"))
    except UserError as error:  # The split that is scored is whole, so its accuracy stands.
        note(f"there is no accuracy on unseen questions, since train cannot be read. {error}")
        return None


def _recur(questions: Sequence[Question], others: Sequence[Question]) -> list[bool]:
    texts = compared_texts(questions)
    recurring = {match.dialogue for match in find_overlap(texts, compared_texts(others))}
    return [text in recurring for text in texts]
