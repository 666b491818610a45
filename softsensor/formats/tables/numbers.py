"""Columns of cells, read as numbers."""

import re
import unicodedata
from collections.abc import Collection, Iterable
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from softsensor.arrays import Floats, Ints
from softsensor.formats.status_codes import TRUTH
from softsensor.sensor.records import BAD, OVERFLOW, SILENT

Mark = Literal["point", "comma"]

# What loggers and historians write for "no reading": round, or the end of an integer type.
SENTINELS = (
    -99, -200, -999, -999.9, -999.99, -999.25, -9999, -9999.9, -9999.99, -99999, -999999,
    -32768, -32767, -2147483648, 999.9, 9999, 9999.9, 99999, 999999, 32767, 65535, 2147483647,
)  # fmt: skip

_PLAIN = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
_FORM = r"^[+-]?((\d+|[1-9]\d{0,2}([G ']\d{3})+)(D\d*)?|D\d+)([eE][+-]?\d+)?$"
_FORMS: dict[Mark, str] = {
    "point": _FORM.replace("D", r"\.").replace("G", ","),
    "comma": _FORM.replace("D", ",").replace("G", "."),
}
_MATCHERS = {mark: re.compile(form, re.ASCII).match for mark, form in _FORMS.items()}
_SIGNS = str.maketrans("−–’", "--'")


class AmbiguousNumber(ValueError):
    """A cell such as `1,234`, with nothing to show what its comma is."""


def readings_of(cell: str) -> dict[Mark, float]:
    """A cell's value under each decimal mark that fits it."""
    text = unicodedata.normalize("NFKC", cell).translate(_SIGNS).strip().removesuffix("%").strip()
    if text.endswith("-") or (text.startswith("(") and text.endswith(")")):
        text = "-" + text[:-1].removeprefix("(")
    digits = text.replace(" ", "").replace("'", "")
    found: dict[Mark, float] = {}
    if _MATCHERS["point"](text):
        found["point"] = float(digits.replace(",", ""))
    if _MATCHERS["comma"](text):
        found["comma"] = float(digits.replace(".", "").replace(",", "."))
    return found


def read_number(cell: str, mark: Mark | None) -> float:
    """One cell: SILENT if it is blank, and BAD if it holds anything but a number."""
    found = readings_of(cell)
    if not found:
        return TRUTH.get(cell.strip().lower(), BAD) if cell.strip() else SILENT
    if mark is None and "," in cell and len(set(found.values())) > 1:
        raise AmbiguousNumber(cell)
    return found.get(mark or "point", next(iter(found.values())))


def sample_of(column: pa.Array, size: int) -> pa.Array:
    """Some of a column's filled cells, from all over it."""
    filled = column.drop_null() if column.null_count else column
    step = len(filled) // size + 1
    # Taking from the whole column would first copy it into one piece.
    parts = (part.take(np.arange(0, len(part), step)) for part in filled.chunks)
    return pa.chunked_array(parts, column.type)


def marks_in(column: pa.Array) -> set[Mark]:
    """The decimal marks that a sample of a column's cells prove."""
    if not pa.types.is_string(column.type):
        return set()
    sample = pc.utf8_trim(sample_of(column, 2000), " <>=%()-−")
    fits = {mark: pc.match_substring_regex(sample, form) for mark, form in _FORMS.items()}
    only_one = pc.xor(fits["point"], fits["comma"])
    return {mark for mark, fit in fits.items() if pc.any(pc.and_(fit, only_one)).as_py()}


def agreed(marks: Collection[Mark]) -> Mark | None:
    """The one decimal mark that there is proof of."""
    return next(iter(marks)) if len(marks) == 1 else None


def read_numbers(column: pa.Array, mark: Mark | None) -> Floats:
    """`read_number` for a whole column. Only cells that are not plain numbers reach Python."""
    if not pa.types.is_string(column.type):
        return _floats(column)
    text = column
    if mark == "comma":
        text = pc.replace_substring(pc.replace_substring(column, ".", "_"), ",", ".")
    try:
        return _floats(text)
    except pa.ArrowInvalid:
        text = pc.ascii_trim_whitespace(text)
    plain = pc.match_substring_regex(text, _PLAIN)
    values = _floats(pc.if_else(plain, text, None))
    odd = np.flatnonzero(pc.invert(plain).fill_null(False))
    cells, which = distinct(column.take(odd))
    values[odd] = np.array([read_number(cell, mark) for cell in cells])[which]
    values[np.isinf(values)] = BAD
    return values


def _floats(column: pa.Array) -> Floats:
    numbers = column.cast(pa.float64(), safe=False)
    values: Floats = np.require(numbers.to_numpy(), requirements="W")
    if not np.isfinite(values).all():
        values[~np.asarray(pc.is_finite(numbers).fill_null(True))] = BAD
    return values


def distinct(column: pa.Array) -> tuple[list[str], Ints]:
    """A column's different cells as trimmed text, and which of them each row holds."""
    text = pc.utf8_trim_whitespace(column.cast(pa.string()).fill_null(""))
    cells = pc.unique(text)
    return cells.to_pylist(), np.asarray(pc.index_in(text, cells), dtype=np.int64)


def find_sentinels(columns: Iterable[Floats]) -> list[float]:
    """Well-known sentinels that, in some column, lie far from all the real readings."""
    found = set()
    for values in columns:
        ends = np.fmin.reduce(values, initial=0), np.fmax.reduce(values, initial=0)
        if not any(end in SENTINELS or abs(end) >= OVERFLOW for end in ends):
            continue
        values = values[np.isfinite(values)]
        odd = np.isin(values, SENTINELS) | (np.abs(values) >= OVERFLOW)
        real = np.unique(values[~odd])
        if len(real) < 5:  # a switch or a set point may well stand at a round number
            continue
        for value in np.unique(values[odd]):
            beyond = max(real[0] - value, value - real[-1])
            # Far, or the only negative number, and one that no plant would happen on twice.
            lone = value <= -999 and real[0] >= 0
            if lone or beyond > 3 * np.ptp(np.quantile(real, [0.01, 0.99])):
                found.add(float(value))
    return sorted(found)
