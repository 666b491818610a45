"""A merger fed by gateways whose readings say which row they are truly from."""

from itertools import chain, groupby

import numpy as np

from softsensor.arrays import Rows
from softsensor.formats.storage.codec import pack, unpack
from softsensor.sensor.alignment.merger import Merger
from softsensor.sensor.alignment.readings import Readings
from softsensor.sensor.alignment.state import MergerState

T, PERIOD = 1_767_225_600.0, 300.0
TAGS = range(5)


class Remembered:
    """Keeps rows as a sensor does. A lab samples every 24th that is rightly stamped."""

    def __init__(self, width):
        self.kept, self.rewinds = Rows(np.empty(0), np.empty((0, width))), 0

    def add(self, rows):
        assert not self.kept or rows.times[0] > self.kept.times[-1]
        times = np.append(self.kept.times, rows.times)
        self.kept = Rows(times, np.vstack([self.kept.values, rows.values]))

    def fill_in(self, rows):
        times = np.union1d(self.kept.times, rows.times)
        values = np.full((len(times), rows.values.shape[1]), np.nan)
        values[times.searchsorted(self.kept.times)] = self.kept.values
        old = values[at := times.searchsorted(rows.times)]
        values[at] = np.where(np.isfinite(old) | np.isnan(rows.values), old, rows.values)
        self.kept = Rows(times, values)

    def rows(self):
        return self.kept[-4096:]

    def sampled(self):
        times, true = self.kept.times, T + PERIOD * self.kept.values[:, -1]
        return times[times == true][::24]

    def rewind(self, time):
        taken, self.rewinds = self.rows().after(time), self.rewinds + 1
        self.kept = self.kept[: self.kept.times.searchsorted(time, side="right")]
        return taken


def said(rows, tags=TAGS, off=0):
    """For each row, its readings as (row by the stamp, tag, true row)."""
    return [[(row + off, tag, row) for tag in tags] for row in rows]


def together(*gateways):
    return [list(chain(*turn)) for turn in zip(*gateways, strict=True)]


class Gateways:
    """`layout` is whole rows or single tags, on one partition or on several."""

    def __init__(self, layout="rows", history=1000, live=False):
        self.whole, self.live, self.offset = layout.startswith("rows"), live, 0
        self.sources = ["0", "1", "2"] if layout.endswith("spread") else ["0"]
        self.now = T + (0 if live else 1e9)
        self.past, self.published, self.stuck = Remembered(len(TAGS)), [], False
        if history:
            rows = np.arange(-history, 0.0)
            self.past.add(Rows(T + PERIOD * rows, np.tile(rows[:, None], len(TAGS))))
        self.start(MergerState.after(T - PERIOD if history else None, tuple("abcde")))

    def start(self, state):
        self.merger = Merger(state, None if self.whole else PERIOD, None, self.past)
        self.merger.expect_rows_every(PERIOD)

    def restart(self):
        self.start(unpack(pack(self.merger.state()), MergerState))

    def send(self, turns, batch=1, restarts=False):
        """So many turns at a time. Spread out, tag 0 has a partition to itself."""
        for first in range(0, len(turns), batch):
            lines = []
            for turn in turns[first : first + batch]:
                self.now += PERIOD * self.live
                for row, tag, value in turn:
                    self.offset += not self.whole or tag == turn[0][1]
                    source = (value if self.whole else tag and 1 + tag % 2) % len(self.sources)
                    lines.append((str(source), T + row * PERIOD, tag, value, 0, self.offset, 1))
            lines.sort(key=lambda line: line[0])
            for source, own in groupby(lines, lambda line: line[0]):
                readings = Readings(np.array([line[1:] for line in own], float))
                self.stuck |= self.merger.add(source, readings, self.now).stuck
            self.release(0.6)
            if restarts:
                self.restart()
        return self

    def release(self, wait):
        self.now += wait
        ended = dict.fromkeys(self.sources, self.now)
        release = self.merger.release(self.sources, ended, self.now)
        self.now -= wait * self.live
        if rows := release.rows:
            self.past.add(rows)
            self.published += zip((rows.times - T) / PERIOD, rows.values.tolist(), strict=True)
        if release.backfill:
            self.past.fill_in(release.backfill)

    def end(self):
        for _ in range(3):
            self.release(10)
        return self

    def words(self, tag):
        """By row, the tag's latest word when the row was last published."""
        found, word = {}, np.nan
        for row, values in self.published:
            found[row] = word = word if np.isnan(values[tag]) else values[tag]
        return found

    def scored(self, rows, tags=TAGS, off=0):
        """Whether these rows were published with their own readings."""
        words = [self.words(tag) for tag in tags]
        return all(own.get(row + off) == row for own in words for row in rows)

    def remembers(self, rows, tags=TAGS):
        kept = dict(zip((self.past.kept.times - T) / PERIOD, self.past.kept.values, strict=True))
        return all(row in kept and (kept[row][list(tags)] == row).all() for row in rows)
