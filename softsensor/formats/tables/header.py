"""Where a table's data begins, under its titles, names and units."""

import re
from collections import Counter
from enum import Enum, auto
from statistics import mode

from softsensor.formats.tables.dates import is_date
from softsensor.formats.tables.numbers import readings_of
from softsensor.formats.tables.source import Source

HEAD_ROWS = 300

_TIME_WORD = re.compile("time|date|zeit|时间|日期", re.IGNORECASE)


class Kind(Enum):
    BLANK = auto()
    NUMBER = auto()
    DATE = auto()
    TEXT = auto()


def _kind(cell: str) -> Kind:
    if not (cell := cell.strip()):
        return Kind.BLANK
    return Kind.NUMBER if readings_of(cell) else Kind.DATE if is_date(cell) else Kind.TEXT


def find_header(head: list[list[str]], source: Source) -> tuple[list[str], int]:
    """The columns' names, and the first row of data. `head` holds the file's first rows."""
    width = max(map(len, head), default=0)
    # The first columns are enough to tell, and a table may have thousands.
    kinds = [[_kind(cell) for cell in (row + [""] * width)[: min(width, 200)]] for row in head]
    named = None if source.file.header is None else source.file.header - 1
    skipped = 0 if named is None else named + 1
    start = _first_data_row(kinds[skipped:])
    if start is None:
        raise source.error("holds no rows with numbers; check that the export worked")
    start += skipped
    above = [row for row in range(start) if set(kinds[row]) != {Kind.BLANK}]
    if named is None:
        # Names that are numbers look like the first row of data.
        long = any(_has(row, source.wanted) for row in head[start + 1 :])
        first = [] if above or long or Kind.DATE in kinds[start] else [start]
        scores = {row: _naming(head[row], kinds[row]) for row in above + first}
        enough = max((score[0] for score in scores.values()), default=0) / 2
        asked = [
            row for row in scores if scores[row][0] > enough and _has(head[row], source.wanted)
        ]
        named = max(
            asked or [row for row in above if scores[row][0]], key=scores.__getitem__, default=-1
        )
        start = max(start, named + 1)
    if set(above) - {named}:
        found = f"the names on line {named + 1}" if named >= 0 else "no names"
        advice = source.advice("header", "LINE")
        source.note(f"found {found}, and data from line {start + 1}; if that is wrong, {advice}")
    if named >= 0:
        return [" ".join(cell.split()) for cell in head[named]], start
    width = mode(len(row) for row in head[start:] if row)
    source.note("its columns have no names, so they are called column1, column2 and so on")
    return [f"column{number}" for number in range(1, width + 1)], start


def _has(cells: list[str], names: tuple[str, ...]) -> bool:
    return not {cell.strip() for cell in cells}.isdisjoint(names)


def _naming(cells: list[str], kinds: list[Kind]) -> tuple[int, bool]:
    """How much a row looks like names. Units and groups repeat, and titles fill few cells."""
    different = len({cell.strip() for cell in cells[1:]} - {""})
    timed = any(_TIME_WORD.search(cell) for cell in cells)
    return (0 if Kind.DATE in kinds else different), timed


def _first_data_row(kinds: list[list[Kind]]) -> int | None:
    """The first row that is built like the later ones."""
    numeric = [row for row in kinds if Kind.NUMBER in row]
    if not numeric:
        return None
    body = numeric[len(numeric) // 3 :]
    columns = [Counter(column) for column in zip(*body, strict=True)]
    dates = [i for i, seen in enumerate(columns) if seen[Kind.DATE] > len(body) / 2]
    numbers = [i for i, seen in enumerate(columns) if seen[Kind.NUMBER] > seen[Kind.TEXT]]
    usual = sorted(row.count(Kind.NUMBER) for row in body)[len(body) // 2]

    def could_be_data(row: list[Kind]) -> bool:
        if dates:
            return any(row[i] == Kind.DATE for i in dates)
        cells = [row[i] for i in numbers]
        return Kind.NUMBER in cells and (
            cells[0] == Kind.NUMBER or cells.count(Kind.NUMBER) > cells.count(Kind.TEXT)
        )

    def is_data(row: list[Kind]) -> bool:
        return could_be_data(row) and row.count(Kind.NUMBER) > (0 if dates else usual / 2)

    start = next((i for i, row in enumerate(kinds) if is_data(row)), None)
    # The first rows may hold only status words.
    for row in reversed(range(start or 0)):
        if could_be_data(kinds[row]):
            start = row
        elif set(kinds[row]) != {Kind.BLANK}:
            break
    return start
