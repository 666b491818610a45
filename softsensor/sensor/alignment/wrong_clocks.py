"""What it means when a partition's readings carry on behind the rows that there already are."""

from math import inf
from typing import NamedTuple

import numpy as np

from softsensor.arrays import Bools, Floats, Rows
from softsensor.sensor.alignment.readings import Readings, grid_times
from softsensor.sensor.records import LATE
from softsensor.sensor.settings import MIN_LAB_RESULTS

RUN = 3
"""So many rows behind the clock, each later than the last, put the clock in doubt."""
RECENT = 30
"""The rows that show which tags have been moving the clock."""
NEARLY_ALL = 0.9


class Finding(NamedTuple):
    """Whose clock is wrong. With no `back_to` and no skew, the readings are only delayed."""

    back_to: float | None  # the rows from this time on are to be taken back
    skews: Floats  # (columns,) how far each tag's clock is ahead of the others, or behind them
    leap: float = 0.0  # how far ahead the rows that are taken back were stamped, if that is known
    in_gap: bool = False  # the run begins in a gap in the rows
    resumes: bool = False  # it begins just where that gap does


def spoken(values: Floats) -> Bools:
    """Which cells hold a reading."""
    return np.asarray(values > LATE)


def retraced(readings: Readings, late: Bools, run: Readings, latest: Floats) -> Bools:
    """After a late reading, a tag's next ones are late too until they pass its `latest`."""
    late, behind, newest = late.copy(), set(run.columns.tolist()), latest.tolist()
    for at, (tag, time) in enumerate(zip(readings.columns.tolist(), readings.times, strict=True)):
        late[at] |= tag in behind and time <= newest[tag]
        (behind.add if late[at] else behind.discard)(tag)
        newest[tag] = max(newest[tag], time)
    return late


def first_run_ends(times: Floats, late: Bools, earlier: Readings, grid: float | None) -> int:
    """How many readings come before the first that is in time again, after a run of late rows."""
    rows = np.append(earlier.times if len(np.unique(earlier.times)) < RUN else [], times[late])
    _, firsts = np.unique(grid_times(rows, grid) if grid else rows, return_index=True)
    if len(firsts) < RUN:
        return len(times)
    at = np.flatnonzero(late)[np.sort(firsts)[RUN - 1] - len(rows)]
    return int(at + np.append(late[at:], False).argmin())


def run_start(late: Readings, limit: float, grid: float | None) -> float | None:
    """Where the latest run of rising times began, for the tag that fell behind last."""
    tags, first, counts = np.unique(late.columns, return_index=True, return_counts=True)
    if not (counts >= RUN).any():
        return None
    times = late.times[late.columns == tags[np.argmax(np.where(counts >= RUN, first, -1))]]
    steps = np.diff(times)
    breaks = np.flatnonzero((steps < 0) | (steps > max(limit, 4 * np.median(steps))))
    times = times[breaks[-1] + 1 if len(breaks) else 0 :]
    rows = np.unique(grid_times(times, grid) if grid else times)
    return float(times[0]) if len(rows) >= RUN else None


def diagnose(run: Rows, rows: Rows, scored: Rows, delayed: Bools, period: float) -> Finding | None:
    """Hold a run against the rows that are ahead of it. None if it only repeats them.

    `scored` are the first of `rows`. The others may lack the tags of partitions not yet read.
    `delayed` marks the tags whose gaps are due to late readings.
    """
    heard, back = spoken(rows.values), spoken(run.values)
    _, mine, theirs = np.intersect1d(run.times, rows.times, return_indices=True)
    both = back[mine] & heard[theirs]
    clashes = (both & (run.values[mine] != rows.values[theirs])).any(axis=1)
    if 2 * clashes.sum() < both.any(axis=1).sum():
        return None
    start, skews, leap = float(run.times[0]), np.zeros(back.shape[1]), 0.0
    recent = [part[part.any(axis=1)][-RECENT:] for part in (heard, heard[: len(scored)])]
    weights = np.vstack(recent).sum(axis=0)
    last = np.where(heard, rows.times[:, None], -inf).max(axis=0, initial=-inf)
    behind = back.any(axis=0)
    # The others in the run are only delayed, even if their first reading joined the next row.
    returned = behind & (last > run.times[back.argmax(axis=0)] + 1.5 * period)
    if returned.any():
        times = rows.times[heard[:, returned].any(axis=1)]
        since, leap = find_leap(times, step := times[-1] - start + period, period)
        before, after = np.append(-inf, times)[times.searchsorted(start) + np.arange(2)].tolist()
        in_gap = after - before > RUN * period and after > start
        if since != after if in_gap else abs(leap - step) > period / 2:
            since, leap = inf, 0.0  # that was an outage, of about the same length by chance
        back_to = min(since, start)
        against = last >= back_to if leap or in_gap else ~behind
        if weights[returned].sum() >= NEARLY_ALL * weights[returned | against].sum():
            resumes = in_gap and not leap and start - before < 1.5 * period
            return Finding(back_to, skews, leap, in_gap, resumes)
        if not leap:
            if clashes[mine < 2 * RUN].sum() >= RUN and not in_gap:  # it began by a step back
                skews[returned] = start - period - times[-1]
            return Finding(None, skews)
    # A tag has left the others behind if it leapt over the run, or by as much as it now leads.
    for tag in np.flatnonzero(~behind & ~delayed & (weights >= RUN)):
        times, leads = rows.times[heard[:, tag]], last[tag] - run.times[[0, -1]]
        skews[tag] = max(find_leap(times, lead, period)[1] for lead in leads)
        at = times.searchsorted(start)
        if 0 < at < len(times) and times[at] - start > 2 * RUN * np.median(np.diff(times)):
            skews[tag] = skews[tag] or max(leads[1], 0.0)
    return Finding(start if skews.any() else None, skews)


def find_leap(times: Floats, size: float, period: float) -> tuple[float, float]:
    """Where some rising times last leapt ahead by about so much, and by how much; or inf and 0."""
    steps = np.diff(times)
    extra = steps - (np.median(steps) if len(steps) else 0.0)
    found = np.flatnonzero((np.abs(extra - size) <= 1.5 * period) & (extra > 1.5 * period))
    return (float(times[found[-1] + 1]), float(extra[found[-1]])) if len(found) else (inf, 0.0)


def can_spare(time: float, raw: Rows, sampled: Floats) -> bool:
    """Whether the rows from a time on serve no lab results, or are few and can be put back."""
    lost = int((sampled >= time).sum())
    if not lost or len(sampled) < MIN_LAB_RESULTS:
        return True
    return bool(time >= raw.times[0]) and 2 * lost <= len(sampled)
