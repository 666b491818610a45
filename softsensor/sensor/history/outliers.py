"""Which lab results may be mistyped, and what bears them out."""

from dataclasses import dataclass
from math import inf

import numpy as np

from softsensor.arrays import Bools, Floats
from softsensor.sensor.records import LabEntry

UNUSUAL, INCREDIBLE = 1.5, 20.0
"""Distances beyond the earlier results, in units of their span."""


@dataclass(frozen=True)
class OutlierTest:
    """Judges each new lab result by its error, or by its value if there was no estimate."""

    surprise: float = inf  # an error beyond this is not believed at once
    usual: tuple[float, float] = (-inf, inf)  # takes its place where no estimate was published
    credible: tuple[float, float] = (-inf, inf)  # outside this, only the user can confirm a result

    @classmethod
    def of(cls, surprise: float, values: Floats, possible: tuple[float, float]) -> "OutlierTest":
        """From the results accepted so far, and the target's physical range."""
        low, high = float(values.min()), float(values.max())
        span = (high - low) or inf
        usual, credible = (
            (max(low - far * span, possible[0]), min(high + far * span, possible[1]))
            for far in (UNUSUAL, INCREDIBLE)
        )
        return cls(surprise, usual, credible)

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
    """Results in time order that stand alone far from the rest, or are beyond all belief."""
    low, high = np.quantile(values, [0.05, 0.95])
    beyond = np.maximum(low - values, values - high) / ((high - low) or inf)
    nearby = np.pad(beyond, 1, "reflect")
    alone = beyond > 2 * np.maximum(nearby[:-2], nearby[2:])
    odd: Bools = (alone & (beyond > UNUSUAL)) | (beyond > INCREDIBLE)
    return odd
