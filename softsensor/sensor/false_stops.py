"""Overrules the `running` condition, once the lab shows that its tag reads on a new scale."""

from dataclasses import replace
from math import inf

import numpy as np

from softsensor.models.comparison import FEWEST, related, rms
from softsensor.sensor.amendments import cleaned_again, inputs_after
from softsensor.sensor.inputs.moves import is_only_noise
from softsensor.sensor.lifecycle.champion import Champion
from softsensor.sensor.records import LabState, lab_columns
from softsensor.sensor.revamp import DEAD_FOR, replayed, rescaled
from softsensor.sensor.state import Snapshot
from softsensor.sensor.words import is_number

_VARIED = 0.3  # of the results' usual standard deviation
_FAULTY = 0.2  # a share of the rows


def resumed(snapshot: Snapshot, champion: Champion) -> Snapshot | None:
    """With the latest rows of a stop counted as running, or None if the stop may be real.

    An analyser may report all through a real stop. So the inputs must be sound, and the results
    must move with the champion's estimates, or else vary as usual and be as close to them as usual.
    """
    entries, review = snapshot.labs[-DEAD_FOR:], snapshot.state.monitor.review
    if review is None or sum(entry.state is LabState.UNUSABLE for entry in entries) < DEAD_FOR:
        return None
    sampled, _, values = lab_columns(entries)
    if not _is_alive(snapshot, since := float(max(sampled[0], snapshot.raw.times[0]))):
        return None
    state = snapshot.state.copy()
    state.inputs.running.false_stop = since, inf
    state = replace(state, inputs=inputs_after(snapshot.raw, snapshot.profile, state))
    state.monitor.restart.begin(since)
    new = cleaned_again(replace(snapshot, state=state), snapshot.raw.times >= since)
    new = rescaled(new, champion) or new
    faulty = new.rows.faults[new.rows.times >= since][:, champion.features.tag].any(axis=1)
    if faulty.mean() > _FAULTY:
        return None
    if related(np.diff(champion.estimate(sampled, new.rows)), np.diff(values)):
        return new
    (errors,), (low, high) = replayed(champion, since, new), review.lab_range
    later = errors[DEAD_FOR // 3 :]  # once the model has learned what a conversion left over
    usual = values.std() > _VARIED * champion.examples.y.std() and low <= np.median(values) <= high
    close = len(later) >= FEWEST and rms(later) < review.performance.narrow_width
    return new if usual and close else None


def _is_alive(snapshot: Snapshot, since: float) -> bool:
    """Whether the condition's tag moves as it did, well away from zero, as no idle one does."""
    settings, raw = snapshot.state.settings, snapshot.raw
    assert settings.running is not None
    column = raw.values[:, settings.columns.index(settings.running.tag)]
    working = snapshot.rows.usable[snapshot.rows.times.searchsorted(raw.times)]
    now, past = (column[rows & is_number(column)] for rows in (raw.times >= since, working))
    moves = len(np.unique(now)) > 2 and abs(now.mean()) > 2 * now.std()
    return bool(moves) and not is_only_noise(now, past)
