"""Columns of cells, read as times: first as they are written, and then placed in UTC."""

import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from softsensor.arrays import Bools, Floats, Ints
from softsensor.formats.tables.numbers import distinct
from softsensor.formats.tables.source import Source
from softsensor.formats.times import SET_TIMEZONE, UNITS, format_time
from softsensor.formats.wording import count

DAY = 86400.0
_YEAR = 365 * DAY
MIDNIGHT = r"[ T](00?:00(:00(\.0+)?)?|12:00(:00)? AM)\s*$"  # as it trails a bare date

_WORD = "[A-Za-z]{3,9}"
_DATE = (
    rf"(?:\d{{1,4}}[-/. 年] ?(?:\d\d?|{_WORD})[-/., 月] ?\d{{1,4}}日?|{_WORD}\.? \d\d?,? \d{{4}}"
    rf"|\d\d{_WORD}\d{{4}}|(?:19|20)\d{{6}})"
)
_CLOCK = (
    r"(?P<before>上午|下午)? ?(?P<hour>\d\d?)[:.]?(?P<minute>\d\d)"
    r"(?:[:.]?(?P<second>\d\d(?:[.,]\d+)?))?"
    r" ?(?P<half>[AaPp]\.?[Mm]\.?)? ?(?P<zone>Z|(?:UTC|GMT)?[+-]\d\d:?(?:\d\d)?|[A-Z]{3,4})?"
)
_STAMP = rf"^(?:[A-Za-z]+,? )??(?P<date>{_DATE})(?:[T_:,]? ?{_CLOCK})?$"
_is_stamp = re.compile(_STAMP, re.ASCII).match
_is_clock = re.compile(f"^{_CLOCK}$", re.ASCII).match

_EXCEL_1970 = 25569
_ORDER_NAMES = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}


@dataclass(frozen=True)
class Stamps:
    """Times as they are written. A cell that is no time is NaN."""

    seconds: Floats  # since 1970: in UTC where `zoned`, otherwise on the local clock
    zoned: Bools


def is_date(cell: str) -> bool:
    """Whether a cell holds a date, with or without a time of day. Bare digits never do."""
    match = _is_stamp(" ".join(cell.split()))
    if not match or cell.replace(".", "", 1).replace(",", "").isdigit():
        return False
    return not all(np.isnan(_midnight(match["date"], order)) for order in _ORDER_NAMES)


def is_clock(cell: str) -> bool:
    """Whether a cell holds only a time of day."""
    return bool(_is_clock(cell)) and (":" in cell or cell.count(".") > 1)


def stamps_from_numbers(values: Floats, source: Source) -> Stamps | None:
    """Numbers as times, in the unit that is set or the one that puts them between 1980 and 2099."""
    values = np.where(np.isfinite(values), values, np.nan)
    if np.isnan(values).all():
        return None
    middle = np.nanmedian(values)
    fitting = (unit for unit, scale in UNITS.items() if 3.2e8 <= middle / scale < 4.1e9)
    unit: str | None = source.file.time_unit
    unit = unit or next(fitting, "excel" if 29221 <= middle < 73000 else None)
    if unit is None:
        return None
    if unit == "excel":
        # Excel keeps no more than milliseconds, and its days are often saved with few decimals.
        seconds = (values - _EXCEL_1970) * DAY
        whole = np.nanmax(np.abs(seconds - seconds.round())) < 0.05
        return Stamps(seconds.round(0 if whole else 3), np.zeros(len(values), bool))
    return Stamps((values / UNITS[unit]).round(6), np.ones(len(values), bool))


def read_stamps(column: pa.Array, source: Source, lines: Ints) -> Stamps:
    """Dates and times, typed or in text."""
    if pa.types.is_timestamp(column.type):
        micros = column.cast(pa.timestamp("us", column.type.tz), safe=False).cast(pa.int64())
        return Stamps(np.asarray(micros) / 1e6, np.full(len(column), column.type.tz is not None))
    column = column.cast(pa.string())
    for zone in ("UTC", None):
        iso = pa.timestamp("us", zone)
        try:
            column.slice(0, 100).cast(iso)  # a long column is slow to fail
            return read_stamps(column.cast(iso), source, lines)
        except pa.ArrowInvalid:
            continue
    return _read_text(column, source, lines)


def _read_text(column: pa.Array, source: Source, lines: Ints) -> Stamps:
    """Each cell is cut into its date, clock and zone, and each different date is parsed once."""
    text = pc.utf8_trim_whitespace(pc.replace_substring_regex(column, r"[\s\pZ]{2,}|[^ \PZ]", " "))
    parts = pc.extract_regex(text, _STAMP)

    def part(name: str, read: Callable[[str], float]) -> Floats:
        cells, which = distinct(pc.struct_field(parts, name))
        return np.array([read(cell) for cell in cells], dtype=float)[which]

    hour, minute, second = (
        part(name, lambda cell: float(cell.replace(",", ".") or 0))
        for name in ("hour", "minute", "second")
    )
    half = np.fmax(*(part(name, _hours_added) for name in ("before", "half")))
    hour = np.where(np.isnan(half), hour, hour % 12 + half)
    clock = hour * 3600 + minute * 60 + second
    clock[(clock > DAY) | (minute > 59) | (second >= 61)] = np.nan
    offset = part("zone", _offset)
    dates, which = distinct(pc.struct_field(parts, "date"))
    midnight = _read_dates(dates, which, source, lines)[which]
    return Stamps((midnight + clock - np.nan_to_num(offset)).round(6), ~np.isnan(offset))


def _hours_added(half: str) -> float:
    return np.nan if not half else 12.0 * (half[0] in "Pp下")


def _offset(zone: str) -> float:
    """Seconds ahead of UTC. Abbreviations such as CST mean several zones, so they count as none."""
    if zone in ("Z", "UTC", "GMT"):
        return 0.0
    match = re.search(r"([+-])(\d\d):?(\d\d)?", zone)
    return (
        int(f"{match[1]}1") * (int(match[2]) * 3600 + int(match[3] or 0) * 60) if match else np.nan
    )


@lru_cache(maxsize=4096)
def _midnight(date: str, order: str) -> float:
    """The start of a day, or NaN. `order` counts only where the date's own form leaves it open."""
    parts = (
        [date[:4], date[4:6], date[6:]] if date.isdigit() else re.findall(r"\d+|[A-Za-z]+", date)
    )
    if len(parts) != 3:
        return np.nan
    if parts[0].isalpha():
        order = "mdy"
    elif len(parts[0]) == 4:
        order = "ymd"
    elif parts[1].isalpha() and (order == "mdy" or len(parts[2]) == 4):
        order = "dmy"
    year, month, day = (parts[order.index(letter)] for letter in "ymd")
    form = f"{'%Y' if len(year) == 4 else '%y'} {'%b' if month.isalpha() else '%m'} %d"
    try:
        return datetime.strptime(f"{year} {month[:3]} {day}", form).replace(tzinfo=UTC).timestamp()
    except ValueError:
        return np.nan


def _read_dates(dates: list[str], which: Ints, source: Source, lines: Ints) -> Floats:
    """The dates in the one order that fits them all."""
    read = {order: np.array([_midnight(date, order) for date in dates]) for order in _ORDER_NAMES}
    dated = ~np.isnan(list(read.values())).all(axis=0)
    if not dated.any():
        return read["ymd"]

    def line(date: int) -> int:
        return int(lines[np.argmax(which == date)])

    orders = [source.file.date_order] if source.file.date_order else list(read)
    misfits = {order: np.flatnonzero(dated & np.isnan(read[order])) for order in orders}
    fitting = [order for order in orders if not len(misfits[order])]
    if not fitting:
        order = min(orders, key=lambda order: len(misfits[order]))
        odd = misfits[order][0]
        raise source.error(
            f"the date {dates[odd]!r} is not {_ORDER_NAMES[order]}; write all dates in one order, "
            f"and {source.advice('date_order', 'dmy|mdy|ymd')}",
            line(odd),
        )
    # 16-07-13 could nearly always be year first, but then the days would be years apart.
    span = {order: np.ptp(read[order][dated]) for order in fitting}
    if len(fitting) > 1 and min(span, key=span.__getitem__) != "ymd":
        fitting = [order for order in fitting if order != "ymd"]
    for other in fitting[1:]:
        if len(differing := np.flatnonzero(dated & (read[other] != read[fitting[0]]))):
            raise source.error(
                f"the date {dates[differing[0]]!r} could be {_ORDER_NAMES[fitting[0]]} or "
                f"{_ORDER_NAMES[other]}; {source.advice('date_order', fitting[0])} (or {other})",
                line(differing[0]),
            )
    return read[fitting[0]]


def as_times(seconds: Floats, zoned: bool) -> pd.DatetimeIndex:
    """In UTC, or with no zone if theirs is not known. NaN becomes NaT."""
    return pd.DatetimeIndex(np.rint(seconds * 1e6).astype("M8[us]"), tz="UTC" if zoned else None)


def in_utc(
    stamps: Stamps, zone: ZoneInfo | None, tags: Ints, source: Source, lines: Ints
) -> Floats:
    """Seconds since 1970 in UTC. Rows are oldest first, and `tags` says whose each one is."""
    seconds = stamps.seconds.copy()
    dated = ~np.isnan(seconds)
    local = np.flatnonzero(dated & ~stamps.zoned)
    if not len(local):
        return seconds
    if zone is not None:
        seconds[local] = _localise(seconds[local], zone, tags[local], source, lines[local])
    elif len(local) < dated.sum():
        problem = f"this time has no zone, but others have one; {SET_TIMEZONE}"
        raise source.error(problem, lines[local[0]])
    elif (row := _clocks_put_back(seconds[local], tags[local])) is not None:
        problem = f"the hour is repeated here, as local time is in autumn; {SET_TIMEZONE}"
        raise source.error(problem, lines[local[row]])
    return seconds


def _clocks_put_back(local: Floats, tags: Ints) -> int | None:
    """The row at which a tag's times, otherwise in order, go back early on an autumn Sunday."""
    order = np.argsort(tags, kind="stable")
    steps = np.where(np.diff(tags[order]) == 0, np.diff(local[order]), np.inf)
    hourly = len(steps) and np.median(steps) == 3600
    back = order[1:][(steps <= 0) if hourly else (steps < 0) & (steps > -3600)]
    when = as_times(local[back], zoned=False)
    autumn = (when.day_of_week == 6) & (when.hour <= 3) & when.month.isin([4, 10, 11])
    return int(back[autumn][0]) if autumn.sum() > len(back) / 4 else None


def _localise(local: Floats, zone: ZoneInfo, tags: Ints, source: Source, lines: Ints) -> Floats:
    index = as_times(local, zoned=False)
    passes = [
        index.tz_localize(zone, ambiguous=np.full(len(local), summer), nonexistent="NaT")
        for summer in (True, False)
    ]
    if len(skipped := np.flatnonzero(passes[0].isna())):
        raise source.error(
            f"the clocks in {zone} skipped {index[skipped[0]]}; if the file keeps winter time all "
            "year, set `timezone` to a fixed one, such as Etc/GMT-1 for an hour ahead of UTC",
            lines[skipped[0]],
        )
    one, other = (times.to_numpy("int64") / 1e6 for times in passes)
    first, second = np.minimum(one, other), np.maximum(one, other)
    repeated = np.flatnonzero(first != second)
    nights = np.rint((local[repeated] - local[repeated[:1]]) / _YEAR)
    seconds: Floats = first.copy()
    for night in np.unique(nights):
        rows = repeated[nights == night]
        later = _second_pass(local[rows], tags[rows])
        if later is None and source.earlier and source.file.repeated_hour is None:
            later = np.array(first[rows].min() <= source.earlier.until)
        if later is None and source.file.repeated_hour is None:
            raise source.error(
                f"{index[rows[0]]} came twice in {zone}, and the rows don't show which is meant; "
                f"{source.advice('repeated_hour', 'drop')} (or first, or second)",
                lines[rows[0]],
            )
        if later is None and source.file.repeated_hour == "drop":
            seconds[rows] = np.nan
        else:
            later = np.array(source.file.repeated_hour == "second") if later is None else later
            seconds[rows] = np.where(later, second[rows], first[rows])
    return seconds


def latest_in_utc(local: Floats, zone: ZoneInfo) -> Floats:
    """Local times in UTC, at the later moment wherever a change of the clocks leaves a doubt."""
    winter = np.zeros(len(local), bool)
    index = as_times(local, zoned=False).tz_localize(
        zone, ambiguous=winter, nonexistent="shift_forward"
    )
    seconds: Floats = index.to_numpy("int64") / 1e6
    return seconds


def _second_pass(local: Floats, tags: Ints) -> Bools | None:
    """Which rows of the repeated hour come after the clocks went back, if their order shows it."""
    steps = np.diff(local, prepend=-np.inf)
    for back in (steps < 0, steps <= 0):
        if back.sum() == 1 and (len(set(tags)) == 1 or (steps < 0).any()):
            passed: Bools = np.cumsum(back) > 0
            if len(set(tags)) == 1 or set(tags[passed]) & set(tags[~passed]):
                return passed
    if len(set(tags)) == 1:
        return None
    later = np.zeros(len(local), bool)
    for tag in set(tags):
        if (own := _second_pass(local[tags == tag], tags[tags == tag])) is None:
            return None
        later[tags == tag] = own
    return later


def without_strays(seconds: Floats, source: Source, lines: Ints) -> Floats:
    """The times, with NaN for the few that lie impossibly far from the rest, as 1970 or 2099 do."""
    times = np.unique(seconds[~np.isnan(seconds)])
    if len(times) < 5:
        return seconds
    few = max(len(times) // 100, min(3, len(times) // 5))
    gaps = np.diff(times)
    far = gaps > max(_YEAR, times[-1 - few] - times[few])
    # A stamp in the future would make the service skip every live reading before it.
    far |= (times[1:] > time.time() + DAY) & (gaps > max(DAY, 100 * float(np.median(gaps))))
    cuts = np.flatnonzero(far)
    earliest = times[cuts[cuts < few].max(initial=-1) + 1]
    latest = times[cuts[cuts >= len(gaps) - few].min(initial=len(gaps))]
    strays = (seconds < earliest) | (seconds > latest)
    if strays.any():
        row = int(np.argmax(strays))
        source.note(
            f"left out {count(strays.sum(), 'time')} far from all the others, such as "
            f"{format_time(seconds[row])} on line {lines[row]}"
        )
    return np.where(strays, np.nan, seconds)
