"""A table of cells, whatever file it came from, and how large it may be."""

from dataclasses import dataclass

import pyarrow as pa

from softsensor.arrays import Ints
from softsensor.formats.tables.source import Source
from softsensor.formats.wording import count

MAX_COLUMNS = 20_000
MAX_CELLS = 500_000_000


@dataclass(frozen=True)
class Table:
    names: list[str]
    columns: list[pa.Array]  # text, with null for a blank; from Parquet also numbers and times
    lines: Ints  # where each row stands in the file


def check_size(source: Source, rows: int, columns: int) -> None:
    if columns > MAX_COLUMNS or rows * columns > MAX_CELLS:
        raise source.error(
            f"{count(rows, 'row')} of {count(columns, 'column')} are too many (the limits are "
            f"{MAX_COLUMNS:,} columns and {MAX_CELLS:,} cells); export fewer, or a longer period"
        )


def columns_of(rows: list[list[str]], width: int) -> list[pa.Array]:
    """Rows of any length, cut or padded to `width`."""
    cells = ([(row[i] or None) if i < len(row) else None for row in rows] for i in range(width))
    return [pa.chunked_array([pa.array(column, pa.string())]) for column in cells]
