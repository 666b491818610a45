"""A table's columns: found by name, told apart by their cells, and read when first needed."""

import unicodedata
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from softsensor.arrays import Bools, Floats
from softsensor.formats.tables.numbers import (
    AmbiguousNumber,
    Mark,
    agreed,
    marks_in,
    read_numbers,
    sample_of,
)
from softsensor.formats.tables.readers import read_table
from softsensor.formats.tables.source import Source
from softsensor.formats.wording import nearest


def folded(name: str) -> str:
    """A name without the differences that people don't see, or don't mean."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().replace("\0", "").split())


def matching(name: str, names: Sequence[str]) -> list[int]:
    """Where a name stands: as it is written, or else in another case or spacing."""
    exact, plain = [i for i, other in enumerate(names) if other == name], folded(name)
    return exact or [i for i, other in enumerate(names) if folded(other) == plain]


class Columns:
    def __init__(self, source: Source) -> None:
        table = read_table(source)
        self.source, self.names = source, table.names
        self.cells, self.lines = table.columns, table.lines
        self._marks = [marks_in(column) for column in self.cells]
        self._usual_mark = agreed(set().union(*self._marks))
        self._samples = [
            [cell.strip() for cell in sample_of(column, 30).cast(pa.string()).to_pylist()]
            for column in self.cells
        ]

    def find(self, name: str) -> int:
        found = matching(name, self.names)
        if not found:
            known = filter(None, self.names)
            raise self.source.error_with_notes(f"has no column {name!r}; {nearest(name, known)}")
        if len(found) > 1:
            raise self.source.error(f"{len(found)} columns are called {name!r}; rename them")
        return found[0]

    def share(self, column: int, test: Callable[[str], object]) -> float:
        """The share of a sample of the column's filled cells that pass a test."""
        filled = [cell for cell in self._samples[column] if cell]
        return sum(bool(test(cell)) for cell in filled) / max(len(filled), 1)

    def mark(self, column: int) -> Mark | None:
        """A column's decimal mark: as set, or as its own cells prove, or else the others'."""
        return self.source.file.decimal or agreed(self._marks[column]) or self._usual_mark

    def numbers(self, column: int) -> Floats:
        try:
            return read_numbers(self.cells[column], self.mark(column))
        except AmbiguousNumber as error:
            raise self.ambiguous(column, str(error)) from None

    def ambiguous(self, column: int, cell: str) -> Exception:
        """The error for a cell such as `1,234`."""
        row = pc.index(pc.match_substring(self.cells[column], cell), True).as_py()
        return self.source.error(
            f"the comma in {cell!r} could mark decimals or thousands; "
            f"{self.source.advice('decimal', 'comma')} (or point)",
            self.lines[row],
        )

    @cached_property
    def filled_rows(self) -> Bools:
        """Which rows hold anything."""
        filled = np.zeros(len(self.lines), bool)
        for column in self.cells:
            if filled.all():
                break
            text = pa.types.is_string(column.type)
            holds = pc.not_equal(pc.utf8_trim_whitespace(column), "") if text else column.is_valid()
            filled |= np.asarray(holds.fill_null(False))
        return filled
