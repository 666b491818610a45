"""A run of far lab results may be a real change or the lab's fault. What comes after it decides."""

from collections.abc import Sequence

import numpy as np

from softsensor.arrays import Floats
from softsensor.models.comparison import rms
from softsensor.sensor.history.outliers import SURPRISE, outliers
from softsensor.sensor.records import LabEntry, LabState

HELD = 40
"""A run that lasts for so many results is a real change."""
CONTRADICTING = (2, 8, 20)
"""Results in a row that end a run: if it misled the estimates, if they agree closely, or anyhow."""
_EXPLAINED = 2.0  # half-widths
_LEAP = 3.0  # a miss this many times any before it is another event


def settle(run: Sequence[LabEntry], expected: Floats, half_width: float) -> list[LabState] | None:
    """The new state of each result in a run, or None if it is still open.

    `expected` are the estimates of a sensor that has learned none of them, and `half_width` is
    that of its interval.
    """
    values = np.array([entry.value for entry in run], float)
    held = np.array([entry.state is LabState.PROVISIONAL for entry in run])
    errors, surprise = expected - values, SURPRISE * half_width
    misses = np.abs(errors)
    if misses.max() <= _EXPLAINED * half_width:  # as once a tag that had moved is converted
        return [LabState.ACCEPTED] * len(run)
    # The longer a sensor goes without results the more it errs, so a large miss allows for more.
    near = max(float(misses[held][:2].max()), surprise) / 3
    fitting = int(np.append(misses[::-1] > near, True).argmax())
    if fitting and _contradicted(run, errors, fitting, near, half_width):
        # Those that are far, but far less so than the first ones, are a run of their own.
        verdicts = LabState.ACCEPTED, LabState.PROVISIONAL, LabState.SUSPECT
        return [verdicts[at] for at in np.searchsorted([surprise, max(near, surprise)], misses)]
    start = _latest_leap(misses * held, surprise)
    if fitting or held[start:].sum() < HELD:
        return None
    # Results within the run that are far from the rest of it are no more credible than others.
    level = float(np.median(errors[start:]))
    apart = np.abs(errors[start:] - level) > max(surprise, abs(level))
    held[start:] &= ~(outliers(errors[start:]) & apart)
    return [LabState.ACCEPTED if stands else LabState.SUSPECT for stands in held]


def _contradicted(
    run: Sequence[LabEntry], errors: Floats, fitting: int, near: float, half_width: float
) -> bool:
    """Whether the last results, which are `fitting` as they miss by under `near`, end the run."""
    few, several, many = CONTRADICTING
    if fitting >= min(many, len(run)):
        return True
    # Results that agree only roughly may be a second fault, which hides a real change.
    if rms(errors[-min(fitting, several) :]) > max(1.5 * half_width, near / 3):
        return False
    published = rms(np.array([entry.error or 0.0 for entry in run[-fitting:]]))
    if published > max(SURPRISE * half_width, 2 * rms(errors[-fitting:])):
        return fitting >= few
    # After a change of gain, results agree whenever its tag is near its mean, and then miss again.
    return fitting >= several + int((np.abs(errors[:-fitting]) <= near).sum())


def _latest_leap(misses: Floats, least: float) -> int:
    """Where the last miss is that dwarfs all before it. That is another event than they were."""
    worst = np.maximum.accumulate(misses).clip(least)
    return int(np.flatnonzero(np.append(True, worst[1:] > _LEAP * worst[:-1]))[-1])


def began(run: Sequence[LabEntry]) -> float:
    """When the latest event in a run was first sampled, by the estimates that were published."""
    misses = np.array([abs(e.error or 0.0) * (e.state is LabState.PROVISIONAL) for e in run])
    return run[_latest_leap(misses, misses[:2].max())].sampled
