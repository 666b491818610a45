"""CSV, Excel and Parquet files, read into columns of cells."""

import csv
import io
import re
import zipfile
from collections import Counter
from dataclasses import dataclass
from datetime import date, time, timedelta
from itertools import islice

import chardet
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet
from python_calamine import CalamineError, CalamineWorkbook

from softsensor.arrays import Ints
from softsensor.formats.header import HEAD_ROWS, find_header
from softsensor.formats.source import Source, count, some
from softsensor.formats.yaml_file import nearest

MAX_BYTES = 4_000_000_000
MAX_WORKBOOK_BYTES = 2_000_000_000  # unpacked
MAX_COLUMNS = 20_000
MAX_CELLS = 500_000_000

_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "gb18030", "cp1252"]
_BLOCK = 1 << 22  # bytes parsed at once, and so the longest line


@dataclass(frozen=True)
class Table:
    names: list[str]
    columns: list[pa.Array]  # text, with null for a blank; from Parquet also numbers and times
    lines: Ints  # where each row stands in the file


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
        return _read_text(source)
    except OSError as error:
        raise source.error(f"cannot be read: {error.strerror or error}") from error
    except (pa.ArrowException, CalamineError, zipfile.BadZipFile, csv.Error) as error:
        raise source.error(
            f"is damaged, or is not CSV, Excel or Parquet ({str(error)[:200]}); export it again"
        ) from error


def check_size(source: Source, rows: int, columns: int) -> None:
    if columns > MAX_COLUMNS or rows * columns > MAX_CELLS:
        raise source.error(
            f"{count(rows, 'row')} of {count(columns, 'column')} are too many (the limits are "
            f"{MAX_COLUMNS:,} columns and {MAX_CELLS:,} cells); export fewer, or a longer period"
        )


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
    with source.path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
        chosen = source.file.sheet
        if chosen is not None and chosen not in book.sheet_names:
            raise source.error(f"has no sheet {chosen!r}; {nearest(chosen, book.sheet_names)}")
        sheets = {
            name: book.get_sheet_by_name(name).to_python(skip_empty_area=False)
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
    return Table(names, _columns(rows[start:], len(names)), np.arange(start, len(rows)) + 1)


def _cell_text(cell: object) -> str:
    if isinstance(cell, float):
        # A fourth decimal keeps 1.234 from ever being taken for thousands.
        return re.sub(r"\.\d{3}$", r"\g<0>0", repr(cell).removesuffix(".0"))
    if isinstance(cell, timedelta):
        return str(cell).replace("1 day, 0:", "24:")
    return cell.isoformat() if isinstance(cell, date | time) else str(cell)


def _columns(rows: list[list[str]], width: int) -> list[pa.Array]:
    """Rows of any length, cut or padded to `width`."""
    cells = ([(row[i] or None) if i < len(row) else None for row in rows] for i in range(width))
    return [pa.chunked_array([pa.array(column, pa.string())]) for column in cells]


def _utf8(source: Source) -> bytes:
    """A text file in UTF-8, with Unix line ends."""
    data = source.path.read_bytes()
    # Only what is not ASCII can tell encodings apart, and it may first come far into the file.
    first = 0 if data.isascii() else int(np.argmax(np.frombuffer(data, np.uint8) > 127))
    sample = data[first : first + 100_000]
    encoding = (
        source.file.encoding or chardet.detect(sample, include_encodings=_ENCODINGS)["encoding"]
    )
    if data and encoding is None:
        raise source.error("is not CSV, Excel or Parquet; if it is compressed, unpack it")
    if encoding and not (data.isascii() and encoding.lower() == "utf-8"):
        if not encoding.lower().startswith("utf") and not source.file.encoding:
            source.note(
                f"read as {encoding}; if names look wrong, {source.advice('encoding', 'NAME')}"
            )
        data = data.decode(encoding, errors="replace").removeprefix("\ufeff").encode()
    return data.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in data else data


def _delimiter(head: list[str], source: Source) -> str:
    if source.file.delimiter:
        return source.file.delimiter.replace("tab", "\t")
    # Titles, remarks and short rows mislead the sniffer, so it sees only the most numeric line.
    line = max(head, key=lambda line: sum(map(str.isdigit, line)) - sum(map(str.isalpha, line)))
    sniffer = csv.Sniffer()
    sniffer.preferred = ["\t", ";", ",", "|"]
    try:
        return sniffer.sniff(re.sub(r'"[^"]*"', "x", line), "\t;,|").delimiter
    except csv.Error:
        raise source.error("holds no table of cells between commas, semicolons or tabs") from None


def _read_text(source: Source) -> Table:
    data = _utf8(source)
    lines = list(islice(io.BytesIO(data[: 4 * _BLOCK]), HEAD_ROWS))
    if not b"".join(lines).strip():
        raise source.error("is empty; check that the export worked")
    delimiter = _delimiter([line[:2000].decode(errors="replace") for line in lines], source)

    def cells(text: str) -> list[str]:
        return next(csv.reader([text], delimiter=delimiter, skipinitialspace=True), [])

    reader = csv.reader(
        (line.decode(errors="replace") for line in lines),
        delimiter=delimiter,
        skipinitialspace=True,
    )
    head, ends = [], [0]
    for row in reader:  # a quoted name may run over several lines
        head.append(row)
        ends.append(reader.line_num)
    check_size(source, data.count(b"\n"), max(map(len, head)))
    names, start = find_header(head, source)
    width = Counter(len(row) for row in head[start:] if row).most_common(1)[0][0]
    if b'"' in data:  # Arrow takes a quote after a space for text
        data = data.replace(f'{delimiter} "'.encode(), f'{delimiter}"'.encode())
    skipped = len(data) - len(data.split(b"\n", ends[start])[-1]) if ends[start] else 0
    ragged: dict[int, list[str]] = {}

    def set_aside(row: pyarrow.csv.InvalidRow) -> str:
        ragged[row.number - 1] = cells(row.text)
        return "skip"

    labels = [str(number) for number in range(width)]
    columns = pyarrow.csv.read_csv(
        pa.BufferReader(pa.py_buffer(data).slice(skipped)),
        # Rows are numbered only on one thread.
        pyarrow.csv.ReadOptions(column_names=labels, use_threads=False, block_size=_BLOCK),
        pyarrow.csv.ParseOptions(
            delimiter=delimiter,
            newlines_in_values=b'"' in data,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        ),
        pyarrow.csv.ConvertOptions(
            check_utf8=False,
            column_types=dict.fromkeys(labels, pa.string()),
            null_values=[""],
            strings_can_be_null=True,
        ),
    ).columns
    numbers = np.arange(len(columns[0]) + len(ragged)) + ends[start] + 1
    if list(ragged) == [len(numbers) - 1] and not data.endswith(b"\n"):
        source.note(f"left out line {numbers[-1]}, the last, which is cut short")
        ragged, numbers = {}, numbers[:-1]
    width = max(width, len(names), *map(len, ragged.values()), 0)
    check_size(source, len(numbers), width)
    columns += [pa.chunked_array([pa.nulls(len(columns[0]), pa.string())])] * (width - len(columns))
    table = Table(names, _with_rows(columns, ragged), numbers)
    _check_cells(table, source, delimiter if b'"' in data else None)
    return Table(names, table.columns[: len(names)], numbers)


def _with_rows(columns: list[pa.Array], ragged: dict[int, list[str]]) -> list[pa.Array]:
    """The columns, with the rows of another length back in their places."""
    if not ragged:
        return columns
    order = np.argsort(np.isin(np.arange(len(columns[0]) + len(ragged)), list(ragged)), stable=True)
    added, places = _columns(list(ragged.values()), len(columns)), np.argsort(order, stable=True)
    return [
        pa.chunked_array(column.chunks + more.chunks, pa.string()).take(places)
        for column, more in zip(columns, added, strict=True)
    ]


def _check_cells(table: Table, source: Source, delimiter: str | None) -> None:
    """Refuses the two slips that would move cells unseen: a stray delimiter and a stray quote."""
    for number, column in enumerate(table.columns):
        if number >= len(table.names):
            pattern = r"^\s*-?\d[\d.,]*\s*$"
            problem = f"has more cells than the {len(table.names)} names; quote or remove the extra"
        elif delimiter:
            pattern = rf"\n(.*[{delimiter}]){{{min(len(table.names) - 1, 5)}}}"  # a whole row
            problem = "has a quote that is not closed; remove it"
        else:
            continue
        if (row := pc.index(pc.match_substring_regex(column, pattern), True).as_py()) >= 0:
            raise source.error(f"this row {problem}", table.lines[row])
