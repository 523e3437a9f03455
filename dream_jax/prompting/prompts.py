"""The words around a dialogue, a question and an option. docs/prompting.md shows each prompt."""

import dataclasses
import string
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from tokenizers import Tokenizer

from dream_jax.data.types import Dialogue, Question, Turn
from dream_jax.errors import UserError, unknown_name
from dream_jax.prompting.tokens import Texts

ADDED_NAMES = ("[start]", "[delimiter]", "[end]")
_SPELLED = {"M": "Man", "W": "Woman", "F": "Woman"}


class Settings(Protocol):
    """What is read here of a `Config`."""

    model: Any
    train: Any
    hide_dialogue: bool

    def added(self, table: str) -> dict[str, Any]: ...


@dataclasses.dataclass(frozen=True)
class TextModel:
    """What is read here of a `Backbone`."""

    name: str
    revision: str
    architecture: Any  # Its `vocabulary`, its `context`, and whether it is `causal`.
    tokenizer: Tokenizer
    _: dataclasses.KW_ONLY
    whole_text: bool = True  # False tokenises each turn, question and option alone.
    chat: dict[str, str] | None = None  # From chat.py, if the prompt needs it.
    shots: dict[str, Any] | None = None  # As JSON, if there are any.


class Prompt(NamedTuple):
    """The model reads the opening, any shots, each turn, the question and one option."""

    question: Callable[[Question], str]  # Its `text` ends with the options, if they are listed.
    turn: Callable[[Turn], str] = "{}\n".format
    option: Callable[[str], str] = " {}".format
    opening: str = ""  # Such as an instruction.
    added_tokens: bool = False  # New tokens mark the start, the question's end and the option's.
    chat: bool = False  # The model's own template makes a user ask, and the assistant answer.


PROMPTS = {
    "tokens": Prompt(lambda question: question.text, added_tokens=True),  # The paper's.
    "pair": Prompt(lambda question: question.text),  # As published encoders read a question.
    "text": Prompt(lambda question: f"Question: {question.text}\nAnswer:"),
    "chat": Prompt(lambda question: f"Question: {question.text}", option=str, chat=True),
}


def prompt_of(config: Settings) -> Prompt:
    name, table = config.model.prompt, PROMPTS | config.added("prompts")
    if name not in table:
        raise unknown_name("model.prompt", name, table)
    if not isinstance(table[name], Prompt):
        raise UserError(f"The prompt '{name}' must be a dream_jax.Prompt.")
    if table[name].added_tokens and config.model.shots:
        raise UserError(
            f"Shots are plain text, and the prompt '{name}' is not. Set config.model.prompt to "
            "text or chat, or config.model.shots to 0."
        )
    return table[name]


def shot_questions(stored: dict[str, Any] | None) -> list[Question]:
    shots = []
    for each in stored["questions"] if stored else []:
        turns = tuple(Turn(**turn) for turn in each["dialogue"]["turns"])
        dialogue = Dialogue(each["dialogue"]["id"], turns)
        shots.append(Question(**each | {"dialogue": dialogue, "options": tuple(each["options"])}))
    return shots


class Wording(NamedTuple):
    """Writes a prompt out as text."""

    prompt: Prompt
    config: Any  # The `model` section.
    shots: Sequence[Question]
    # What stands before, between and after the messages: each shot and its answer, then the
    # question. A chat template fills these.
    frames: Sequence[str]

    def opening(self) -> str:
        """All that comes before the dialogue, which is the same for every question."""
        text = self.frames[0] + self.prompt.opening
        for n, shot in enumerate(self.shots):
            assert shot.label is not None
            asked = self.asked(shot)
            text += "".join(self.turns(shot.dialogue)) + self.prompt.question(asked)
            text += self.frames[2 * n + 1] + self.prompt.option(asked.options[shot.label])
            text += self.frames[2 * n + 2]
        return text

    def pattern(self) -> str:
        """The whole prompt around a made-up question, with one made-up shot for all of them."""
        turns = Turn("M", "{first turn}"), Turn("W", "{second turn}")
        blank = Question(Dialogue("1", turns), 0, "{question}", ("{option}", "{rival}"), 0, None)
        opening = self._replace(shots=[blank] if self.shots else []).opening()
        texts = self.texts(blank)
        start, delimiter, end = ADDED_NAMES if self.prompt.added_tokens else ("", "", "")
        said = "".join(self.turns(blank.dialogue))
        return start + opening + said + texts.question + delimiter + texts.options[0] + end

    def turns(self, dialogue: Dialogue) -> list[str]:
        turns = _spelled(dialogue.turns) if self.config.spell_speakers else dialogue.turns
        return [self.prompt.turn(turn) for turn in turns]

    def texts(self, question: Question) -> Texts:
        if question.is_bare:
            return Texts(question.dialogue, "", [])
        asked = self.asked(question)
        options = [self.prompt.option(option) for option in asked.options]
        return Texts(question.dialogue, self.prompt.question(asked) + self.frames[-1], options)

    def asked(self, question: Question) -> Question:
        """With any list of options in its text, and with what is scored as its options."""
        options = question.options
        if self.config.answer_with == "letter":
            options = tuple(string.ascii_uppercase[: len(options)])
            bullets = [f"{letter}." for letter in options]
        elif self.config.list_options:
            bullets = ["-"] * len(options)
        else:
            return question
        lines = (f"{bullet} {text}" for bullet, text in zip(bullets, question.options, strict=True))
        text = "\n".join([question.text, "Options:", *lines])
        return dataclasses.replace(question, text=text, options=options)


def _spelled(turns: Sequence[Turn]) -> list[Turn]:
    """Labels that would become one, such as W and F, stay as they are."""
    names = {turn.speaker: _SPELLED.get(turn.speaker, turn.speaker) for turn in turns}
    counts = Counter(names.values())
    return [Turn(names[t.speaker], t.text) if counts[names[t.speaker]] == 1 else t for t in turns]
