"""What a model is tuned on."""

from dataclasses import dataclass

import numpy as np

from softsensor.arrays import Floats, Ints, Rows


@dataclass(frozen=True)
class TrainingData:
    rows: Rows  # cleaned inputs; row i holds over (times[i - 1], times[i]]
    sampled: Floats  # lab results, in the order they became known
    known: Floats
    values: Floats
    period: float  # typical row spacing
    timed: bool  # False: independent rows, so no dynamics and no time terms
    changed_at: float | None = None  # lab errors say that the plant changed about then

    def latest(self, count: int) -> "TrainingData":
        labs = self.sampled[-count:], self.known[-count:], self.values[-count:]
        return TrainingData(self.rows, *labs, self.period, self.timed, self.changed_at)


def count_seen(sampled: Floats, known: Floats) -> Ints:
    """For each lab result, how many of those before it were known when it was sampled."""
    seen = np.maximum.accumulate(known).searchsorted(sampled, "right")
    return np.minimum(seen, np.arange(len(sampled)))
