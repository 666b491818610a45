"""How the past of each input enters a model: as its means over stretches of time."""

from dataclasses import dataclass

import numpy as np

from softsensor.arrays import Floats, Ints
from softsensor.sensor.records import Rows


@dataclass(frozen=True)
class Dynamics:
    """Feature j is the mean of input `tag[j]` from `far[j]` to `near[j]` seconds ago."""

    tag: Ints  # (features,)
    near: Floats  # (features,)
    far: Floats  # (features,) above `near`

    @property
    def reach(self) -> float:
        """How far back features look."""
        return float(self.far.max())

    def features(self, rows: Rows, times: Floats) -> Floats:
        """(times, features), as of the last row at or before each time."""
        last = np.maximum(np.searchsorted(rows.times, times, "right") - 1, 0)
        now = rows.times[last]
        x = np.empty((len(times), len(self.tag)))
        if not len(times):
            return x
        first = max(int(np.searchsorted(rows.times, now.min() - self.reach)) - 1, 0)
        rows = rows[first : last.max() + 1]
        clock, now = rows.times - rows.times[0], now - rows.times[0]
        steps = np.diff(clock, prepend=0.0)[:, None]
        integral = np.cumsum((rows.values - rows.values[0]) * steps, axis=0)
        for j, (tag, near, far) in enumerate(zip(self.tag, self.near, self.far, strict=True)):
            ends = np.interp([now - near, now - far], clock, integral[:, tag])
            x[:, j] = rows.values[0, tag] + (ends[0] - ends[1]) / (far - near)
        return x
