"""CSV and its relatives, read into columns of cells."""

import csv
import io
import re
from itertools import islice
from statistics import mode

import chardet
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from softsensor.formats.tables.cells import Table, check_size, columns_of
from softsensor.formats.tables.header import HEAD_ROWS, find_header
from softsensor.formats.tables.source import Source

_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "gb18030", "cp1252"]
_FOREIGN_WORD = re.compile(rb"[A-Za-z]{0,20}[\x80-\xff][A-Za-z\x80-\xff]*")
_BLOCK = 1 << 22  # bytes parsed at once, and so the longest line

Ragged = dict[int, list[str]]
"""The rows that have more or fewer cells than most, by position."""


def read_text(source: Source) -> Table:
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
    added, places = columns_of(list(ragged.values()), len(columns)), np.argsort(order, stable=True)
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
