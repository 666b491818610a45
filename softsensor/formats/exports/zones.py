"""Times as written, placed in UTC."""

import time
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd

from softsensor.arrays import Bools, Floats, Ints
from softsensor.formats.tables.dates import DAY, Stamps
from softsensor.formats.tables.source import Source
from softsensor.formats.times import SET_TIMEZONE, format_time
from softsensor.formats.wording import count

_YEAR = 365 * DAY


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
