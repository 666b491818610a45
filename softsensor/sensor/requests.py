"""Gathers all that a retraining needs from a sensor."""

from collections.abc import Sequence
from math import inf

import numpy as np

from softsensor.arrays import Bools, Rows
from softsensor.models.dynamic.data import TrainingData
from softsensor.sensor.amendments import history_of
from softsensor.sensor.history.rows import BLOCK
from softsensor.sensor.history.scope import Scope
from softsensor.sensor.inputs.downtime import excluded
from softsensor.sensor.inputs.layout import blank_profile, overlaid, positions
from softsensor.sensor.lifecycle.leaps import scopes_to_try
from softsensor.sensor.lifecycle.schedule import AFTER_CHANGE
from softsensor.sensor.lifecycle.training import RetrainRequest
from softsensor.sensor.records import LabEntry, lab_columns
from softsensor.sensor.settings import SensorSettings
from softsensor.sensor.state import Snapshot


def request_for(
    snapshot: Snapshot,
    settings: SensorSettings,
    entries: Sequence[LabEntry],
    number: int,
    held_out: int,
    matters: Bools,
) -> RetrainRequest:
    """For a model with these settings, whose inputs are among the tags that are recorded.

    `matters` says which of those the champion's estimates depend on.
    """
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
    window = TrainingData(inputs, sampled, known, values, period, state.timed, change)
    open_change = change if champion and state.schedule.since_change is not None else None
    filled = np.count_nonzero(rows.faults[:, matters], axis=1) > 0
    scope = champion.scope if champion else Scope()
    review = state.monitor.review
    wide = review is not None and review.performance.half_width > review.widest
    suffers = review is None or review.performance.has_suffered
    scopes, leap = scopes_to_try(window, scope, open_change, filled, wide, wide or suffers)
    if (since := max(*(scope.since for scope in scopes), leap[1] if leap else -inf)) > -inf:
        count = int((sampled >= since).sum())
        held_out, widen = min(held_out, max(count - AFTER_CHANGE, count // 2)), True
    return RetrainRequest(
        settings=settings,
        seed=int(np.random.SeedSequence([settings.seed, number]).generate_state(1)[0]),
        window=window,
        held_out=held_out,
        previous=champion.tuned if champion else None,
        profile=overlaid(blank_profile(len(tags)), tags, profile, recorded.inputs),
        raw=raw if widen else None,
        usable=rows.usable & (rows.times >= sampled.min()) & ~excluded(rows.times, settings),
        scopes=scopes,
        leap=leap,
        rescalings=[one for one in state.inputs.rescalings if one.tag in tags],
    )
