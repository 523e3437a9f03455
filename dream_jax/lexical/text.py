"""The paper's text normalisation, for the systems that count words."""

import functools
import re
from collections.abc import Sequence

from dream_jax.data.speakers import GENDERS
from dream_jax.data.types import Turn
from dream_jax.lexical.numerals import NUMBER_WORDS, rewrite_numerals

# Chinese and Japanese have no spaces, so each character stands as a word.
_IDEOGRAPH = "\u3040-\u30ff\u3400-\u9fff"
# Python's \w leaves out combining marks, which would cut the words of Indic scripts to pieces.
_MARK = "\u0300-\u036f\u0591-\u05bd\u064b-\u065f\u0900-\u0963\u0966-\u0eff"
_WORD = re.compile(rf"\d+(?:[:.]\d+)+|[{_IDEOGRAPH}]|(?:[^\W_{_IDEOGRAPH}]|[{_MARK}])+")
_ASCII_WORD = re.compile(r"\d+(?:[:.]\d+)+|[a-z\d]+")  # The same on ASCII, in half the time.
_DIGIT = re.compile(r"\d")
_SENTENCE_BREAK = re.compile(r"(?<=[.?!])(?<!Mr\.)(?<!Ms\.)(?<!Dr\.)(?<!Mrs\.) ")
_DENIAL = re.compile(r"(?:(?:oh|well),? )?no(?:[,.!]|$)", re.IGNORECASE)


def plain_words(text: str) -> list[str]:
    """Lower-case words with no punctuation. An apostrophe splits a word."""
    return (_ASCII_WORD if text.isascii() else _WORD).findall(text.lower())


@functools.lru_cache(2**17)  # DSW++ and GBDT++ read each text twice, and many texts recur.
def words(text: str) -> list[str]:
    """`plain_words`, with numbers and times in one form. The list is shared: do not change it."""
    found = plain_words(text)
    if NUMBER_WORDS.isdisjoint(found) and not _DIGIT.search(text):  # Most texts.
        return found
    return plain_words(rewrite_numerals(text.lower()))


_label_words = functools.lru_cache(plain_words)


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
        result.append(_label_words(turn.speaker) + spoken)
    return result
