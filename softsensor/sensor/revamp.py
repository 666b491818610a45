"""Accepts that tags have moved for good, once the lab bears out their converted readings."""

from dataclasses import replace
from math import inf

import numpy as np

from softsensor.arrays import Floats
from softsensor.sensor.amendments import cleaned_again, inputs_after
from softsensor.sensor.inputs.rescaling import Rescaling, converted, find_rescaling
from softsensor.sensor.lifecycle.champion import Champion
from softsensor.sensor.monitoring.intervals import Calibration
from softsensor.sensor.records import LEARNABLE, Fault, LabEntry, lab_columns
from softsensor.sensor.state import Snapshot

MOVED_FOR = 8
"""Lab results for which a tag must have been out of range, before its new level is accepted."""
JUDGED_BY = 12
"""The latest results, by which the conversion is judged."""
DEAD_FOR = 24
"""Lab results without an estimate, after which any conversion is better than none."""
_LAG = 8  # over so many rows, a wandering tag moves much further than in one
_SEVERAL = 3  # live transmitters that do not all fail at once
_RELATED = 0.9  # a correlation that chance seldom gives in so many
_SLIGHT = 0.05  # a share of the importance that is too small for the lab to tell


def rescaled(snapshot: Snapshot, champion: Champion) -> Snapshot | None:
    """With the tags converted that have been out of range while the lab went on reporting.

    None if there are none, or if they do not explain the lab results: they are then just faulty.
    """
    if len(snapshot.labs) < MOVED_FOR or not (found := _conversions(snapshot)):
        return None
    state, since = snapshot.state.copy(), min(one.since for one in found)
    state.inputs.rescalings = sorted([*state.inputs.rescalings, *found], key=lambda one: one.since)
    inputs = inputs_after(snapshot.raw, snapshot.profile, state)
    state.monitor.restart.begin(since)
    state.schedule.note_change(since, MOVED_FOR)
    new = replace(snapshot, state=replace(state, inputs=inputs))
    new = cleaned_again(new, snapshot.raw.times >= since)

    effects = dict(zip(champion.inputs, champion.model.tuned.effects, strict=True))
    entries = [e for e in new.labs[-JUDGED_BY:] if e.sampled >= since and e.state in LEARNABLE]
    if sum(effects[one.tag].importance for one in found) < _SLIGHT or len(entries) < MOVED_FOR / 2:
        return new
    misses, filled = (_misses(each, champion, entries) for each in (new, snapshot))
    review, rows = snapshot.state.monitor.review, snapshot.rows
    usual = review.performance.narrow_width if review else np.nan
    if misses.std() < max(
        0.6 * filled.std(), np.nan_to_num(usual) * (misses.std() <= filled.std())
    ):
        return new
    # Tags that act in a new way still move together with what the filled values miss.
    added, missed = np.diff(misses - filled), np.diff(filled)
    related = abs(added @ missed) > _RELATED * np.linalg.norm(added) * np.linalg.norm(missed)
    dead = not rows.usable[rows.times >= snapshot.labs[-DEAD_FOR:][0].sampled].any()
    if not (dead or ((related or len(found) >= _SEVERAL) and len(entries) == JUDGED_BY)):
        return None
    state.monitor.calibration = Calibration(misses, float(rows.times[-1]))
    return new


def _misses(snapshot: Snapshot, champion: Champion, entries: list[LabEntry]) -> Floats:
    """Of the champion's relation alone. Its bias is held, as that has made up for the lost tags."""
    (sampled, _, values), rows = lab_columns(entries), snapshot.rows
    x = champion.features.at(rows.inputs(sampled[0] - champion.features.reach), sampled)
    return champion.blend.predict(np.full(len(x), sampled[0]), x) - values


def _conversions(snapshot: Snapshot) -> list[Rescaling]:
    """A tag that stands still may be dead, and one that is only unfamiliar may be right.

    So those count only together with a tag that is out of range and keeps moving.
    """
    rows, raw, profile, labs = snapshot.rows, snapshot.raw, snapshot.profile, snapshot.labs
    settings, rescalings = snapshot.state.settings, snapshot.state.inputs.rescalings
    lately = rows.times >= labs[-MOVED_FOR].sampled
    out_of_range = (rows.faults[lately] == Fault.RANGE).sum(axis=0) > lately.sum() / 2
    if profile is None or not out_of_range.any():
        return []
    known, novelty = converted(raw, rescalings, settings.inputs), profile.novelty
    found, alive = [], False
    for column in np.flatnonzero(novelty.known).tolist():
        tag, values = settings.inputs[column], known.values[:, column]
        # It moved after the last three readings in a row that were familiar.
        read = np.flatnonzero(np.isfinite(values))
        familiar = (values[read] >= novelty.low[column]) & (values[read] <= novelty.high[column])
        stayed = np.flatnonzero(np.convolve([*familiar, False], np.ones(3))[: len(read)] == 3)
        read = read[stayed[-1] + 1 :] if len(stayed) else read
        if not len(read) or (tag in settings.tags and settings.tags[tag].range):
            continue
        since, readings = float(raw.times[read[0]]), raw.values[read, column]
        if len(stayed) and since > labs[1 - MOVED_FOR].sampled:
            continue
        past = rows.values[: max(int(rows.times.searchsorted(since)), 1), column].astype(float)
        earlier = [Rescaling(tag, -inf), *(one for one in rescalings if one.tag == tag)]
        lively = np.isfinite(profile.limits.flat[column])
        moving = np.count_nonzero(np.diff(readings[len(readings) // 2 :])) >= 1 + 2 * lively
        if lively and (not moving or _is_only_noise(readings, past[-1000:])):
            continue
        new = Rescaling(tag, since)
        if one := find_rescaling(readings, past[-1], column, profile, new, earlier):
            found.append(one)
            alive |= bool(moving and out_of_range[column])
    return found if alive else []


def _is_only_noise(readings: Floats, past: Floats) -> bool:
    """Whether a tag that used to wander now only jitters, as one does that is disconnected."""

    def smoothness(values: Floats) -> float:
        steps = np.mean(np.diff(values) ** 2) if len(values) > 2 * _LAG else 0.0
        return float(np.mean((values[_LAG:] - values[:-_LAG]) ** 2) / steps) if steps else np.nan

    return smoothness(readings) < 1.4 and smoothness(past) > 3
