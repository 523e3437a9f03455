"""Takes off the times, numbers and bullets that a transcript puts beside its speakers' names."""

import re
from collections import Counter

from dream_jax.data.speakers import USUAL_LABELS, could_interrupt, split_label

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


def unstamped(line: str) -> str:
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


def without_stamps(lines: list[str], notes: set[str]) -> list[str]:
    """Only from a transcript. A passage's "1. Sleep: get more" or "9:00 Tea: hall" stays whole."""
    if len(lines) == 1 and _TIME_FIRST.match(lines[0]):
        pieces = _BEFORE_A_TIME.split(lines[0])
        lines = pieces if all(unstamped(piece) != piece for piece in pieces) else lines
    stamped = {n: rest for n, line in enumerate(lines) if (rest := unstamped(line)) != line}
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
