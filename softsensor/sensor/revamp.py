"""Accepts that tags have moved for good, once the lab bears out their converted readings."""

from dataclasses import replace
from typing import cast

import numpy as np

from softsensor.arrays import Floats, Rows
from softsensor.models.comparison import FEWEST, beats, related, rms
from softsensor.models.dynamic.blend import Blend
from softsensor.models.dynamic.data import Examples
from softsensor.sensor.amendments import cleaned_again, inputs_after
from softsensor.sensor.history.ledger import Ledger
from softsensor.sensor.inputs.moves import Moves
from softsensor.sensor.inputs.rescaling import Rescaling
from softsensor.sensor.lifecycle.champion import Champion
from softsensor.sensor.monitoring.intervals import Calibration
from softsensor.sensor.records import errors_of, lab_columns
from softsensor.sensor.state import Snapshot
from softsensor.sensor.words import without_words

MOVED_FOR = 8
"""Lab results for which a tag must have kept its new level, before that is accepted."""
JUDGED_BY = 12
"""Lab results needed for a conversion that does not explain them."""
DEAD_FOR = 24
"""Lab results without an estimate, after which any conversion is better than none."""
_REPLAYED, _COMPARED = 240, 60  # the latest results
_SEVERAL = 3  # live transmitters that do not all fail at once
_SLIGHT = 0.05  # a share of the importance that is too small for the lab to tell


def rescaled(snapshot: Snapshot, champion: Champion) -> Snapshot | None:
    """With the tags converted that have moved while the lab went on reporting.

    None if there are none, or if they do not explain the lab results. They are then just faulty,
    or they really are at a new level.
    """
    labs, state, review = snapshot.labs, snapshot.state, snapshot.state.monitor.review
    if snapshot.profile is None or review is None or len(labs) < MOVED_FOR:
        return None
    rescalings, usual = state.inputs.rescalings, review.performance.narrow_width
    rows, earliest, by = snapshot.rows, labs[-DEAD_FOR:][0].sampled, labs[1 - MOVED_FOR].sampled
    cleaned = Rows(rows.times, cast(Floats, rows.values))
    raw = Rows(snapshot.raw.times, without_words(snapshot.raw.values))
    moves = Moves(raw, cleaned, snapshot.profile, state.settings, rescalings)
    faults = rows.faults[rows.times.searchsorted(labs[-MOVED_FOR].sampled) :]
    effects = zip(champion.inputs, champion.model.tuned.effects, strict=True)
    importance = {tag: effect.importance for tag, effect in effects}

    if found := moves.of_refused_tags(faults, by):
        new = _with(snapshot, found)
        if sum(importance[one.tag] for one in found) < _SLIGHT:
            return new
        errors, present = replayed(champion, min(one.since for one in found), new, snapshot)
        if len(errors) < FEWEST or (rms(errors) < usual and rms(errors) <= rms(present)):
            return new
        dead = not rows.usable[rows.times >= earliest].any()
        # Tags that act in a new way still move together with what the filled values miss.
        likely = len(found) >= _SEVERAL or related(errors - present, present)
        better = beats(errors, present, margin=0.3, standard_errors=1)
        if dead or better or (likely and len(errors) >= JUDGED_BY):
            new.state.monitor.calibration = Calibration(errors, float(rows.times[-1]))
            return new

    # Readings that pass the checks are in doubt only while estimates miss, or there are none.
    if rms(errors_of(labs[-MOVED_FOR:])) <= usual:
        return None
    matter = [tag for tag, share in importance.items() if share >= _SLIGHT / len(importance)]
    if found := moves.of_used_tags(matter, labs[-2 * DEAD_FOR :][0].sampled, by):
        new = _with(snapshot, found)
        errors, present = replayed(champion, min(one.since for one in found), new, snapshot)
        better = beats(errors, present, margin=0.25, standard_errors=1) and rms(errors) < usual
        if better or beats(errors, present, margin=0.5, standard_errors=0):
            new.state.monitor.calibration = Calibration(errors, float(rows.times[-1]))
            return new
    return None


def _with(snapshot: Snapshot, found: list[Rescaling]) -> Snapshot:
    state, since = snapshot.state.copy(), min(one.since for one in found)
    state.inputs.rescalings = sorted([*state.inputs.rescalings, *found], key=lambda one: one.since)
    inputs = inputs_after(snapshot.raw, snapshot.profile, state)
    state.monitor.restart.begin(since)
    state.schedule.note_change(since, MOVED_FOR)
    new = replace(snapshot, state=replace(state, inputs=inputs))
    return cleaned_again(new, snapshot.raw.times >= since)


def replayed(champion: Champion, since: float, *snapshots: Snapshot) -> list[Floats]:
    """The errors that the champion would have made live since a time, on each snapshot's rows.

    They are for the lab results that the first snapshot accepts.
    """
    accepted = Ledger(snapshots[0].labs).accepted(snapshots[0].state.window_start)
    sampled, known, values = lab_columns(champion.model.scope.of(accepted)[-_REPLAYED:])
    count = min(int((sampled >= since).sum()), _COMPARED, len(sampled) // 2)
    if not count:
        return [np.empty(0)] * len(snapshots)
    features, errors = champion.features, []
    for snapshot in snapshots:
        x = features.at(snapshot.rows.inputs(sampled.min() - features.reach), sampled)
        blend = Blend(champion.model.tuned, Examples(sampled, known, x, values))
        errors.append(blend.unseen(count) - values[-count:])
    return errors
