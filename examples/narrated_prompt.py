"""A prompt that tells the dialogue as a story: The man says, "Tea?"

A language model has read far more stories than transcripts, and the questions speak of "the man"
and "the woman", never of M and W.

  dream-jax train --config=tiny --plugin=examples/narrated_prompt.py --data=sample \
      --workdir=runs/narrated
"""

from dream_jax import Plugin, Prompt, Question, Turn

NAMES = {"M": "The man", "W": "The woman", "F": "The woman", "": "Someone"}


def narrate(turn: Turn) -> str:
    verb = "asks" if turn.text.endswith("?") else "says"
    return f'{NAMES.get(turn.speaker, turn.speaker)} {verb}, "{turn.text}"\n'


def ask(question: Question) -> str:
    return f"Question: {question.text}\nAnswer:"


PLUGIN = Plugin(
    prompts={"narrated": Prompt(question=ask, turn=narrate, opening="Two people are talking.\n")},
    keys={"model.prompt": "narrated"},  # So that --plugin alone selects it.
)
