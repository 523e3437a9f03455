"""Brings a dialogue, however it was saved, to one `Speaker: text` turn on each line."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

from dream_jax.data import cells
from dream_jax.data.cells import MAX_DIALOGUE_CHARACTERS, clean
from dream_jax.data.speakers import USUAL_LABELS, could_interrupt, parse_turns, split_label
from dream_jax.errors import UserError

MAX_TURNS = 10_000

# What may stand between two turns on one line: a space, a bar, or a line break spelled out.
_BREAK = r" ?(?:\||(?:\\r)?\\n|<br ?/?>) ?"
_SENTENCE_END = ".?!\"')]\u2026\u3002\uff01\uff1f"
_INNER_LABEL = re.compile(
    rf"(?P<gap>{_BREAK}| |(?<=[\u3002\uff01\uff1f]))"
    r"(?P<label>(?:(?:Mr|Mrs|Ms|Dr)\. "
    r"|(?<=[^\w,] )(?:[A-Z][\w']{1,20} ){1,3}(?![MWF]:)(?=[A-Z\d]))?"  # "Quiz Show " of a host.
    r"[\w#]{1,20})"
    r" ?[:\uff1a](?!//)(?!(?<=\d:)\d)"
)

# The times, numbers and bullets that a transcript puts beside its speakers' names.
_CLOCK = r"\d{1,2}:\d\d(?::\d\d)?(?:[.,]\d{1,3})?(?: ?[AaPp]\.?[Mm]\b\.?)?"
_TIME = rf"(?:\d{{1,4}}[-/.]\d\d?[-/.]\d{{1,4}},?[ T])?{_CLOCK}(?: ?-+>? ?{_CLOCK})?"
_NUMBER = re.compile(r"(?:(?:Turn |#)?\d{1,5}(?:[.)] ?|:? )|[\[(]\d{1,5}[\])] ?|[-*\u2022] )")
_TIME_FIRST = re.compile(rf"(?:[\[(]{_TIME}[\])] ?|{_TIME} )(?:[-\u2013|] )?")
_TIME_AFTER = re.compile(rf"([^:\uff1a]{{1,40}}?) ?[\[(]{_TIME}[\])] ?(?=[:\uff1a])")
_BEFORE_A_TIME = re.compile(rf" (?=\[{_TIME}\])")
_PLAIN_START = re.compile(r"[A-Za-z]+:")  # Nearly every turn, so it is tried first.
_EXACT_TIME = re.compile(r"[\[(]|\d:\d\d:\d\d|\d[-/.]\d\d?[-/.]\d")

_TIMETABLE = (
    "lines that start with a time of day, and in which no name recurs, are read as a timetable "
    "with no speakers. If they are turns, put the times in brackets"
)
_SPLIT = "dialogues that stand on one line are split into turns at their speakers' names"
_NOT_SPLIT = (
    "a name and a colon inside a turn are read as part of it, since nothing else shows a speaker "
    "of that name. If it starts a turn, give each turn a list item of its own"
)


def dialogue_lines(dialogue: Any, notes: set[str]) -> tuple[str, ...]:
    """Adds to `notes` anything that the user should know of how the lines were found."""
    dialogue = [] if dialogue is None else cells.unpack_list(dialogue, "dialogue")
    items = dialogue.splitlines() if isinstance(dialogue, str) else dialogue
    if isinstance(items, list):
        items = [_spoken(item) if isinstance(item, dict) else item for item in items]
    if not isinstance(items, list | tuple) or not all(isinstance(item, str) for item in items):
        raise UserError("'dialogue' must be a list of turns, or a text with one turn on each line.")
    if sum(map(len, items)) > MAX_DIALOGUE_CHARACTERS:
        raise UserError(f"'dialogue' is over the limit of {MAX_DIALOGUE_CHARACTERS:,} characters.")
    lines = _without_stamps(_split_items(items, notes), notes)
    if len(lines) == 1:
        lines = _split_line(lines[0], notes)
    if not lines:
        raise UserError("'dialogue' is missing or empty.")
    if len(lines) > MAX_TURNS:
        raise UserError(f"'dialogue' is over the limit of {MAX_TURNS:,} turns.")
    return tuple(lines)


def _spoken(turn: dict[str, Any]) -> str:
    """A turn such as {"speaker": "M", "text": "Tea?"}, or a chat's role and content."""
    fields = {name.lower(): value for name, value in turn.items()}
    speaker, text = (
        next((fields[name] for name in names if not cells.is_blank(fields.get(name))), None)
        for names in (("speaker", "role"), ("text", "utterance", "content"))
    )
    if not isinstance(text, str) or not fields.keys() & {"speaker", "role"}:
        raise UserError(f"a turn needs a 'speaker' and a 'text', and one has {cells.listed(turn)}.")
    if speaker is None:
        return clean(text)
    line = f"{cells.text_of(speaker, 'speaker')}: {clean(text)}"
    if not split_label(line).speaker:
        raise UserError(f"the speaker of {line[:60]!r} must be a name of up to four plain words.")
    return line


def _split_items(items: Sequence[str], notes: set[str]) -> list[str]:
    """Within a list's item, a line with a label starts a turn. Any other goes on with the last."""
    whole = list(filter(None, map(clean, items)))
    if all(len(item.splitlines()) < 2 for item in items):
        return whole
    pieces = [list(filter(None, map(clean, item.splitlines()))) for item in items]
    labels = {line: split_label(_unstamped(line)).speaker for each in pieces for line in each}
    counts = Counter(labels[line] for each in pieces for line in each)
    by_gender = len(whole) > 1 and all(labels[each[0]] in USUAL_LABELS for each in pieces if each)
    turns: list[list[str]] = []
    for first, *rest in filter(None, pieces):
        turns.append([first])
        for line in rest:
            is_known = labels[line] in USUAL_LABELS or counts[labels[line]] > 1
            is_name = first[0].islower() or not line[0].islower()
            if could_interrupt(labels[line]) and (is_known or is_name):
                if is_known or not by_gender:
                    turns.append([])
                else:
                    notes.add(_NOT_SPLIT)
            turns[-1].append(line)
    lines = list(map(" ".join, turns))
    has_speakers = any(turn.speaker for turn in parse_turns(list(map(_unstamped, lines))))
    return lines if has_speakers else whole


def _split_line(line: str, notes: set[str]) -> list[str]:
    """A line that opens with a label may be a whole dialogue, as MuTual's are."""
    opener = split_label(line)
    if not could_interrupt(opener.speaker):
        return [line]
    found = [
        (match, speaker, match["gap"] != " " or line[match.start() - 1] in _SENTENCE_END)
        for match in _INNER_LABEL.finditer(line, len(line) - len(opener.text))
        if could_interrupt(speaker := split_label(f"{match['label']}: ").speaker)
    ]
    counts = Counter([opener.speaker, *(speaker for _, speaker, _ in found)])
    by_gender = opener.speaker in USUAL_LABELS

    def starts_a_turn(label: str, speaker: str, after_a_sentence: bool) -> bool:
        if by_gender and speaker in USUAL_LABELS:  # But not "Ask the man: he knows."
            return after_a_sentence or len(label) == 1 or label[0].isupper()
        is_name = label[0].isupper() or label[0] == "#"
        if after_a_sentence:
            return is_name or counts[speaker] > 1 or (line[0].islower() and not by_gender)
        return is_name and counts[opener.speaker] > 1 and not by_gender

    cuts = [each for each in found if starts_a_turn(each[0]["label"], *each[1:])]
    if not cuts or (not by_gender and all(each == opener.speaker for _, each, _ in cuts)):
        return [line]
    starts = [0, *(match.start("label") for match, _, _ in cuts)]
    ends = [*(match.start() for match, _, _ in cuts), len(line)]
    turns = [line[start:end] for start, end in zip(starts, ends, strict=True)]
    others = [speaker for _, speaker, _ in cuts]
    # Beside M and W, one other name proves little: "M: I read the sign. Danger: keep out."
    is_talk = not by_gender or len({*others}) < len(others) or not USUAL_LABELS.isdisjoint(others)
    notes.add(_SPLIT if is_talk else _NOT_SPLIT)
    return turns if is_talk else [line]


def _unstamped(line: str) -> str:
    """The line without the number or the time that stands by its label, if it has both."""
    if _PLAIN_START.match(line):
        return line
    rest = line
    for stamp in (_TIME_FIRST, _NUMBER, _TIME_FIRST):
        if match := stamp.match(rest):
            rest = rest[match.end() :]
    if match := _TIME_AFTER.match(rest):
        rest = match[1] + rest[match.end() :]
    return rest if rest != line and could_interrupt(split_label(rest).speaker) else line


def _without_stamps(lines: list[str], notes: set[str]) -> list[str]:
    """Only from a transcript. A passage's "1. Sleep: get more" or "9:00 Tea: hall" stays whole."""
    if len(lines) == 1 and _TIME_FIRST.match(lines[0]):
        pieces = _BEFORE_A_TIME.split(lines[0])
        lines = pieces if all(_unstamped(piece) != piece for piece in pieces) else lines
    stamped = {n: rest for n, line in enumerate(lines) if (rest := _unstamped(line)) != line}
    if 2 * len(stamped) <= len(lines):
        return lines
    speakers = Counter(split_label(line).speaker for line in stamped.values())
    if not any(n > 1 or speaker in USUAL_LABELS for speaker, n in speakers.items()):
        time = _TIME_FIRST.match(lines[min(stamped)])
        if time and not _EXACT_TIME.search(time[0]):
            notes.add(_TIMETABLE)
            return lines
        if not time and len(stamped) < max(len(lines), 2):
            return lines
    notes.add("the times, numbers or bullets beside the speakers' names are left out")
    return [stamped.get(n, line) for n, line in enumerate(lines)]
