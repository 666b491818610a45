"""Which lab results may be mistyped, and what bears them out."""

from dataclasses import dataclass
from math import inf

import numpy as np

from softsensor.arrays import Bools, Floats
from softsensor.sensor.records import LabEntry

SURPRISE = 3.5
"""In half-widths of the interval: nearly six standard deviations."""
UNUSUAL, INCREDIBLE = 1.5, 20.0
"""Distances beyond the earlier results, in units of their span."""
_HABIT = 3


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
        return abs(entry.error) > max(self.surprise, moved / 2) or not _within(entry, self.credible)

    def confirms(self, witness: LabEntry, surprising: LabEntry) -> bool:
        """Whether the witness missed the same way, and by about as much."""
        if not (witness.error and surprising.error and _within(surprising, self.credible)):
            return False
        return not witness.covered and 1 / 2 <= witness.error / surprising.error <= 3


def _within(entry: LabEntry, bounds: tuple[float, float]) -> bool:
    return entry.value is not None and bounds[0] <= entry.value <= bounds[1]


def outliers(values: Floats) -> Bools:
    """Results in time order that are beyond all belief, or leap far from the rest and back.

    A run of several counts too, unless the target makes a habit of such runs.
    """
    beyond = _beyond(values, 0.05)
    odd: Bools = beyond > INCREDIBLE
    for start, end in _leaps(beyond, 2):
        odd[start] |= end - start == 1
    # A run may be too long for the outer quantiles to leave it out.
    runs = [(start, end) for start, end in _leaps(_beyond(values, 0.2) / 2, 6) if end - start > 1]
    for start, end in runs if len(runs) < _HABIT else ():
        odd[start:end] = True
    return odd


def _beyond(values: Floats, share: float) -> Floats:
    """How far each lies outside the range that leaves out a share at each end, in its widths."""
    low, high = np.quantile(values, [share, 1 - share])
    beyond: Floats = np.maximum(low - values, values - high) / ((high - low) or inf)
    return beyond


def _leaps(beyond: Floats, times: float) -> list[tuple[int, int]]:
    """The ends of each run that is far out, and so many times as far as its neighbours."""
    around = np.pad(beyond, 1)
    edges = np.flatnonzero(np.diff(around > UNUSUAL)).reshape(-1, 2).tolist()
    return [(a, b) for a, b in edges if beyond[a:b].min() > times * max(around[a], around[b + 1])]
