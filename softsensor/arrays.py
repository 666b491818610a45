"""Names for array types, and the table of rows that every layer passes on."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]
Codes = NDArray[np.uint8]


@dataclass(frozen=True)
class Rows:
    """Readings of all of a sensor's tags, at rising times."""

    times: Floats  # (n,)
    values: Floats  # (n, tags) finite, SILENT, BAD or LATE

    def __len__(self) -> int:
        return len(self.times)

    def __getitem__(self, part: slice) -> "Rows":
        return Rows(self.times[part], self.values[part])

    def after(self, time: float | None) -> "Rows":
        """The rows that are later than a time, and than every row before them."""
        clock = np.maximum.accumulate(np.append(-np.inf if time is None else time, self.times))
        later = self.times > clock[:-1]
        return self if later.all() else Rows(self.times[later], self.values[later])


def typical_gap(times: Floats) -> float | None:
    """The usual time from one row to the next, if there are two."""
    return float(np.median(np.diff(times))) if len(times) > 1 else None
