"""Old rows merged into their means, so that a long history takes bounded memory."""

import numpy as np

from softsensor.arrays import Bools, Floats
from softsensor.sensor.history.buffer import CleanedRows

ROWS_PER_DOUBLING = 512
"""Of age. Twice as many of the latest rows are never merged."""
DETAIL = (64, 32, 16, 12, 8, 6, 4, 3, 2)
"""Rows kept for each doubling of the time before a sample: the most that fit are taken."""


def thin(history: CleanedRows, samples: Floats, period: float, budget: int) -> CleanedRows:
    """Merge rows, keeping detail where it is needed: lately, and just before each lab sample.

    A merged row holds the time-weighted mean, so the integral of each input, of which features
    are made, stays exact at every row that is left.
    """
    times = history.times
    age = (times[-1] - times) / period
    recent = _marks(age[:-1], age[1:], ROWS_PER_DOUBLING)
    sample = np.append(samples, times[-1])
    sample = sample[np.minimum(samples.searchsorted(times[:-1]), len(samples))]
    ahead, next_ahead = (sample - times[:-1]) / period, (sample - times[1:]) / period
    for detail in DETAIL:
        keep = np.append(recent | _marks(ahead, next_ahead, detail), True)
        keep[0] = True
        if keep.sum() <= budget:
            break
    starts = np.append(0, np.flatnonzero(keep)[:-1] + 1)
    lasts = np.diff(times, prepend=times[0] - period)[:, None]
    means = np.add.reduceat(history.values * lasts, starts) / np.add.reduceat(lasts, starts)
    kept = history[keep]
    kept.values[:] = means
    kept.faults[:] = np.maximum.reduceat(history.faults, starts)
    kept.merged[:] = np.add.reduceat(history.merged, starts)
    return kept


def _marks(distance: Floats, next_distance: Floats, detail: int) -> Bools:
    """Whether a mark lies between each row and the next, on a ladder whose steps widen."""
    step = 2 ** np.floor(np.log2(np.maximum(distance / detail, 1)))
    marks: Bools = (step == 1) | (distance // step > next_distance // step)
    return marks
