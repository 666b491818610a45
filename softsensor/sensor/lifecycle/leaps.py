"""Changes within a training window that may part it, and the scopes that they suggest."""

from math import inf

import numpy as np

from softsensor.arrays import Bools, Floats
from softsensor.models.dynamic.data import TrainingData
from softsensor.sensor.history.outliers import up_to_last_sound
from softsensor.sensor.history.provisional import HELD
from softsensor.sensor.history.scope import Scope
from softsensor.sensor.lifecycle.schedule import AFTER_CHANGE
from softsensor.sensor.settings import ENOUGH_SINCE_CHANGE, MIN_LAB_RESULTS

_STOOD = 5  # results at the earlier level
_SURE = 100  # results since a change, after which its conversion is not worked out again
_LOOKS_BACK = 48  # rows, for most models


def scopes_to_try(
    window: TrainingData,
    present: Scope,
    change: float | None,
    filled: Bools,
    wide: bool,
    suffers: bool,
) -> tuple[list[Scope], tuple[Scope, float] | None]:
    """For a challenger, in order of preference; and where the lab's units may have changed.

    `present` is the champion's scope, and `change` is when the lab's errors say that one began.
    `filled` are the rows in which an input that matters was faulty, and `wide` says that the
    champion's interval is too wide to be good. Unless it `suffers`, or there is none, no
    challenger forgets more than it does.
    """
    if not window.timed:
        return [Scope()], None
    window = window[np.argsort(window.sampled)]
    sampled, values = window.sampled, window.values

    def has(start: float, least: int) -> bool:
        return least <= int((sampled >= start).sum()) < len(sampled)

    if not has(present.since, AFTER_CHANGE if present.earlier else ENOUGH_SINCE_CHANGE):
        present = Scope()
    count = _at_new_level(values[:, None], AFTER_CHANGE)
    starts = [sampled[-count] if count else -inf, change or -inf]
    starts = [at for at in starts if has(at, AFTER_CHANGE) and _moves_far(window, present, at)]
    leap = None
    if starts and starts[0] > present.since:
        leap = present, float(starts[0])
    elif not has(present.since, _SURE) and _moves_far(window, present.unconverted(), present.since):
        leap = present.unconverted(), present.since

    starts = [*starts, change or -inf, _input_leap(window)] if suffers else starts
    if wide and window.changed_at and has(window.changed_at, HELD):
        starts.append(sampled[-HELD])  # a second fault may have spoilt the first results since then
    since = max((at for at in starts if has(at, ENOUGH_SINCE_CHANGE)), default=-inf)
    scopes = [present, Scope()] if present.earlier else [Scope(), present]
    # While an input is filled in, the errors are its doing, and the earlier results still hold.
    if since > present.since and filled[window.rows.times >= since].mean() < 0.5:
        scopes.append(Scope(float(since)))
    return list(dict.fromkeys(scopes)), leap


def _moves_far(window: TrainingData, scope: Scope, time: float) -> bool:
    """Whether the results since a time are unlike nearly all before, and no input says why."""
    values = scope.values(window.sampled, window.values)
    before = values[(window.sampled < time) & np.isfinite(values)]
    if len(before) < MIN_LAB_RESULTS:
        return False
    low, high = np.quantile(before[: up_to_last_sound(before)], [0.02, 0.98])
    at, inputs = int(window.sampled.searchsorted(time)), window.at_samples()
    if low <= np.median(window.values[at : at + AFTER_CHANGE]) <= high:
        return False
    # A new grade's setpoint moves a little before the target does.
    old, new = inputs[at - AFTER_CHANGE : at - 2], inputs[at : at + AFTER_CHANGE]
    apart = np.maximum(new.min(axis=0) - old.max(axis=0), old.min(axis=0) - new.max(axis=0))
    return not (apart > np.maximum(np.ptp(old, axis=0), np.ptp(new, axis=0))).any()


def _input_leap(window: TrainingData) -> float:
    """The first sample that an input's latest leap no longer affects."""
    if not (count := _at_new_level(window.at_samples(), ENOUGH_SINCE_CHANGE)):
        return -inf
    times, spare = window.sampled[-count:], (count - ENOUGH_SINCE_CHANGE + 1) // 2
    return float(times[min(spare, int(times.searchsorted(times[0] + _LOOKS_BACK * window.period)))])


def _at_new_level(table: Floats, least: int) -> int:
    """How many of the last rows a column has kept far from where it stood: `least` or more, or 0.

    It finds a change of units that no published estimate could, such as one within a history.
    """
    backwards = table[::-1]
    low, high = np.minimum.accumulate(backwards)[:-1], np.maximum.accumulate(backwards)[:-1]
    # A few results out of line are an excursion, and a tag that now stands still is a setpoint.
    lasting = high > low
    for back in range(1, _STOOD + 1):
        before = backwards[np.minimum(np.arange(len(low)) + back, len(low))]
        lasting &= np.maximum(low - before, before - high) > (high - low) / 2
    found = np.flatnonzero(lasting[least - 1 : -2].any(axis=1))
    return int(found[0]) + least if len(found) else 0
