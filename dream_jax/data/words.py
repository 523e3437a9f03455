"""The paper's text normalisation, for the systems that count words."""

import functools
import re
from collections.abc import Sequence

from dream_jax.data.speakers import GENDERS, Turn

# English function words, by class. Contractions appear as the pieces that `words` makes.
STOP_WORDS = frozenset(
    word
    for words in (
        # Pronouns
        "i me my myself we our ours ourselves you your yours yourself yourselves he him his",
        "himself she her hers herself it its itself they them their theirs themselves",
        # Determiners and question words
        "a an the this that these those all any both each few more most other own same some such",
        "what which who whom when where why how",
        # Auxiliaries
        "am is are was were be been being have has had having do does did doing can should will",
        # Prepositions
        "about above after against at before below between by down during for from in into of",
        "off on out over through to under until up with",
        # Conjunctions and adverbs
        "and as because but if nor or so than while",
        "again further here just no not now once only then there too very",
        # Pieces of contractions
        "d ll m ma o re s t ve y ain aren couldn didn doesn don hadn hasn haven isn mightn mustn",
        "needn shan shouldn wasn weren won wouldn",
    )
    for word in words.split()
)

# Chinese and Japanese have no spaces, so each character stands as a word.
_IDEOGRAPH = "\u3040-\u30ff\u3400-\u9fff"
# Python's \w leaves out combining marks, which would cut the words of Indic scripts to pieces.
_MARK = "\u0300-\u036f\u0591-\u05bd\u064b-\u065f\u0900-\u0963\u0966-\u0eff"
_WORD = re.compile(rf"\d+(?:[:.]\d+)+|[{_IDEOGRAPH}]|(?:[^\W_{_IDEOGRAPH}]|[{_MARK}])+")
_ASCII_WORD = re.compile(r"\d+(?:[:.]\d+)+|[a-z\d]+")  # The same on ASCII, in half the time.
_DIGIT = re.compile(r"\d")
_SENTENCE_BREAK = re.compile(r"(?<=[.?!])(?<!Mr\.)(?<!Ms\.)(?<!Dr\.)(?<!Mrs\.) ")
_DENIAL = re.compile(r"(?:(?:oh|well),? )?no(?:[,.!]|$)", re.IGNORECASE)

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


def plain_words(text: str) -> list[str]:
    """Lower-case words with no punctuation. An apostrophe splits a word."""
    return (_ASCII_WORD if text.isascii() else _WORD).findall(text.lower())


@functools.lru_cache(2**17)  # DSW++ and GBDT++ read each text twice, and many texts recur.
def words(text: str) -> list[str]:
    """`plain_words`, with numbers and times in one form. The list is shared: do not change it."""
    found = plain_words(text)
    if NUMBER_WORDS.isdisjoint(found) and not _DIGIT.search(text):  # Most texts.
        return found
    return plain_words(_rewrite_numerals(text.lower()))


def sentences(text: str) -> list[str]:
    return _SENTENCE_BREAK.split(text)


def turn_words(turns: Sequence[Turn], name_speakers: bool = False) -> list[list[str]]:
    """Each turn's label and words, less a closing question that the next turn answers with no.

    With `name_speakers`, a speaker's "I" becomes "man" or "woman", as the questions have it.
    """
    result = []
    for n, turn in enumerate(turns, start=1):
        text = turn.text
        if text.endswith("?") and n < len(turns) and _DENIAL.match(turns[n].text):
            text = " ".join(sentences(text)[:-1])
        spoken = words(text)
        if name_speakers and turn.speaker in GENDERS:
            spoken = [GENDERS[turn.speaker] if word == "i" else word for word in spoken]
        result.append(plain_words(turn.speaker) + spoken)
    return result


def _rewrite_numerals(text: str) -> str:
    """Number words become digits, and times such as `7:05`, on 24 hours if the text says which."""
    text = _NUMBER.sub(_number, _DIGIT_DECORATION.sub("", text))
    if _BEFORE_AN_HOUR.search(text):  # Seldom true, and far quicker to look for.
        text = _RELATIVE_TIME.sub(_relative_time, text)
    text = _SPOKEN_TIME.sub(lambda match: f"{match['hour']}:{int(match[2]):02}", text)
    return _CLOCK_TIME.sub(_clock_time, text)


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
