"""A run of far lab results may be a real change or the lab's fault. What comes after it decides."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from softsensor.arrays import Bools, Floats
from softsensor.models.comparison import rms
from softsensor.sensor.history.outliers import SURPRISE, outliers
from softsensor.sensor.records import LabEntry, LabState

HELD = 40
"""A run that lasts for so many results is a real change."""
CONTRADICTING = (2, 8)
"""Results in a row that end a run: the first number if it misled the estimates, else the second."""
_OTHER_UNITS = 2.5  # the least factor that is taken for a change of units


class Settlement(NamedTuple):
    believed: Bools  # for each result of the run
    other_units_from: float | None = None  # since when the lab reports a multiple of what it did


def settle(run: Sequence[LabEntry], expected: Floats, half_width: float) -> Settlement | None:
    """What becomes of a run, or None if that is still open.

    `expected` are the estimates of a sensor that has learned none of it, and `half_width` is
    that of the interval before it began.
    """
    values = np.array([entry.value for entry in run], float)
    held = np.array([entry.state is LabState.PROVISIONAL for entry in run])
    errors, surprise = expected - values, SURPRISE * half_width
    # The longer a sensor goes without results the more it errs, so a large miss allows for more.
    near = max(float(np.abs(errors[held][:2]).max()), surprise) / 3
    count = int(np.append(np.abs(errors[::-1]) > near, True).argmax())
    published = np.array([entry.error or 0.0 for entry in run[len(run) - count :]])
    misled = count >= CONTRADICTING[0] and rms(published) > 2 * rms(errors[-count:])
    if misled or count >= min(CONTRADICTING[1], len(run)):
        return Settlement(np.abs(errors) <= max(near, surprise))
    if count or held.sum() < HELD:
        return None
    factor = float(np.median(values[held]) / (np.median(expected[held]) or np.inf))
    if factor > 0 and abs(np.log(factor)) > np.log(_OTHER_UNITS):
        left = np.abs(expected - values / factor)
        if np.median(left) < min(surprise, expected.std() / 2):
            return Settlement(left <= max(surprise, 6 * np.median(left)), run[0].sampled)
    return Settlement(held & ~outliers(errors))
