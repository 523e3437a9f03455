"""Which lists in `Question.extra` go with the options or the turns, and so must follow them."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Literal

import numpy as np

from dream_jax.data.types import Question
from dream_jax.errors import UserError


def columns_for(wanted: Literal["options", "turns"], questions: Sequence[Question]) -> set[str]:
    """Those that hold an entry for each option, or each turn, in every question that has them."""
    fits: dict[str, set[str]] = defaultdict(lambda: {"options", "turns"})
    for question in questions:
        counts = {"options": len(question.options), "turns": len(question.dialogue.turns)}
        for name, value in question.extra.items():
            is_list = value.ndim if isinstance(value, np.ndarray) else type(value) in (list, tuple)
            fits[name] &= {kind for kind, n in counts.items() if is_list and len(value) == n}
    if unclear := [name for name, kinds in fits.items() if len(kinds) > 1]:
        raise UserError(
            f"The lists in the column '{unclear[0]}' have as many entries as there are options, "
            "and turns too, so it is not clear which they follow. Add a question that has more of "
            "one than of the other, or give each as a mapping by the option's or the turn's text."
        )
    return {name for name, kinds in fits.items() if wanted in kinds}
