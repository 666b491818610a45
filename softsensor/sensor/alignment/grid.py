"""Single readings, assembled into rows."""

import numpy as np

from softsensor.arrays import Floats, Ints, Rows
from softsensor.sensor.records import SILENT


def grid_times(times: Floats, period: float) -> Floats:
    """The time of the row that each reading belongs to: the first grid point at or after it."""
    step = max(round(period * 1e6), 1)
    points: Floats = -(-np.rint(times * 1e6).astype(np.int64) // step) * step / 1e6
    return points


def assemble(
    stamps: Floats, columns: Ints, values: Floats, width: int, period: float | None
) -> Rows:
    """A row for each grid point that has readings, or for each distinct time without a period.

    A tag's latest reading in a row counts, and of two at one time, the one that came last.
    """
    order = np.argsort(stamps, kind="stable")
    stamps = stamps[order]
    times, row = np.unique(grid_times(stamps, period) if period else stamps, return_inverse=True)
    latest = np.full(len(times) * width, -1)
    np.maximum.at(latest, row * width + columns[order], np.arange(len(order)))
    values = np.append(values[order], SILENT)[latest]
    return Rows(times, values.reshape(len(times), width))
