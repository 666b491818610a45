"""Gathers all that a retraining needs from a sensor."""

from collections.abc import Sequence
from math import inf

import numpy as np

from softsensor.arrays import Floats, Rows
from softsensor.models.dynamic.data import TrainingData
from softsensor.sensor.amendments import history_of
from softsensor.sensor.history.rows import BLOCK
from softsensor.sensor.inputs.downtime import excluded
from softsensor.sensor.inputs.layout import blank_profile, overlaid, positions
from softsensor.sensor.lifecycle.schedule import AFTER_CHANGE
from softsensor.sensor.lifecycle.training import RetrainRequest
from softsensor.sensor.records import LabEntry, lab_columns
from softsensor.sensor.settings import ENOUGH_SINCE_CHANGE, SensorSettings
from softsensor.sensor.state import Snapshot

_STOOD = 5  # results at the earlier level
_LOOKS_BACK = 48  # rows, for most models


def request_for(
    snapshot: Snapshot,
    settings: SensorSettings,
    entries: Sequence[LabEntry],
    number: int,
    held_out: int,
) -> RetrainRequest:
    """For a model with these settings, whose inputs are among the tags that are recorded."""
    state, rows, raw, profile = snapshot.state, snapshot.rows, snapshot.raw, snapshot.profile
    assert profile is not None
    tags, recorded, (sampled, known, values) = settings.inputs, state.settings, lab_columns(entries)
    champion = snapshot.champion
    change = state.schedule.changed_at
    change = change if (change or -inf) > sampled.min() else None
    # A first profile that was learned from one block must be widened to all that was collected.
    widen = champion is not None or state.history.rows_seen > BLOCK or tags != recorded.inputs
    inputs = Rows(rows.times, rows.values.take(positions(tags, recorded.inputs), 1).astype(float))
    raw = Rows(raw.times, raw.values.take(positions(settings.columns, recorded.columns), 1))
    period = history_of(snapshot).period
    latest = change if champion and state.schedule.since_change is not None else None
    latest = latest or (_last_leap(inputs, sampled, values, period) if state.timed else -inf)
    since = champion.since if champion else -inf
    starts = {start if start > sampled.min() else -inf for start in (since, latest)}
    counts = {start: int((sampled >= start).sum()) for start in {-inf, *starts}}
    enough = sorted(start for start, count in counts.items() if count >= ENOUGH_SINCE_CHANGE)[-2:]
    if enough and enough[-1] > -inf:
        held_out, widen = min(held_out, counts[enough[-1]] - AFTER_CHANGE), True
    return RetrainRequest(
        settings=settings,
        seed=int(np.random.SeedSequence([settings.seed, number]).generate_state(1)[0]),
        window=TrainingData(inputs, sampled, known, values, period, state.timed, change),
        held_out=held_out,
        previous=champion.tuned if champion else None,
        profile=overlaid(blank_profile(len(tags)), tags, profile, recorded.inputs),
        raw=raw if widen else None,
        usable=rows.usable & (rows.times >= sampled.min()) & ~excluded(rows.times, settings),
        starts=enough or [-inf],
        rescalings=[one for one in state.inputs.rescalings if one.tag in tags],
    )


def _last_leap(rows: Rows, sampled: Floats, values: Floats, period: float) -> float:
    """The sampling time since which the target or an input has kept far from where it stood.

    It finds a change of units that no published estimate could, such as one within a history.
    """
    order = np.argsort(sampled)
    at = np.maximum(rows.times.searchsorted(sampled[order], side="right") - 1, 0)
    backwards = np.column_stack([values[order], rows.values[at]])[::-1]
    low, high = np.minimum.accumulate(backwards)[:-1], np.maximum.accumulate(backwards)[:-1]
    # A few results out of line are an excursion, and a tag that now stands still is a setpoint.
    lasting = high > low
    for back in range(1, _STOOD + 1):
        before = backwards[np.minimum(np.arange(len(low)) + back, len(low))]
        lasting &= np.maximum(low - before, before - high) > (high - low) / 2
    found = np.flatnonzero(lasting[ENOUGH_SINCE_CHANGE - 1 : -2].any(axis=1)) + ENOUGH_SINCE_CHANGE
    if not len(found):
        return -inf
    # The first results since an input leapt still look back to before it did.
    skipped = (found[0] - ENOUGH_SINCE_CHANGE + 1) // 2 * lasting[found[0] - 1, 1:].any()
    times = sampled[order][-found[0] :]
    return float(times[min(skipped, int(times.searchsorted(times[0] + _LOOKS_BACK * period)))])
