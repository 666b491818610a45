"""Prediction intervals, by adaptive conformal inference on the errors against the lab."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from math import ceil

import numpy as np

from softsensor.arrays import Floats
from softsensor.sensor.records import LabEntry

COVERAGE = 0.9
INTERVAL_RESULTS = 100
"""The latest errors that set the width."""
_FEW, _PULL = 6, 0.3
STRETCH_GAIN = 0.03
STRETCH_LIMITS = (-0.7, 1.5)


@dataclass
class Calibration:
    """Errors count from `since`. Until there are enough, those of a model's trial stand in."""

    trial: Floats = field(default_factory=lambda: np.empty(0))
    since: float | None = None
    stretch: float = 0.0  # log of the factor on the interval's width

    def note(self, entry: LabEntry) -> None:
        """Widen after a miss, and narrow a ninth as much after a hit."""
        least, most = STRETCH_LIMITS
        self.stretch = min(max(self.stretch + _step(entry), least), most)

    def without(self, entries: Sequence[LabEntry]) -> float:
        """The stretch, had these not been noted. A limit may have kept some of them from acting."""
        undone = self.stretch - sum(map(_step, entries))
        return float(np.clip(undone, min(self.stretch, 0), max(self.stretch, 0)))


def _step(entry: LabEntry) -> float:
    return 0.0 if entry.error is None else STRETCH_GAIN * (COVERAGE - entry.covered)


def half_width(errors: Floats) -> float:
    """The conformal quantile: a new error like these falls within it nine times in ten."""
    rank = min(ceil((len(errors) + 1) * COVERAGE), len(errors))
    return float(np.sort(np.abs(errors))[rank - 1])


def lately(errors: Floats) -> float:
    """The factor on the width, for the size of the last few errors beside those before."""
    sizes = np.abs(errors[::-1][:INTERVAL_RESULTS])
    few, usual = np.average(sizes, weights=np.exp(-np.arange(len(sizes)) / _FEW)), sizes.mean()
    return float(np.sqrt(1 - _PULL + _PULL * (few / usual) ** 2)) if usual else 1.0
