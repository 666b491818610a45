"""Which lab results may be mistyped, and what bears them out."""

from dataclasses import dataclass
from math import inf

import numpy as np

from softsensor.arrays import Bools, Floats
from softsensor.sensor.records import LabEntry
from softsensor.sensor.settings import ENOUGH_SINCE_CHANGE

SURPRISE = 3.5
"""In half-widths of the interval: nearly six standard deviations."""
EXCUSED = 2.0
"""The most that an error is scaled down by, for having been expected."""
UNUSUAL, INCREDIBLE = 1.5, 20.0
"""Distances beyond the earlier results, in units of their span."""
_HALVES_IN_SPAN = 2.5  # for normal values
_HABIT = 3  # so many far runs in a history are what the target does


@dataclass(frozen=True)
class OutlierTest:
    """Judges each new lab result by its error, or by its value if there was no estimate."""

    surprise: float = inf  # an error beyond this is not believed at once
    usual: tuple[float, float] = (-inf, inf)  # takes its place where no estimate was published
    credible: tuple[float, float] = (-inf, inf)  # outside this, two results alike are not enough
    possible: tuple[float, float] = (-inf, inf)  # outside this, only the user can confirm a result

    @classmethod
    def of(cls, surprise: float, values: Floats, possible: tuple[float, float]) -> "OutlierTest":
        """From the results accepted so far, and the target's physical range."""
        low, high = float(values.min()), float(values.max())
        span = (high - low) or inf
        usual, credible = (
            (max(low - far * span, possible[0]), min(high + far * span, possible[1]))
            for far in (UNUSUAL, INCREDIBLE)
        )
        return cls(surprise, usual, credible, possible)

    def allows(self, entry: LabEntry) -> bool:
        """Whether later results could bear this one out."""
        return self.surprise < inf and _within(entry, self.possible)

    def surprises(self, entry: LabEntry) -> bool:
        if entry.error is None:
            return not _within(entry, self.usual)
        # Models fall short when the inputs go far, so foreseeing half of a move explains it.
        moved = 0.0 if entry.last_lab is None else abs((entry.value or 0.0) - entry.last_lab)
        surprise = self.surprise * min(max(entry.scale, 1), EXCUSED) ** 0.5
        surprise = max(surprise, SURPRISE * (entry.usual or 0))  # which is wide in a new grade
        return abs(entry.error) > max(surprise, moved / 2) or not _within(entry, self.credible)

    def confirms(self, witness: LabEntry, surprising: LabEntry) -> bool:
        """Whether the witness missed the same way, and by about as much."""
        if not (witness.error and surprising.error and _within(surprising, self.credible)):
            return False
        return not witness.agrees and 1 / 2 <= witness.error / surprising.error <= 3


def _within(entry: LabEntry, bounds: tuple[float, float]) -> bool:
    return entry.value is not None and bounds[0] <= entry.value <= bounds[1]


def outliers(values: Floats) -> Bools:
    """Results in time order that are beyond all belief, or leap far from the rest and back.

    A run of several counts too, unless the target makes a habit of such runs. One that
    lasts to the end, and is long enough to train on, is a change.
    """
    beyond = _beyond(values, *np.quantile(values, [0.05, 0.95]))
    odd: Bools = beyond > INCREDIBLE
    for start, end in _leaps(beyond, 2):
        odd[start] |= end - start == 1
    # Runs may hold too many for quantiles to leave out, so they are held against the densest half.
    ordered, half = np.sort(values), len(values) // 2
    low = np.argmin(ordered[half:] - ordered[: len(values) - half])
    runs = _leaps(_beyond(values, ordered[low], ordered[low + half]) / _HALVES_IN_SPAN, 6)
    runs = [(start, end) for start, end in runs if end - start > 1]
    for start, end in runs if len(runs) < _HABIT else ():
        odd[start:end] |= end < len(values) or end - start < ENOUGH_SINCE_CHANGE
    return odd


def up_to_last_sound(values: Floats) -> int:
    """How many are left without any far ones at the end, where a change may have begun."""
    return int(np.flatnonzero(~outliers(values))[-1]) + 1


def _beyond(values: Floats, low: float, high: float) -> Floats:
    """How far each lies outside a range, in its widths."""
    beyond: Floats = np.maximum(low - values, values - high) / ((high - low) or inf)
    return beyond


def _leaps(beyond: Floats, times: float) -> list[tuple[int, int]]:
    """The ends of each run that is far out, and so many times as far as its neighbours."""
    around = np.pad(beyond, 1)
    edges = np.flatnonzero(np.diff(around > UNUSUAL)).reshape(-1, 2).tolist()
    return [(a, b) for a, b in edges if beyond[a:b].min() > times * max(around[a], around[b + 1])]
