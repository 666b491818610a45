"""What a model is tuned on, and what it learns from."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

import numpy as np

from softsensor.arrays import Bools, Floats, Ints, Rows

KELM_WINDOW = 2000
"""About how many of the latest lab results a KELM learns, and tuning looks at."""


class KnownLag(NamedTuple):
    """What the user has said about one input, in seconds. None is to be found from the data."""

    dead_time: float | None = None
    span: float | None = None


@dataclass(frozen=True)
class TuningOptions:
    model: Literal["auto", "kelm", "ensemble"]
    lags: list[KnownLag]  # one for each input
    levels: Mapping[int, Floats] = field(default_factory=dict)  # of the inputs that are categories


@dataclass(frozen=True)
class TrainingData:
    """Rows of inputs, and the lab results that were sampled among them."""

    rows: Rows  # cleaned inputs; row i holds over (times[i - 1], times[i]]
    sampled: Floats  # lab results, in the order they became known
    known: Floats
    values: Floats
    period: float  # typical row spacing
    timed: bool  # False: independent rows, so no dynamics and no time terms
    changed_at: float | None = None  # lab errors say that the plant changed about then

    def __getitem__(self, part: slice | Bools | Ints) -> "TrainingData":
        """All the rows, with some of the lab results."""
        sampled, known, values = self.sampled[part], self.known[part], self.values[part]
        return replace(self, sampled=sampled, known=known, values=values)

    def latest(self, count: int) -> "TrainingData":
        return self[-count:]

    def at_samples(self) -> Floats:
        """The row that stood at each sample, (lab results, inputs)."""
        rows = self.rows
        return rows.values[np.maximum(rows.times.searchsorted(self.sampled, side="right") - 1, 0)]


@dataclass(frozen=True)
class Examples:
    """Lab results joined to their features, in the order they were learned."""

    sampled: Floats  # (n,)
    known: Floats  # (n,)
    x: Floats  # (n, features)
    y: Floats  # (n,)

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, part: slice | Bools) -> "Examples":
        return Examples(self.sampled[part], self.known[part], self.x[part], self.y[part])

    def copy(self) -> "Examples":
        return Examples(*(column.copy() for column in vars(self).values()))


def count_seen(sampled: Floats, known: Floats) -> Ints:
    """For each lab result, how many of those before it were known when it was sampled."""
    seen = np.maximum.accumulate(known).searchsorted(sampled, "right")
    return np.minimum(seen, np.arange(len(sampled)))
