"""CSV, Excel and Parquet files and DataFrames, read into columns of cells."""

import csv
import io
import re
import zipfile
from dataclasses import dataclass
from datetime import date, time, timedelta
from itertools import islice
from statistics import mode

import chardet
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet
from python_calamine import CalamineError, CalamineWorkbook

from softsensor.arrays import Ints
from softsensor.formats.tables.header import HEAD_ROWS, find_header
from softsensor.formats.tables.source import Source
from softsensor.formats.wording import count, nearest, some

MAX_COLUMNS = 20_000
MAX_CELLS = 500_000_000
MAX_BYTES = 4_000_000_000
MAX_WORKBOOK_BYTES = 2_000_000_000  # unpacked

INDEX = "time (the index)"

_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "gb18030", "cp1252"]
_FOREIGN_WORD = re.compile(rb"[A-Za-z]{0,20}[\x80-\xff][A-Za-z\x80-\xff]*")
_BLOCK = 1 << 22  # bytes parsed at once, and so the longest line

Ragged = dict[int, list[str]]
"""The rows that have more or fewer cells than most, by position."""


@dataclass(frozen=True)
class Table:
    """A table of cells, whatever it came from."""

    names: list[str]
    columns: list[pa.Array]  # text, with null for a blank; from Parquet also numbers and times
    lines: Ints  # where each row stands in the file


def check_size(source: Source, rows: int, columns: int) -> None:
    if columns > MAX_COLUMNS or rows * columns > MAX_CELLS:
        raise source.error(
            f"{count(rows, 'row')} of {count(columns, 'column')} are too many (the limits are "
            f"{MAX_COLUMNS:,} columns and {MAX_CELLS:,} cells); export fewer, or a longer period"
        )


def _columns_of(rows: list[list[str]], width: int) -> list[pa.Array]:
    """Rows of any length, cut or padded to `width`."""
    cells = ([(row[i] or None) if i < len(row) else None for row in rows] for i in range(width))
    return [pa.chunked_array([pa.array(column, pa.string())]) for column in cells]


def read_table(source: Source) -> Table:
    """A file's format is told by its content, since exports are often misnamed."""
    if isinstance(source.origin, pd.DataFrame):
        return _read_frame(source.origin, source)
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
    return Table(names, _columns_of(rows[start:], len(names)), np.arange(start, len(rows)) + 1)


def _cell_text(cell: object) -> str:
    if isinstance(cell, float):
        # A fourth decimal keeps 1.234 from ever being taken for thousands.
        return re.sub(r"\.\d{3}$", r"\g<0>0", repr(cell).removesuffix(".0"))
    if isinstance(cell, timedelta):
        return str(cell).replace("1 day, 0:", "24:")
    return cell.isoformat() if isinstance(cell, date | time) else str(cell)


def _read_frame(frame: pd.DataFrame, source: Source) -> Table:
    """As cells, to be read just like a file. The index is first, unless it only numbers rows."""
    if frame.empty:
        raise source.error("is empty")
    check_size(source, *frame.shape)
    columns: list[tuple[str, pd.Index | pd.Series]] = []
    for level in map(frame.index.get_level_values, range(frame.index.nlevels)):
        level = level.to_timestamp() if isinstance(level, pd.PeriodIndex) else level
        if isinstance(level, pd.DatetimeIndex):
            columns.append((INDEX, level))
        elif level.name is not None or level.dtype.kind not in "iu":
            columns.append((str(level.name or ""), level))
    columns += [(str(name), column) for name, column in frame.items()]
    names, cells = [name for name, _ in columns], [_cells(column) for _, column in columns]
    return Table(names, cells, np.arange(len(frame)) + 1)


def _cells(column: pd.Index | pd.Series) -> pa.Array:
    column = pd.Series(column.to_numpy()) if isinstance(column.dtype, pd.SparseDtype) else column
    typed = column.dtype.kind in "iufM"
    cells = pa.array(column if typed else column.astype("string"), from_pandas=True)
    return pa.table({"": cells if typed else cells.cast(pa.string())})[0]  # always in chunks


def _read_text(source: Source) -> Table:
    """CSV and its relatives."""
    data = _utf8(source)
    lines = list(islice(io.BytesIO(data), HEAD_ROWS))
    if not any(line.strip() for line in lines):
        raise source.error("is empty; check that the export worked")
    if max(map(len, lines)) > _BLOCK:
        raise source.error("has a line of over 4 MB; check that it is a table")
    delimiter = _delimiter([line[:2000].decode(errors="replace") for line in lines], source)
    texts = (line.decode(errors="replace") for line in lines)
    reader = csv.reader(texts, delimiter=delimiter, skipinitialspace=True)
    head, ends = [], [0]
    for row in reader:  # a quoted name may run over several lines
        head.append(row)
        ends.append(reader.line_num)
    check_size(source, data.count(b"\n"), max(map(len, head)))
    names, start = find_header(head, source)
    width = mode([len(row) for row in head[start:] if row] or [len(names)])

    skipped = sum(map(len, lines[: ends[start]]))
    quoted = data.find(b'"', skipped) >= 0
    if quoted:  # Arrow takes a quote after a space for text
        data, skipped = (
            data[skipped:].replace(f'{delimiter} "'.encode(), f'{delimiter}"'.encode()),
            0,
        )
    columns, ragged = _parse(pa.py_buffer(data).slice(skipped), delimiter, width, quoted)
    numbers = np.arange(len(columns[0]) + len(ragged)) + ends[start] + 1
    if list(ragged) == [len(numbers) - 1] and not data.endswith(b"\n"):
        cells = ragged[len(numbers) - 1]
        if len(cells) < width and not (quoted and "\n" in cells[-1]):
            source.note(f"left out line {numbers[-1]}, the last, which is cut short")
            ragged, numbers = {}, numbers[:-1]
    width = max([width, len(names), *map(len, ragged.values())])
    check_size(source, len(numbers), width)
    columns += [pa.chunked_array([pa.nulls(len(columns[0]), pa.string())])] * (width - len(columns))
    table = Table(names, _with_rows(columns, ragged), numbers)
    _check_cells(table, source, delimiter if quoted else None)
    return Table(names, table.columns[: len(names)], numbers)


def _parse(
    body: pa.Buffer, delimiter: str, width: int, quoted: bool
) -> tuple[list[pa.Array], Ragged]:
    labels = [str(number) for number in range(width)]
    ragged: Ragged = {}

    def set_aside(row: pyarrow.csv.InvalidRow) -> str:
        ragged[row.number - 1] = next(csv.reader([row.text], delimiter=delimiter), [])
        return "skip"

    def parse(threads: bool) -> list[pa.Array]:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(body),
            pyarrow.csv.ReadOptions(column_names=labels, use_threads=threads, block_size=_BLOCK),
            pyarrow.csv.ParseOptions(
                delimiter=delimiter,
                newlines_in_values=quoted,
                ignore_empty_lines=False,
                invalid_row_handler=None if threads else set_aside,
            ),
            pyarrow.csv.ConvertOptions(
                check_utf8=False,
                column_types=dict.fromkeys(labels, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
            ),
        )
        return list(table.columns)

    try:
        return parse(threads=True), ragged
    except pa.ArrowInvalid:  # only one thread can say where a ragged row belongs
        return parse(threads=False), ragged


def _utf8(source: Source) -> bytes:
    """A text file in UTF-8, with Unix line ends."""
    data = source.path.read_bytes()
    if not data.isascii() or b"\0" in data[:1000]:
        encoding = source.file.encoding or _encoding(data, source)
        data = data.decode(encoding, errors="replace").removeprefix("\ufeff").encode()
    return data.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in data else data


def _encoding(data: bytes, source: Source) -> str:
    sample = data[:100_000]
    if b"\0" not in data[:1000]:  # UTF-16 is told by its zeros
        # Only foreign words tell the others apart, and the first may come far into the file.
        # Each is shown once: among numbers, or repeated, they make chardet mix up GBK and Latin-1.
        first = max(int(np.argmax(np.frombuffer(data, np.uint8) > 127)) - 20, 0)
        sample = b" ".join(dict.fromkeys(_FOREIGN_WORD.findall(data, first, first + 100_000)))
    encoding = chardet.detect(sample, include_encodings=_ENCODINGS)["encoding"]
    if encoding is None:
        raise source.error("is not CSV, Excel or Parquet; if it is compressed, unpack it")
    if not encoding.lower().startswith("utf"):
        source.note(f"read as {encoding}; if names look wrong, {source.advice('encoding', 'NAME')}")
    return encoding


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


def _with_rows(columns: list[pa.Array], ragged: Ragged) -> list[pa.Array]:
    """The columns, with the rows of another length back in their places."""
    if not ragged:
        return columns
    order = np.argsort(np.isin(np.arange(len(columns[0]) + len(ragged)), list(ragged)), stable=True)
    added, places = _columns_of(list(ragged.values()), len(columns)), np.argsort(order, stable=True)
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
