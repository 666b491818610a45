"""Readings that are text, such as a grade's name, as numbers that can stand in a row.

A word's code is a hash, so every reader gives the same one without a table. The codes are exact in
float32, and lie far from any real reading.
"""

import re
import zlib
from functools import lru_cache

import numpy as np

from softsensor.arrays import Bools, Floats
from softsensor.sensor.records import BAD

MOST_LEVELS = 64
"""Of one category, that a model tells apart."""
LONGEST = 200
"""Characters in a word."""
_NEAREST, _FURTHEST, _CODES = -(2.0**90), -(2.0**98), 2**26
_FEW_CODES, _OFTEN = 20, 0.05  # whole numbers are codes too, if they are few and words are not rare
_NO_READING = re.compile(
    r"""[\W_]*|[<>≤≥=]*[+-]?[\d\s.,']+|\#.*[!?]|\#?n/?a|n\.a\.|nan|nat|[+-]?inf(inity)?|null
    |bad|bad[\W_].*|err|error|(calc\ )?failed|invalid(\ \w+)?|i/o\ timeout|comm\ fail|no\ data
    |no\ sample|no\ result|not\ connect(ed)?|pt\ created|configure|scan\ off|off\ scan|intf\ shut
    |arc\ off-line|out\ of\ serv(ice)?|(over|under)\ range""",
    re.VERBOSE,
)


def word_code(text: str) -> float:
    """BAD for the ways in which historians and spreadsheets say that they have no reading."""
    return BAD if len(text) > LONGEST else _code(text)


@lru_cache(4096)
def _code(text: str) -> float:
    word = " ".join(text.casefold().split())
    if _NO_READING.fullmatch(word):
        return BAD
    hashed = np.uint32(zlib.crc32(word.encode(errors="replace")) % _CODES)
    return float((np.float32(_NEAREST).view(np.uint32) + hashed).view(np.float32))


def is_word(values: Floats) -> Bools:
    return (values <= _NEAREST) & (values > _FURTHEST)


def is_number(values: Floats) -> Bools:
    return np.isfinite(values) & ~is_word(values)


def is_text(readings: Floats, numbers: int = 0) -> bool:
    """Whether a tag gives words, and besides them only as many different numbers, or codes.

    Up to so many `numbers` are taken for codes in any case.
    """
    if not (words := is_word(readings)).any():
        return False
    others = np.unique(readings[is_number(readings)])
    if (others % 1 == 0).all() and words.sum() > _OFTEN * np.isfinite(readings).sum():
        numbers = max(numbers, _FEW_CODES)
    return len(others) <= max(len(np.unique(readings[words])), numbers)


def without_words(values: Floats, numeric: Bools | bool = True) -> Floats:
    """With BAD for each word in a `numeric` column, where it can only be a status."""
    if not np.fmin.reduce(values, axis=None, initial=0) <= _NEAREST:
        return values
    return np.where(is_word(values) & numeric, BAD, values)
