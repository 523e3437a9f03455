"""What a user says about how to read their files, and what we tell them that we did.

The options ride on the data's name, as in `quiz.csv?answers=index1&dialogue=story`. So whatever
records that name, or hands it on, repeats them too.
"""

import functools
import os
import re
import sys
import urllib.parse
from collections.abc import Iterable
from dataclasses import dataclass

from tqdm import tqdm

from dream_jax.errors import UserError, unknown_name
from dream_jax.storage import files

FIELDS = ("dialogue_id", "dialogue", "question", "choice", "answer")
ANSWER_FORMS = ("text", "letter", "index0", "index1")

_WITH_OPTIONS = re.compile(r"(.+)\?(\w+=[^?]*)", re.DOTALL)


@dataclass(frozen=True)
class Reading:
    answers: str = ""  # One of ANSWER_FORMS. Empty leaves it to the file.
    fields: tuple[tuple[str, str], ...] = ()  # One of FIELDS, and its column. Empty is "none".

    def updated(self, options: Iterable[tuple[str, str]]) -> "Reading":
        """Each option is `answers` or a field, with its value. Only `choice` may have several."""
        answers, given = self.answers, list[tuple[str, str]]()
        for key, value in options:
            if key == "answers":
                if value not in ANSWER_FORMS:
                    raise unknown_name("form of answers", value, ANSWER_FORMS)
                answers = value
            elif key not in FIELDS:
                raise unknown_name("field", key, ("answers", *FIELDS))
            elif key != "choice" and key in dict(given):
                raise UserError(f"The field '{key}' is given two columns. Name one.")
            else:
                given.append((key, value))
        kept = (pair for pair in self.fields if pair[0] not in dict(given))
        return Reading(answers, (*kept, *given))

    def added_to(self, path: files.PathLike) -> str:
        options = [("answers", self.answers)] * bool(self.answers) + list(self.fields)
        return f"{path}?{urllib.parse.urlencode(options)}" if options else str(path)


def split_options(data: files.PathLike) -> tuple[str, Reading]:
    """A file that really has such a name keeps it."""
    name = os.fspath(data)
    match = _WITH_OPTIONS.fullmatch(name)
    if not match or _exists(name):
        return name, Reading()
    return match[1], Reading().updated(urllib.parse.parse_qsl(match[2], keep_blank_values=True))


def _exists(name: str) -> bool:
    # The local check, unlike a path's own, takes a name too long for the disk as absent.
    path = files.as_path(name)
    return path.exists() if files.is_remote(name) else os.path.exists(path)


@functools.cache  # A command may load a file several times.
def tell(message: str) -> None:
    tqdm.write(f"Note: {message}", file=sys.stderr)
