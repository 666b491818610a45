"""Readings that are not in time for a row, and what the rows say about their tags meanwhile."""

from dataclasses import dataclass, field, replace
from math import isnan, nan
from typing import Protocol

import numpy as np

from softsensor.arrays import Bools, Floats, Ints, Rows
from softsensor.sensor.alignment.readings import Readings
from softsensor.sensor.alignment.wrong_clocks import RUN, spoken
from softsensor.sensor.records import LATE

KEPT = 100_000
"""The most readings that are kept in each place. The oldest give way."""
HOLD = 4
"""Periods without another late reading, after which a tag is taken to have kept its value."""
SOON = 1e-6


class Past(Protocol):
    """The sensor that has had the released rows."""

    def rows(self) -> Rows:
        """Its latest rows, as they came."""

    def sampled(self) -> Floats:
        """The sampling times of the lab results that it learns from."""

    def rewind(self, time: float) -> Rows:
        """Take back the rows after a time."""


def misdated(readings: Readings, skews: Floats, latest: Floats) -> Floats:
    """The skew of each reading's clock. `skews` and `latest` are moved past the readings.

    A clock is right again once it steps most of the way back.
    """
    found, times, columns = np.zeros(len(readings)), readings.times, readings.columns
    for at in np.flatnonzero(skews[columns]):
        if skews[tag := columns[at]]:
            skews[tag] *= (latest[tag] - times[at]) / skews[tag] <= 0.5
            found[at], latest[tag] = skews[tag], times[at]
    return found


def appended(kept: Readings, more: Readings) -> Readings:
    return Readings.join([kept, more])[-KEPT:] if len(more) else kept


@dataclass
class Stragglers:
    """Its arrays are changed in place, so a snapshot needs `copy`."""

    arrived: Floats  # (columns,) the last closed row when a reading came, unless that was in time
    skews: Floats  # (columns,) how far the clock is known to be ahead of the others, or behind
    held: Readings = field(default_factory=Readings)  # each at the time from which it may count
    missed: Readings = field(default_factory=Readings)  # for the history, and so for lab results
    shelved: Readings = field(default_factory=Readings)  # ahead of the clock, but perhaps true

    @classmethod
    def none(cls, width: int) -> "Stragglers":
        return cls(np.full(width, nan), np.zeros(width))

    def copy(self) -> "Stragglers":
        return replace(self, arrived=self.arrived.copy(), skews=self.skews.copy())

    def in_columns(self, moved_to: Ints, width: int) -> "Stragglers":
        new, kept = self.none(width), moved_to >= 0
        new.arrived[moved_to[kept]], new.skews[moved_to[kept]] = (
            self.arrived[kept],
            self.skews[kept],
        )
        new.held, new.missed, new.shelved = (
            part.in_columns(moved_to[part.columns])
            for part in (self.held, self.missed, self.shelved)
        )
        return new

    def stand_ins(
        self,
        readings: Readings,
        late: Bools,
        false: Bools,
        closed: Floats,
        latest: Floats,
        grid: float,
    ) -> Readings:
        """What the next open row gets for each reading that is late, or has a false time.

        That is LATE, unless a tag has just once missed its row, and only just. The value is held
        until the tag has been quiet for a while, since it may report only changes.
        """
        values, kept, due = readings.values.copy(), readings.values.copy(), dict[int, int]()
        wanted, newest = np.zeros(len(readings), bool), latest.tolist()
        lines = zip(
            readings.columns.tolist(), readings.times.tolist(), closed.tolist(), strict=True
        )
        held, holds, until = self.held, np.zeros(len(readings), bool), closed.copy()
        for at, (tag, time, row) in enumerate(lines):
            if not (late[at] or false[at]):
                self.arrived[tag], newest[tag] = nan, max(newest[tag], time)
                continue
            if time == newest[tag] or newest[tag] > row:
                continue  # a repeat, or the tag has a current reading
            news, pause, self.arrived[tag] = time > newest[tag], row - self.arrived[tag], row
            if news and late[at]:
                newest[tag] = time
            wanted[at] = news or pause > 0  # older readings in one lump are a backfill
            if wanted[at] and not (late[at] and isnan(pause) and time > row - grid):
                values[at], holds[at] = LATE, True
                kept[at] = kept[at] if news else nan  # NaN stands for the value that it had before
                until[at] += HOLD * grid + (min(2 * pause, abs(row - time)) if pause > 0 else 0.0)
                if tag not in due:
                    held = held[(held.columns != tag) | (held.times <= row)]
                elif until[due[tag]] > row:
                    holds[due[tag]] = False
                due[tag] = at
        self.held = appended(held, readings.at_times(until, kept)[holds])
        return readings.at_times(closed + SOON, values)[wanted]

    def settle(self, rows: Rows, past: Past) -> None:
        """Put the held values that are due into new rows, where their tags are still LATE."""
        if len(self.shelved):  # the stream has gone through these times without them
            self.shelved = self.shelved[self.shelved.times > rows.times[-1]]
        if not (len(self.held) and (due := self.held.times <= rows.times[-1]).any()):
            return
        held, self.held = self.held[due], self.held[~due]
        raw = past.rows()
        for time, tag, value in zip(held.times, held.columns, held.values, strict=True):
            row = rows.times.searchsorted(time)
            words = np.append(raw.values[:, tag], rows.values[: row + 1, tag])
            if LATE in words[~np.isnan(words)][-1:]:
                last = np.append(LATE, words[spoken(words)])[-1]
                rows.values[row, tag] = last if isnan(value) else value

    def restore(self, since: float, until: float, limit: float) -> Readings:
        """The shelved readings that fill a gap which the stream has jumped: they were true."""
        inside = (since < self.shelved.times) & (self.shelved.times < until)
        times = np.unique(self.shelved.times[inside])
        near = np.diff(times, prepend=since, append=until) <= limit
        dense = len(times) >= RUN and near.mean() > 0.5
        if not len(times) or int(near[0]) + near[-1] + dense < 2:
            return Readings()
        found, self.shelved = self.shelved[inside], self.shelved[~inside]
        return found
