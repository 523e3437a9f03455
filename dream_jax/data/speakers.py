"""Who speaks each turn, and whom a question is about."""

import functools
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

GENDERS = {"M": "man", "Man": "man", "W": "woman", "F": "woman", "Woman": "woman"}
USUAL_LABELS = {*GENDERS, "男", "女"}
_MENTIONS = {"man": {"man", "boy", "he", "his"}, "woman": {"woman", "girl", "she", "her"}}
_PRONOUNS = {"he", "his", "she", "her"}

_MAX_LABEL_WORDS = 4
# Up to the first colon, ASCII or full-width, if no sentence punctuation comes before it.
_LABELLED = re.compile(r'([^:\uff1a,;!?"\uff0c\u3002\uff01\uff1f]{1,40})[:\uff1a] ?(.*)')
_TIME_OR_LINK = re.compile(r"[^:\uff1a]*(?:\b\d+[:\uff1a]\d|://)")
_HTML_BOLD = re.compile("</?(?:b|strong)>")
# A short clause such as "Here is the plan" looks like a label but for words like these.
_CLAUSE_WORD = re.compile(
    r"\b(?:i|you|we|they|it|he|she|me|this|that|there|here|what|is|are|was|were|have|has|need"
    r"|says?|said|please|remember|listen|look|note|thing)\b",
    re.IGNORECASE,
)
_HEADING = re.compile(
    r"address|attention|date|e-?mail|example|fax|location|n\.?b\.?|notice|p\.?s\.?|phone|place"
    r"|price|reason|subject|tel|time|tip|title|total|update|warning|website|first|second|third"
    r"|one|two|three|(?:step|day|rule|tip|option|part) \w+"
    r"|edit(?: ?\d+)?|source|background|summary|introduction|conclusions?|methods?|results?"
    r"|(?:dis)?advantages|benefits|drawbacks|pros|cons|ingredients|directions|moral|[\d .]+"
    r"|.+ (?:an?|and|at|for|in|of|on|the|to|with) .+",
    re.IGNORECASE,
)
_TITLE = re.compile(r"[A-Z]\w* [a-z]|\w{3,}ing\b|(?:[^ :]+ ){2}[^ :]")  # Opens a lone line.


@dataclass(frozen=True, slots=True)
class Turn:
    speaker: str  # Empty when the turn has no label.
    text: str

    def __str__(self) -> str:
        return f"{self.speaker}: {self.text}".rstrip() if self.speaker else self.text


@functools.lru_cache
def _speaker(label: str) -> str:
    """Empty if what stands before the colon does not look like a name."""
    count = len(label.split())
    is_clause = count > _MAX_LABEL_WORDS or (count > 1 and _CLAUSE_WORD.search(label))
    if is_clause or not any(map(str.isalnum, label)):
        return ""
    words = (label.strip("*") if label.startswith("**") else label).split()
    if (usual := " ".join(words).capitalize()) in GENDERS:
        return usual
    return " ".join(word.capitalize() if word.islower() else word for word in words)


def split_label(line: str) -> Turn:
    marked = _HTML_BOLD.sub("**", line, count=2) if _HTML_BOLD.match(line) else line
    match = _LABELLED.fullmatch(marked)
    if not match or not (speaker := _speaker(match[1])) or _TIME_OR_LINK.match(line):
        return Turn("", line)
    if marked.startswith("**"):  # Markdown's **M:** or **M**:
        return Turn(speaker, match[2].removeprefix("**").lstrip())
    return Turn(speaker, match[2])


@functools.lru_cache
def could_interrupt(speaker: str) -> bool:
    """Whether a label is enough like a name to start a new turn in the middle of a text."""
    is_clause = _CLAUSE_WORD.fullmatch(speaker) and speaker.lower() not in ("me", "you")
    return bool(speaker) and not is_clause and not _HEADING.fullmatch(speaker)


def parse_turns(lines: Sequence[str]) -> tuple[Turn, ...]:
    """Splits `Speaker: text` lines. A speaker's first spelling holds for `Ann` and `ANN` alike.

    One colon proves little, so the dialogue decides as a whole. It has speakers if a label recurs,
    if one is among the usual ones, or if most lines have one and not all are headings.
    """
    spelling: dict[str, str] = {}
    turns = tuple(
        Turn(spelling.setdefault(turn.speaker.lower(), turn.speaker), turn.text)
        for turn in map(split_label, lines)
    )
    labels = Counter(turn.speaker for turn in turns if turn.speaker)
    is_titled = len(lines) == 1 and _TITLE.match(lines[0])
    has_name = any(could_interrupt(each) or each.isdecimal() for each in labels) and not is_titled
    is_talk = has_name and 2 * labels.total() > len(lines)
    if is_talk or any(n > 1 or speaker in GENDERS for speaker, n in labels.items()):
        return turns
    return tuple(Turn("", line) for line in lines)


def target_speaker(question: str, turns: Sequence[Turn]) -> str | None:
    """The one speaker whom the question mentions, by gender or else by name."""
    speakers = {turn.speaker for turn in turns if turn.speaker}
    named = [speaker for speaker in speakers if _is_named(speaker, question)]
    words = set(re.findall(r"\w+", question.lower()))
    if any(_pronouns_mean(name, question) for name in named):
        words -= _PRONOUNS
    genders = [gender for gender, mentions in _MENTIONS.items() if mentions & words]
    if len(genders) == 1:
        matching = [speaker for speaker in speakers if GENDERS.get(speaker) == genders[0]]
        if len(matching) == 1:
            return matching[0]
    return named[0] if len(named) == 1 else None


def _pronouns_mean(name: str, question: str) -> bool:
    """True of "What does Bob want in his cup?", and false of "What does he think of Bob?"."""
    if name in GENDERS:
        return False
    subject = re.search(r"\bs?he\b", question, re.IGNORECASE)
    return not subject or _is_named(name, question[: subject.start()])


def _is_named(speaker: str, question: str) -> bool:
    if len(speaker) == 1 and speaker.isascii():
        # Only a capital names a one-letter speaker, and an "A" that opens is the article.
        if speaker not in question:
            return False
        text = question.removeprefix("A ")
        return bool(re.search(rf"(?<![\w.']){re.escape(speaker)}(?!\w|\.\w)", text))
    name, text = speaker.lower(), question.lower()
    if name not in text:
        return False
    # Scripts with no case, such as Chinese, may have no spaces between words either.
    return name == name.upper() or bool(re.search(rf"(?<!\w){re.escape(name)}(?!\w)", text))
