"""One value of a file: its text, a list that was saved as text, or a question's options."""

import ast
import contextlib
import functools
import json
import math
import re
import string
import unicodedata
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from dream_jax.errors import UserError

MAX_FILE_BYTES = 2**29
MAX_VALUES = 20_000_000  # Cells, and the items of lists.
MAX_FIELD_CHARACTERS = 100_000  # Of a question, an option or an id.
MAX_DIALOGUE_CHARACTERS = 1_000_000
MAX_OPTIONS = 26

Row = tuple[str, dict[str, Any]]  # Its place in the file, for messages, and its cells by name.

_COLOUR_CODE = re.compile(r"\x1b\[[\d;]*m")
_CONTROL_CHARACTERS = (*range(0x20), *range(0x7F, 0xA0))  # A terminal would obey these.
_PLAIN_CHARACTERS = str.maketrans("\u2018\u2019\u201c\u201d", "''\"\"", "\ufeff\u200b")
_PLAIN_CHARACTERS |= dict.fromkeys(_CONTROL_CHARACTERS, ord(" "))

_NUMBER = r"-?\d++(?:\.\d*+)?+(?:e[-+]?\d++)?+"
_ITEM = re.compile(rf"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|{_NUMBER}""", re.DOTALL)
_LIST = re.compile(rf"\[\s*+(?:(?:{_ITEM.pattern})(?:\s*+,\s*+|\s++|(?=\])))*+\]", re.DOTALL)
_LIKE_A_LIST = re.compile(  # With any Markdown or HTML around it.
    r"""(?:[*`]|<\w+>)*+\[\s*+(?:\{|['"].*['"]\s*+(?:,\s*+['"]|\]\Z))""", re.DOTALL
)
# "A)four", "(b) six" or "3. eight", but not "A.M.", "1.5" or "(1) and (2)".
_MARKED = re.compile(
    r"[(\[]?([A-Za-z]|\d\d?)(?:[)\]\uff09\uff0e\u3001]|[.:] |(?<!\d)[.:](?![A-Za-z]\.))"
    r" ?+(?!(?:and|or) \(|only$)(.+)"
)


class Number(float):
    """Keeps its spelling, so that an option 12.50 does not become 12.5."""

    spelling: str

    def __new__(cls, value: str | float, spelling: str | None = None) -> "Number":
        number = super().__new__(cls, value)
        number.spelling = str(value) if spelling is None else spelling
        return number

    def __str__(self) -> str:
        return self.spelling


@contextlib.contextmanager
def located(where: str) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise UserError(f"{where}: {error}") from None


def check_size(name: str, count: int, limit: int, unit: str) -> None:
    if count > limit:
        raise UserError(f"{name} unpacks to over the limit of {limit:,} {unit}. Split it up.")


def clean(text: str) -> str:
    """Evens out what editors and keyboards vary: spaces, quotes and composed accents."""
    if not (text.isascii() and text.isprintable()):
        try:
            text.encode()
        except UnicodeEncodeError:  # Half of a surrogate pair, which JSON can spell.
            raise UserError("the text holds a broken Unicode escape.") from None
        text = unicodedata.normalize("NFC", _COLOUR_CODE.sub("", text).translate(_PLAIN_CHARACTERS))
    return " ".join(text.split())


@functools.lru_cache(1024)
def plain(name: str) -> str:
    """`Answer key`, `answer_key` and `answerKey` are one name."""
    return re.sub("[ _-]", "", clean(name).lower())


def by_plain_name(row: Mapping[str, Any]) -> dict[str, Any]:
    return {plain(name): value for name, value in row.items()}


def listed(names: Iterable[str], most: int = 30) -> str:
    shown = [f"'{clean(name)[:60]}'" for name in names if plain(name)]
    if len(shown) > most:
        return f"{', '.join(shown[:most])} and {len(shown) - most:,} more"
    return ", ".join(shown) or "none"


def is_blank(value: Any) -> bool:
    if isinstance(value, float):
        return math.isnan(value)  # How pandas writes a missing value.
    return value is None or value == [] or (isinstance(value, str) and not value.strip())


def text_of(value: Any, field: str) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int | float | None):
        raise UserError(f"'{field}' must be text, not {type(value).__name__}. Put it in quotes.")
    text = "" if is_blank(value) else clean(str(value))
    if not text:
        raise UserError(f"'{field}' is missing or empty.")
    if len(text) > MAX_FIELD_CHARACTERS:
        raise UserError(f"'{field}' is over the limit of {MAX_FIELD_CHARACTERS:,} characters.")
    return text


def id_of(value: Any) -> str:
    """A spreadsheet may save the id 12 as 12.0."""
    return "" if is_blank(value) else re.sub(r"^(\d+)\.0$", r"\1", text_of(value, "id"))


def unpack_list(value: Any, field: str) -> Any:
    """The items of a list that JSON, Python or NumPy printed. Any other value is left as it is."""
    if not isinstance(value, str) or "[" not in value:
        return value
    if len(value) > 10 * MAX_DIALOGUE_CHARACTERS:  # An escape may take ten for one character.
        raise UserError(f"'{field}' is over the limit of {MAX_DIALOGUE_CHARACTERS:,} characters.")
    # As it is first, since a curly quote may be part of an item.
    for text in (value.strip(), cleaned := clean(value)):
        if _LIST.fullmatch(text):
            # Item by item: NumPy prints no commas, and Python would then join the items into one.
            with contextlib.suppress(ValueError, SyntaxError):
                return [_unquoted(item) for item in _ITEM.findall(text)]
    if _LIKE_A_LIST.match(cleaned):
        raise UserError(
            f"'{field}' looks like a list saved as text, but not a whole list of texts. Check "
            'that it is not cut short, and write it as ["one", "two"].'
        )
    return value


def _unquoted(item: str) -> str:
    if item[0] not in "'\"":
        return item
    with contextlib.suppress(ValueError):
        return json.loads(item, strict=False)
    with warnings.catch_warnings(action="ignore"):  # Of a backslash that escapes nothing.
        return ast.literal_eval(item.replace("\n", "\\n"))


def parse_options(value: Any) -> tuple[tuple[str, ...], Sequence[str]]:
    """The options, and the marks (such as A and B, or 1 and 2) that they come with."""
    given, labels = _texts_and_labels(unpack_list(value, "choice"))
    texts = list(given) if isinstance(given, list | tuple) else []
    while texts and is_blank(texts[-1]):  # A question with fewer options than the others.
        texts.pop()
    if not 2 <= len(texts) <= MAX_OPTIONS:
        raise UserError(
            f"'choice' must be a list of 2 to {MAX_OPTIONS} options, or each option must have a "
            "column: 'option A', 'option B' and so on."
        )
    options = tuple(text_of(text, f"choice {n}") for n, text in enumerate(texts, start=1))
    if isinstance(labels, list) and any(labels):
        own = [text_of(each, "label").upper() for each in labels[: len(options)]]
        if len(labels) != len(given) or len(set(own)) != len(options):
            raise UserError("each option needs a label of its own.")
        return options, own
    marks, bare = zip(*map(_split_mark, options), strict=True)
    # The same words after each number are a day of the month, as in "1. Mai".
    if _in_order(marks) and (marks[0] == "A" or len(set(bare)) == len(bare)):
        return bare, marks
    return options, ()


def _split_cell(text: str) -> tuple[list[str], list[str]]:
    """From "(A) tea (B) milk". Nothing, unless the marks are alike and run in order, once each."""
    if not (first := re.match(r"([(\[]?)([Aa1])( ?[.:)\]])", text)):
        return [], []
    kind = {"A": "[A-Z]", "a": "[a-z]", "1": r"\d\d?"}[first[2]]
    mark = rf"(?:^|[,;|]? ){re.escape(first[1])}({kind}){re.escape(first[3])}(?=.)(?<!\d[.:](?=\d))"
    before, *parts = re.split(mark, text)
    marks = [each.upper() for each in parts[::2]]
    return (parts[1::2], marks) if _in_order(marks) and not before else ([], [])


def _in_order(marks: Sequence[str]) -> bool:
    numbers = [str(n + 1) for n in range(len(marks))]
    return list(marks) in (numbers, list(string.ascii_uppercase[: len(marks)]))


def _texts_and_labels(value: Any) -> tuple[Any, Any]:
    """From one text, a record for each option, a list of each, or {"A": "Tea.", "B": "Milk."}."""
    if isinstance(value, str):
        return _split_cell(clean(value))
    if isinstance(value, list) and value and all(isinstance(each, dict) for each in value):
        value = {key: [by_plain_name(each).get(key) for each in value] for key in ("text", "label")}
    if not isinstance(value, dict):
        return value, None
    if "text" in (named := by_plain_name(value)):
        return named["text"], named.get("label")
    filled = {mark: text for mark, text in value.items() if text is not None}  # Parquet pads.
    return list(filled.values()), list(filled)


def _split_mark(text: str) -> tuple[str, str]:
    match = _MARKED.fullmatch(text)
    return (match[1].upper(), match[2]) if match else ("", text)


def option_with_text(text: str, options: Sequence[str], marks: Sequence[str]) -> int | None:
    """The option that a text spells out. "B) six" must name one option twice over."""
    if text in options:
        return options.index(text)
    loose = list(map(_loosely, options))
    if loose.count(_loosely(text)) == 1:
        return loose.index(_loosely(text))
    mark, rest = _split_mark(text)
    pairs = list(zip(marks or string.ascii_uppercase, loose, strict=False))
    return pairs.index((mark, _loosely(rest))) if (mark, _loosely(rest)) in pairs else None


def _loosely(text: str) -> str:
    return text.casefold().removesuffix(".0").removesuffix(".")
