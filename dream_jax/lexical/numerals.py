"""Rewrites number words as digits, and times of day in one 24-hour form such as `7:05`."""

import re

_SMALL = (  # noqa: SIM905
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen "
    "fifteen sixteen seventeen eighteen nineteen"
).split()
_TENS = ["twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety"]
_ORDINALS = (  # noqa: SIM905
    "first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth thirteenth "
    "fourteenth fifteenth sixteenth seventeenth eighteenth nineteenth twentieth"
).split()
_VALUES = (
    {word: n for n, word in enumerate(_SMALL)}
    | {word: 10 * n for n, word in enumerate(_TENS, start=2)}
    | {word: n for n, word in enumerate(_ORDINALS, start=1)}
    | {"thirtieth": 30}
)
_SCALES = {"hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9}
NUMBER_WORDS = frozenset(_VALUES) | frozenset(_SCALES)


def _any_of(words: list[str]) -> str:
    return f"(?:{'|'.join(words)})\\b"


_UNIT = _any_of(_SMALL[1:10] + _ORDINALS[:9])
_UNDER_100 = f"(?:{_any_of(_TENS)}(?:[ -]{_UNIT})?|{_any_of([*_SMALL, *_ORDINALS, 'thirtieth'])})"
_HUNDREDS = rf"(?:(?:{_UNDER_100}|a|\d{{1,3}})[ -])?hundred\b(?: (?:and )?{_UNDER_100})?"
_UNDER_1000 = f"(?:{_HUNDREDS}|{_UNDER_100})"
_LARGE = rf"(?:{_UNDER_1000}|a|\d{{1,3}})[ -](?:thousand|million|billion)\b"
# Turns most words away at once, where the grammar would try each of its branches.
_NUMBER_START = "|".join([r"\d", "a[ -]", *sorted({word[:3] for word in NUMBER_WORDS})])
_NUMBER = re.compile(
    rf"\b(?={_NUMBER_START})(?<!\d[.,:])"
    rf"(?:{_LARGE}(?: {_LARGE}){{0,2}}(?: (?:and )?{_UNDER_1000})?|{_UNDER_1000})"
)
_DIGIT_DECORATION = re.compile(r"(?<=\d)(?:,(?=\d{3}\b)|(?:st|nd|rd|th)\b)")

_HOUR = r"(?P<hour>1[0-2]|0?[1-9])(?![.:]?\d)"
# A bare "5 to 8" is more often a range, so that form counts only for the usual minutes.
_RELATIVE_TIME = re.compile(
    r"(?<![\d:.$])(?<!from )\b"
    r"(?P<minutes>(?:a )?quarter|half|[1-5]?\d(?= minutes| past)|5|10|20|25)"
    rf"(?: minutes)? (?P<side>past|after|to) {_HOUR}\b(?: o'clock)?"
    r"(?! (?:minutes|hours|days|weeks|months|years|dollars|people))"
)
_BEFORE_AN_HOUR = re.compile(r" (?:past|after|to) \d")
_SPOKEN_TIME = re.compile(
    rf"(?=\d)(?<![\d:.$])(?<!\d )\b{_HOUR} (?:oh? (?=\d\b)|(?=[1-5]\d\b))(\d+)(?! \d)"
)
_CLOCK_TIME = re.compile(
    r"(?=\d)(?<![\d:.$])\b(?P<hour>2[0-4]|[01]?\d)"
    r"(?:(?:: ?|\.(?=\d\d ?[ap]\.?m\b))(?P<minutes>[0-5]\d)(?!\d))?(?P<oclock> o' ?clock)?"
    r"(?: ?(?P<half>[ap])\.? ?m\b|(?=(?P<late> (?:in the|this) (?:afternoon|evening)| tonight)))?"
)


def _number(match: re.Match[str]) -> str:
    total = group = 0
    for word in re.split("[ -]", match[0]):
        if word == "hundred":
            group = (group or 1) * 100
        elif word in _SCALES:
            total, group = total + (group or 1) * _SCALES[word], 0
        elif word not in ("a", "and"):
            group += int(word) if word.isdecimal() else _VALUES[word]
    return str(total + group)


def _relative_time(match: re.Match[str]) -> str:
    spoken = match["minutes"].removeprefix("a ")
    hour, minutes = int(match["hour"]), {"quarter": 15, "half": 30}.get(spoken) or int(spoken)
    if match["side"] == "to" and minutes:
        hour, minutes = hour - 1 or 12, 60 - minutes
    return f"{hour}:{minutes:02}"


def _clock_time(match: re.Match[str]) -> str:
    if not any(match.group("minutes", "oclock", "half", "late")):
        return match[0]
    hour = int(match["hour"])
    if hour < 12 and (match["half"] == "p" or match["late"]):
        hour += 12
    elif hour == 12 and match["half"] == "a":
        hour = 0
    return f"{hour}:{match['minutes'] or '00'}"


def rewrite_numerals(text: str) -> str:
    """`text` is in lower case. A time with no sign of the afternoon keeps its hour."""
    text = _NUMBER.sub(_number, _DIGIT_DECORATION.sub("", text))
    if _BEFORE_AN_HOUR.search(text):  # Seldom true, and far quicker to look for.
        text = _RELATIVE_TIME.sub(_relative_time, text)
    text = _SPOKEN_TIME.sub(lambda match: f"{match['hour']}:{int(match[2]):02}", text)
    return _CLOCK_TIME.sub(_clock_time, text)
