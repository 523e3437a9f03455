"""One value of a file: whether it is blank, its text, and a list that was saved as text."""

import ast
import contextlib
import json
import math
import re
import unicodedata
import warnings
from datetime import date, time, timedelta
from typing import Any

from dream_jax.errors import UserError

MAX_FILE_BYTES = 2**29
MAX_VALUES = 20_000_000  # Cells, and the items of lists.
MAX_FIELD_CHARACTERS = 100_000  # Of a question, an option or an id.
MAX_DIALOGUE_CHARACTERS = 1_000_000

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


class Number(float):
    """Keeps its spelling, so that an option 12.50 does not become 12.5. Empty if not known."""

    spelling: str

    def __new__(cls, value: str | float, spelling: str | None = None) -> "Number":
        number = super().__new__(cls, value)
        number.spelling = str(value) if spelling is None else spelling
        return number

    def __str__(self) -> str:
        return self.spelling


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


def is_blank(value: Any) -> bool:
    if isinstance(value, float):
        return math.isnan(value)  # How pandas writes a missing value.
    return value is None or value == [] or (isinstance(value, str) and not value.strip())


def text_of(value: Any, field: str) -> str:
    if isinstance(value, date | time | timedelta) or (type(value) is Number and not str(value)):
        raise UserError(
            f"'{field}' is stored as a date, a time or a formatted number, and not as it is "
            "shown. Save the sheet as CSV UTF-8."
        )
    if isinstance(value, bool) or not isinstance(value, str | int | float | None):
        raise UserError(f"'{field}' must be text, not {type(value).__name__}. Put it in quotes.")
    text = "" if is_blank(value) else clean(str(value))
    if not text:
        raise UserError(f"'{field}' is missing or empty.")
    if len(text) > MAX_FIELD_CHARACTERS:
        raise UserError(f"'{field}' is over the limit of {MAX_FIELD_CHARACTERS:,} characters.")
    return text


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
