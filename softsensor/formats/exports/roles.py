"""What each column of a table is for."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from softsensor.formats.tables.columns import Columns, folded, matching
from softsensor.formats.tables.dates import MIDNIGHT, is_clock, is_date, stamps_from_numbers
from softsensor.formats.tables.numbers import distinct, readings_of
from softsensor.formats.wording import some

When = tuple[int, ...]
"""The columns that make up a time: none, one, or a date and a time of day."""

# Matched against whole names, in lower case, less spaces, signs and anything in brackets.
_WHEN = "(date|time|stamp|at|on|utc|local|ms|us|ns|s)*"
_TIME = rf"(date|time|ts|epoch|unix|zeit|zeitstempel|datum){_WHEN}|.{{0,2}}(时间|日期)戳?"
_SAMPLED = (
    rf"{_WHEN}(sampled|sampling|collected|collection){_WHEN}|sample(date|time){_WHEN}|[取采]样时间"
)
_REPORTED = (
    rf"(lab|results?)?{_WHEN}(report(ed|ing)?|result(?=date|time)|released?|approv(ed|al)|authori[sz]ed|known"
    rf"|completed|entered|available){_WHEN}|.*reported{_WHEN}|(报告|报出|审核)时间"
)
_TAG = (
    "(tag|analyte|component|parameter|variable|signal|metric|item|test|analysis|sensor|point|node)"
    "(name|id|path)?|name|位号|测点|分析项目"
)
_VALUE = "(tag|numeric|result|float)?(value|val|result|reading)|v|wert|数?值|结果"
_QUALITY = "(data|result|sample|lab|opc)?(quality|status)(code)?|q|state|质量|状态"
_PLACE = "(sampl(e|ing))?(point|location|stream)(name|id)?|units?|[取采]样点"
_INDEX = r"|unnamed\d+|index|idx|level0|id|row(id|no|number)?|no|nr|序号"
_COMPACT = re.compile(r"(19|20)\d\d[01]\d[0-3]\d(\d{4}|\d{6})?")


@dataclass(frozen=True)
class ColumnRoles:
    values: dict[int, When]  # the columns that may hold readings, and when those were taken
    time: When
    sampled: When  # where a wide table times its lab results apart from its rows
    reported: When
    tag: int | None  # set if the table is long
    qualities: dict[int, int]  # by column of values
    status: int | None  # of whole rows
    places: list[int]  # may name the sample point
    indexes: list[int]
    unused_times: list[int]


def _named(columns: Columns, pattern: str, among: Iterable[int]) -> list[int]:
    def plain(column: int) -> str:
        return re.sub(r"[(\[].*[)\]]|[\W_]", "", folded(columns.names[column]))

    return [column for column in among if re.fullmatch(pattern, plain(column))]


def _is_word(cell: str) -> bool:
    return not readings_of(cell)


def _is_whole(cell: str) -> bool:
    return cell.removesuffix(".0").isdigit()


def _says_good(cell: str) -> bool:
    return re.fullmatch(r"good(_\w+| ?\(.*\))?", cell.lower()) is not None


def find_roles(columns: Columns, only_labs: bool) -> ColumnRoles:
    """The roles of a table's columns."""
    file, wanted = columns.source.file, columns.source.wanted
    asked = {column for name in wanted for column in matching(name, columns.names)}
    free = [column for column in range(len(columns.names)) if column not in asked]
    times = _find_times(columns, free)
    time, sampled, reported = _choose_times(columns, times, only_labs)
    used = {column for when in (*times, time, reported) for column in when}
    free = [column for column in free if column not in used]

    numeric = [column for column in free if columns.share(column, readings_of)]
    words = [column for column in free if columns.share(column, _is_word) > 0.5]
    good = [column for column in words if columns.share(column, _says_good) > 0.3]
    indexes = [c for c in _named(columns, _INDEX, numeric) if columns.share(c, _is_whole) == 1]
    if not time:
        indexes += _false_clocks(columns, free, words)
    statuses = [*_named(columns, _QUALITY, free), *good]
    statuses = [columns.find(file.quality)] if file.quality else statuses
    numeric = [column for column in numeric if column not in statuses + indexes]

    tag = columns.find(file.tag) if file.tag else None
    if tag is None and time and not asked:
        tag = _find_tag(columns, wanted, [c for c in words if c not in statuses], numeric)
    qualities: dict[int, int] = {}
    if tag is not None:
        value = _find_value(columns, free, [column for column in numeric if column != tag], time)
        values, sampled = {value: time}, ()
    else:
        qualities = _own_qualities(columns, free, good)
        coded = file.quality or file.quality_codes
        statuses = [c for c in statuses if c not in qualities.values() and (coded or c in words)]
        used |= {*indexes, *qualities.values(), *statuses[:1]}
        values = {column: time for column in range(len(columns.names)) if column not in used}
        if file.time is None:
            values |= _own_times([t for t in times if t not in (sampled, reported)], list(values))
    places = _named(columns, _PLACE, free if only_labs or tag is not None else words)
    taken = {time, sampled, reported, *values.values()}
    return ColumnRoles(
        values=values,
        time=time,
        sampled=sampled,
        reported=reported,
        tag=tag,
        qualities=qualities,
        status=next(iter(statuses), None),
        places=[column for column in places if column != tag],
        indexes=indexes,
        unused_times=[when[0] for when in times if when not in taken],
    )


def _choose_times(columns: Columns, times: list[When], only_labs: bool) -> tuple[When, When, When]:
    """The times of rows, of samples where those are given apart, and of reports."""
    file = columns.source.file
    reported = next((when for when in times if _named(columns, _REPORTED, when[:1])), ())
    if file.reported and (only_labs or matching(file.reported, columns.names)):
        column = columns.find(file.reported)
        reported = next((when for when in times if column in when), (column,))
    others = [when for when in times if when != reported]
    sampled = next((when for when in others if _named(columns, _SAMPLED, when[:1])), ())
    others.sort(key=lambda when: ((when == sampled) != only_labs, not _named(columns, _TIME, when)))
    time = (
        next(iter(others), reported) if file.time is None else tuple(map(columns.find, file.time))
    )
    return time, () if only_labs or not time else sampled, () if reported == time else reported


def _false_clocks(columns: Columns, free: list[int], words: list[int]) -> list[int]:
    """The columns of a table without times that are nonetheless named as times."""
    source, named = columns.source, _named(columns, _TIME, free)
    for column in named if source.file.time is None else ():
        name = columns.names[column]
        if column in words:
            raise source.error(
                f"the column {name!r} holds no dates that can be read; write them as "
                f"2026-03-01 08:00 or, to do without times, {source.advice('time', '[]')}"
            )
        source.note(f"{name!r} holds no dates; if it is seconds, {source.advice('time_unit', 's')}")
    return named


def _find_value(columns: Columns, free: list[int], numeric: list[int], time: When) -> int:
    """The column that holds a long table's values."""
    source = columns.source
    if not time:
        advice = source.advice("time", "COLUMN")
        raise source.error(f"is a long table, but no column holds its times; {advice}")
    if source.file.value:
        return columns.find(source.file.value)
    found = _named(columns, _VALUE, free)[:1] or numeric
    if len(found) != 1:
        names = some([columns.names[column] for column in found]) or "no column"
        advice = source.advice("value", "COLUMN")
        raise source.error(f"is a long table, but its values could be in {names}; {advice}")
    return found[0]


def _find_times(columns: Columns, free: list[int]) -> list[When]:
    """Every time that a row carries."""
    dates = [column for column in free if columns.share(column, is_date) > 0.5]
    clocks = [column for column in free if columns.share(column, is_clock) > 0.5]
    dates += [c for c in free if c not in dates and _holds_numeric_times(columns, c, bool(dates))]
    times: list[When] = []
    for column in sorted(dates):
        beside = [c for c in (column + 1, column - 1, *clocks[: len(dates) == 1]) if c in clocks]
        has_clock = columns.share(column, lambda cell: ":" in re.sub(MIDNIGHT, "", cell))
        clock = beside[:1] if not has_clock else []
        clocks = [c for c in clocks if c not in clock]
        times.append((column, *clock))
    return times


def _holds_numeric_times(columns: Columns, column: int, has_dates: bool) -> bool:
    """Numbers are times if their name says so, or if they lead the table as a clock would."""
    named = bool(_named(columns, f"{_TIME}|{_SAMPLED}|{_REPORTED}", [column]))
    if not (named or (column == 0 and not has_dates)) or columns.share(column, readings_of) <= 0.5:
        return False
    stamps = stamps_from_numbers(columns.numbers(column), columns.source)
    if stamps is None:
        return named and columns.share(column, _COMPACT.fullmatch) > 0.5
    steps = np.sign(np.diff(stamps.seconds[~np.isnan(stamps.seconds)]))
    steady = abs(steps.sum()) > 0.9 * len(steps) and np.nanmedian(stamps.seconds) > 1e9
    return named or bool(stamps.zoned.all() and steady)


def _find_tag(
    columns: Columns, wanted: Sequence[str], words: list[int], numeric: list[int]
) -> int | None:
    """The column that names each row's tag, if the table is long."""
    cells = {column: distinct(columns.cells[column])[0] for column in words}
    for column in words:
        if {folded(name) for name in wanted} & set(map(folded, cells[column])):
            return column
    if len(numeric) > 1 and not _named(columns, _VALUE, numeric):
        return None
    named = _named(columns, _TAG, (*words, *numeric))
    repeating = [column for column in words if 1 < len(cells[column]) <= len(columns.lines) / 2]
    return next((c for c in (*named, *repeating) if [c] != numeric), None)


def _own_qualities(columns: Columns, free: list[int], good: list[int]) -> dict[int, int]:
    """Columns such as `TI101.Quality`, by the column that they speak of."""
    stems = {re.sub(r"[\W_]+value$", "", folded(name)): i for i, name in enumerate(columns.names)}
    found = {}
    for column in free:
        match = re.fullmatch(r"(.+?)[\W_]+(quality|status|q)\W?", folded(columns.names[column]))
        # The numeric status of a pump is a reading, unless the file is said to hold codes.
        certain = column in good or columns.source.file.quality_codes
        if match and match[1] in stems and (certain or match[2] == "quality"):
            found[stems[match[1]]] = column
    return found


def _own_times(times: list[When], values: list[int]) -> dict[int, When]:
    """Where a table repeats time and value for each tag, each tag's own time."""
    paired = {when[-1] + 1: when for when in times}
    return paired if len(paired) > 1 and paired.keys() <= set(values) else {}
