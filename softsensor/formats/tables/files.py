"""CSV, Excel and Parquet files, read into columns of cells."""

import csv
import re
import zipfile
from datetime import date, time, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
from python_calamine import CalamineError, CalamineWorkbook

from softsensor.formats.tables.cells import Table, check_size, columns_of
from softsensor.formats.tables.header import HEAD_ROWS, find_header
from softsensor.formats.tables.source import Source
from softsensor.formats.tables.text import read_text
from softsensor.formats.wording import nearest, some

MAX_BYTES = 4_000_000_000
MAX_WORKBOOK_BYTES = 2_000_000_000  # unpacked


def read_table(source: Source) -> Table:
    """A file's table. Its format is told by its content, since exports are often misnamed."""
    try:
        if source.path.stat().st_size > MAX_BYTES:
            raise source.error("is over 4 GB; export a shorter time, fewer tags or a longer period")
        with source.path.open("rb") as file:
            magic = file.read(4)
        if magic == b"PAR1":
            return _read_parquet(source)
        if magic in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"):
            return _read_workbook(source)
        return read_text(source)
    except OSError as error:
        raise source.error(f"cannot be read: {error.strerror or error}") from error
    except (pa.ArrowException, CalamineError, zipfile.BadZipFile, csv.Error) as error:
        raise source.error(
            f"is damaged, or is not CSV, Excel or Parquet ({str(error)[:200]}); export it again"
        ) from error


def _read_parquet(source: Source) -> Table:
    with pyarrow.parquet.ParquetFile(source.path) as file:
        check_size(source, file.metadata.num_rows, file.metadata.num_columns)
        table = file.read()

    def plain(column: pa.Array) -> pa.Array:
        kind = column.type
        if pa.types.is_timestamp(kind) or pa.types.is_floating(kind) or pa.types.is_integer(kind):
            return column
        return pa.nulls(len(column), pa.string()) if kind.num_fields else column.cast(pa.string())

    # pandas stores an index that has no name under one of its own.
    names = [re.sub(r"^__index_level_\d+__$", "", name).strip() for name in table.column_names]
    return Table(names, list(map(plain, table.columns)), np.arange(table.num_rows) + 1)


def _read_workbook(source: Source) -> Table:
    if zipfile.is_zipfile(source.path):
        with zipfile.ZipFile(source.path) as archive:
            if sum(part.file_size for part in archive.infolist()) > MAX_WORKBOOK_BYTES:
                raise source.error("unpacks to over 2 GB; save it as CSV or Parquet")
    with (
        source.path.open("rb") as file,
        CalamineWorkbook.from_filelike(file) as book,
    ):
        chosen = source.file.sheet
        if chosen is not None and chosen not in book.sheet_names:
            raise source.error(f"has no sheet {chosen!r}; {nearest(chosen, book.sheet_names)}")
        sheets = {
            name: book.get_sheet_by_name(name, load_merged_cells=False).to_python(
                skip_empty_area=False, preserve_errors=True
            )
            for name in ([chosen] if chosen else book.sheet_names)
        }
    # A cover sheet has a date or a number here and there, and a table has them row after row.
    filled = {
        name: sum(any(re.match(r"\s*-?\d", str(cell)) for cell in row) for row in rows[:HEAD_ROWS])
        for name, rows in sheets.items()
    }
    if len(tables := [name for name in sheets if filled[name] >= 10]) > 1:
        advice = source.advice("sheet", "NAME")
        raise source.error(f"the sheets {some(tables)} all hold data; {advice}")
    name = max(filled, key=filled.__getitem__)
    if len(sheets) > 1:
        source.note(f"read the sheet {name}")
    rows = [[_cell_text(cell) for cell in row] for row in sheets.pop(name)]
    names, start = find_header(rows[:HEAD_ROWS], source)
    check_size(source, len(rows), len(names))
    return Table(names, columns_of(rows[start:], len(names)), np.arange(start, len(rows)) + 1)


def _cell_text(cell: object) -> str:
    if isinstance(cell, float):
        # A fourth decimal keeps 1.234 from ever being taken for thousands.
        return re.sub(r"\.\d{3}$", r"\g<0>0", repr(cell).removesuffix(".0"))
    if isinstance(cell, timedelta):
        return str(cell).replace("1 day, 0:", "24:")
    return cell.isoformat() if isinstance(cell, date | time) else str(cell)
