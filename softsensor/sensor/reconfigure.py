"""A stored sensor, carried over to the settings that it is started with. Nothing is deleted."""

from dataclasses import replace
from math import inf

import numpy as np

from softsensor.arrays import Rows, typical_gap
from softsensor.errors import SoftSensorError
from softsensor.sensor.amendments import cleaned_again, history_of, rejoined
from softsensor.sensor.history.ledger import Ledger
from softsensor.sensor.history.rows import BLOCK
from softsensor.sensor.history.window import TrainingWindow
from softsensor.sensor.inputs.layout import blank_profile, overlaid, rearranged, with_profile
from softsensor.sensor.inputs.validation import start_inputs
from softsensor.sensor.records import LEARNED, Fault, LabState
from softsensor.sensor.settings import MAX_TAGS, MIN_LAB_RESULTS, Capacity, SensorSettings
from softsensor.sensor.state import Snapshot

AFRESH = "To start afresh instead, give the sensor a new name. Nothing has been changed"


def reconfigure(stored: Snapshot, settings: SensorSettings) -> Snapshot:
    """The sensor after a restart. Raises if the present settings cannot be carried over.

    Settings with no inputs get those that were found in the history, or else the present ones.
    """
    state, old = stored.state.copy(), stored.state.settings
    if settings.target != old.target and (stored.labs or stored.models or state.waiting_labs):
        raise SoftSensorError(
            f"its models and lab results are for the target {old.target!r}, not "
            f"{settings.target!r}; set `target` back. {AFRESH}"
        )
    state.schedule.interrupt()
    given = [
        tag
        for tag in settings.inputs or state.found_inputs or state.wanted
        if tag != settings.target
    ]
    if unknown := settings.tags.keys() - set(given):
        raise SoftSensorError(f"`tags` names {min(unknown)!r}, which is not an input")
    settings = settings.model_copy(update={"inputs": _recorded(stored, given, settings)})
    wanted = tuple(tag for tag in settings.inputs if tag in given)
    snapshot = replace(stored, state=replace(state, settings=settings, wanted=wanted))
    if (settings.model_dump(), wanted) == (old.model_dump(), state.wanted):
        return snapshot
    if (settings.inputs, settings.columns) != (old.inputs, old.columns):
        snapshot = _with_other_tags(snapshot, old)
    if snapshot.rows:
        snapshot = _with_other_checks(_with_other_window(snapshot, old), old)
    if settings.period != old.period:
        found = state.found_period or typical_gap(snapshot.raw.times)
        state.history.period = settings.period or found
    snapshot.state.monitor.review = None
    if settings.with_inputs(wanted).recipe != old.with_inputs(state.wanted).recipe:
        _ask_for_a_challenger(snapshot)
    return snapshot


def _recorded(stored: Snapshot, wanted: list[str], settings: SensorSettings) -> tuple[str, ...]:
    """A tag that has had readings goes on being recorded, so that it can be put back."""
    old = stored.state.settings
    needed = {*wanted, *(tag for model in stored.models for tag in model.settings.inputs)}
    heard = (stored.rows.faults != Fault.MISSING).any(axis=0)
    tags = [tag for tag, some in zip(old.inputs, heard, strict=True) if some or tag in needed]
    running = [tag for tag in old.columns[len(old.inputs) :] if tag not in settings.columns]
    if np.isfinite(stored.raw.values[:, len(old.inputs) :]).any():
        tags += running
    recorded = tuple(tag for tag in dict.fromkeys(tags + wanted) if tag != settings.target)
    if len(recorded) > MAX_TAGS:
        raise SoftSensorError(f"its old and new inputs together are over {MAX_TAGS}. {AFRESH}")
    return recorded


def _with_other_tags(snapshot: Snapshot, old: SensorSettings) -> Snapshot:
    state, rows, profile = snapshot.state, snapshot.rows, snapshot.profile
    settings, tags = state.settings, state.settings.inputs
    raw = rearranged(snapshot.raw.values, old.columns, settings.columns, np.nan)
    values = rearranged(rows.values, old.inputs, tags, 0 if snapshot.models else np.nan)
    faults = rearranged(rows.faults, old.inputs, tags, Fault.MISSING)
    fresh = start_inputs(settings, state.inputs)
    inputs = replace(overlaid(fresh, tags, state.inputs, old.inputs), off=fresh.off)
    if profile:
        profile = overlaid(blank_profile(len(tags)), tags, profile, old.inputs)
        if champion := snapshot.champion:
            profile = with_profile(profile, tags, champion.profile, champion.settings.inputs)
    return replace(
        snapshot,
        state=replace(state, inputs=inputs),
        rows=replace(rows, values=values, faults=faults),
        raw=Rows(snapshot.raw.times, raw),
        profile=profile if snapshot.models else None,
    )


def _checks(settings: SensorSettings) -> tuple[object, ...]:
    """The settings by which rows and lab results are taken or left out."""
    ranges = {tag: own.range for tag, own in settings.tags.items() if own.range}
    return settings.running, ranges, settings.range


def _with_other_checks(snapshot: Snapshot, old: SensorSettings) -> Snapshot:
    """New checks apply to new rows. Where they correct the last change, they reach back to it.

    They do so if it was lately, or if it left out most rows. Otherwise they could be the mistake.
    """
    state, before, since = snapshot.state, snapshot.rows, snapshot.state.checks_changed
    if _checks(state.settings) == _checks(old):
        return snapshot
    between = before[before.times > (inf if since is None else since)]
    if since is None or between.merged.sum() > BLOCK // 2:
        now = float(before.times[-1])
        snapshot = replace(snapshot, state=replace(state, checks_changed=now))
        left_out = ~between.usable | (between.faults == Fault.RANGE).any(axis=1)
        since = since if since is not None and 2 * left_out.sum() > len(between) else now
    snapshot = cleaned_again(snapshot, snapshot.raw.times > since, only_if_other=True)
    # A result that was doubted for a reading that was wrongly left out is judged again too.
    after = snapshot.rows[snapshot.rows.times.searchsorted(before.times)]
    mended = before.times[((before.faults == Fault.RANGE) & (after.faults == 0)).any(axis=1)]
    first, last = mended.min(initial=inf), mended.max(initial=-inf)
    low, high = old.range if old.range and old.range != state.settings.range else (-inf, inf)
    labs = tuple(
        replace(entry, state=LabState.UNUSABLE)
        if entry.state in (LabState.SUSPECT, LabState.PROVISIONAL)
        and (first <= entry.sampled <= last or not low <= (entry.value or 0) <= high)
        else entry
        for entry in snapshot.labs
    )
    again = [new.sampled for new, was in zip(labs, snapshot.labs, strict=True) if new is not was]
    return rejoined(replace(snapshot, labs=labs), min(again, default=inf), max(again, default=inf))


def _with_other_window(snapshot: Snapshot, old: SensorSettings) -> Snapshot:
    state, settings = snapshot.state, snapshot.state.settings
    if settings.excluded != old.excluded:
        before = sum(entry.state in LEARNED for entry in snapshot.labs)
        # Results from before the window are judged too, since it may now reach further back.
        for start, end in {*settings.excluded} ^ {*old.excluded}:
            snapshot = rejoined(snapshot, max(start, float(snapshot.rows.times[0])), end)
        left = sum(entry.state in LEARNED for entry in snapshot.labs)
        if snapshot.models and left < min(before, MIN_LAB_RESULTS):
            raise SoftSensorError(
                f"`exclude` leaves {left} lab results, and {MIN_LAB_RESULTS} are needed; check "
                f"its dates. {AFRESH}"
            )
    if (settings.retrain.window, settings.excluded) != (old.retrain.window, old.excluded):
        span, rows = settings.retrain.window, history_of(snapshot)
        ledger, most = Ledger(snapshot.labs), Capacity().window
        window = TrainingWindow(state.window_start, ledger, rows, span, most, state.timed)
        window.move()
        snapshot = replace(snapshot, state=replace(state, window_start=window.start))
    return snapshot


def _ask_for_a_challenger(snapshot: Snapshot) -> None:
    """Unless the champion is already what the settings ask for."""
    state, champion = snapshot.state, snapshot.champion
    schedule, registry = state.schedule, state.registry
    recipe = state.settings.with_inputs(state.wanted).recipe
    if schedule.asked == "settings":
        schedule.asked = None
    schedule.awaits_inputs = champion is not None and champion.settings.recipe != recipe
    alike = [model.version for model in snapshot.models if model.settings.recipe == recipe]
    if not schedule.awaits_inputs:
        registry.waiting = registry.waiting if registry.waiting in alike else 0
    elif max(alike, default=0) > registry.champion and not set(alike) & set(registry.served):
        # Such a model was rolled back or never approved, so only the user brings it in.
        schedule.awaits_inputs, registry.waiting = False, max(alike)
