"""A run of far lab results may be a real change or the lab's fault. What comes after it decides."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from softsensor.arrays import Bools, Floats
from softsensor.models.comparison import rms
from softsensor.sensor.history.outliers import SURPRISE, UNUSUAL, outliers
from softsensor.sensor.records import LabEntry, LabState

HELD = 40
"""A run that lasts for so many results is a real change."""
CONTRADICTING = (2, 8)
"""Results in a row that end a run: the first number if it misled the estimates, else the second."""
_LEAP = 3.0
_OTHER_UNITS = 2.5  # the least factor that is taken for a change of units


class Settlement(NamedTuple):
    believed: Bools  # for each result of the run
    other_units_from: float | None = None  # since when the lab has reported in other units


def settle(
    run: Sequence[LabEntry], expected: Floats, half_width: float, earlier: Floats
) -> Settlement | None:
    """What becomes of a run, or None if that is still open.

    `expected` are the estimates of a sensor that has learned only the `earlier` results, and
    `half_width` is that of its interval.
    """
    values = np.array([entry.value for entry in run], float)
    held = np.array([entry.state is LabState.PROVISIONAL for entry in run])
    errors, surprise = expected - values, SURPRISE * half_width
    misses = np.abs(errors)
    # The longer a sensor goes without results the more it errs, so a large miss allows for more.
    near = max(float(misses[held][:2].max()), surprise) / 3
    fitting = int(np.append(misses[::-1] > near, True).argmax())
    published = np.array([entry.error or 0.0 for entry in run[len(run) - fitting :]])
    misled = fitting >= CONTRADICTING[0] and rms(published) > max(near, 2 * rms(errors[-fitting:]))
    if misled or fitting >= min(CONTRADICTING[1], len(run)):
        return Settlement(misses <= max(near, surprise))
    # A much larger leap within the run is another event, which has to last in its turn.
    worst = np.maximum.accumulate(misses * held).clip(surprise)
    start = int(np.flatnonzero(np.append(True, worst[1:] > _LEAP * worst[:-1]))[-1])
    if fitting or held[start:].sum() < HELD:
        return None
    held[start:] &= ~outliers(errors[start:])
    lasting = held & (np.arange(len(run)) >= start)
    changed = _in_other_units(values[lasting], expected[lasting], earlier)
    return Settlement(held, run[start].sampled if changed else None)


def _in_other_units(values: Floats, expected: Floats, earlier: Floats) -> bool:
    """Whether results lie far from all earlier ones, or are a large multiple of those expected."""
    gap = max(values.min() - earlier.max(), earlier.min() - values.max())
    if gap > UNUSUAL * max(np.ptp(values), np.ptp(earlier)):
        return True
    factor = float(np.median(values) / (np.median(expected) or np.inf))
    large = factor > 0 and abs(np.log(factor)) > np.log(_OTHER_UNITS)
    return bool(large and np.median(np.abs(expected - values / factor)) < expected.std() / 2)
