"""A per-token field: how many turns from the end of the dialogue each token is.

People settle things last ("Let's make it Friday, then"), so a turn's distance from the end may say
how far to trust it. Each distance gets a trained vector, which is added to that turn's tokens.

  dream-jax train --config=tiny --plugin=examples/turn_position.py --data=sample \
      --workdir=runs/turns
"""

from dream_jax import Plugin, Question, TokenField

FARTHEST = 8  # All the earlier turns share this id.


def turns_from_end(question: Question, turn: int) -> int:
    """Ids start at 1. This one ignores the question, so all of them still share the dialogue."""
    return min(len(question.dialogue.turns) - turn, FARTHEST)


PLUGIN = Plugin(
    fields={
        "turn_position": TokenField(
            size=FARTHEST,
            of_turn=turns_from_end,
            labels=["last", *(f"{n} back" for n in range(1, FARTHEST))],
        )
    }
)
