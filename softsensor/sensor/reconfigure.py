"""A stored sensor, carried over to the settings that it is started with."""

from dataclasses import replace
from math import inf
from typing import Any

import numpy as np
from numpy.typing import NDArray

from softsensor.arrays import Rows
from softsensor.sensor.history.ledger import Ledger
from softsensor.sensor.history.rows import RowHistory
from softsensor.sensor.history.window import TrainingWindow
from softsensor.sensor.inputs.validation import start_inputs
from softsensor.sensor.lifecycle.registry import RegistryState
from softsensor.sensor.monitoring.intervals import Calibration
from softsensor.sensor.records import LabState
from softsensor.sensor.settings import MIN_LAB_RESULTS, Capacity, SensorSettings
from softsensor.sensor.state import Snapshot


def reconfigure(stored: Snapshot, settings: SensorSettings) -> Snapshot:
    """The sensor after a restart, less whatever the present settings make void.

    Settings that name no inputs keep those that were found in the history.
    """
    old = stored.state.settings
    inputs = tuple(tag for tag in settings.inputs or old.inputs if tag != settings.target)
    settings = settings.model_copy(update={"inputs": inputs})
    state = replace(stored.state.copy(), settings=settings)
    state.schedule.interrupt()
    snapshot = replace(stored, state=state)
    if settings.model_dump() != old.model_dump():
        state.monitor.review = None
    if settings.target != old.target:
        snapshot = _without_lab_results(snapshot)
    if settings.columns != old.columns or settings.inputs != old.inputs:
        snapshot = _with_other_tags(snapshot, old)
    if (settings.retrain.window, settings.excluded) != (old.retrain.window, old.excluded):
        snapshot = _with_other_window(snapshot, old)
    state = snapshot.state
    other_task = (settings.target, settings.inputs) != (old.target, old.inputs)
    if other_task or not Ledger(snapshot.labs).accepted(state.window_start):
        registry = RegistryState(latest=state.registry.latest, outcomes=state.registry.outcomes)
        state.monitor.calibration, state.monitor.review = Calibration(), None
        state.schedule.asked = None
        return replace(snapshot, state=replace(state, registry=registry), models=(), examples=None)
    if any(getattr(settings, key) != getattr(old, key) for key in ("model", "tags", "excluded")):
        state.schedule.asked = "settings"
    return snapshot


def _without_lab_results(snapshot: Snapshot) -> Snapshot:
    state = replace(snapshot.state, waiting_labs=(), window_start=-inf)
    rows = replace(snapshot.rows, published=snapshot.rows.published * np.nan)
    return replace(snapshot, state=state, rows=rows, labs=())


def _with_other_tags(snapshot: Snapshot, old: SensorSettings) -> Snapshot:
    """Keep the past of the tags that stay. The checks are learned again from the raw rows."""
    state, settings, rows = snapshot.state, snapshot.state.settings, snapshot.rows
    raw = _rearranged(snapshot.raw.values, old.columns, settings.columns, np.nan)
    snapshot = replace(snapshot, raw=Rows(snapshot.raw.times, raw))
    if settings.inputs == old.inputs:
        return snapshot
    values = _rearranged(rows.values, old.inputs, settings.inputs, np.nan)
    faults = _rearranged(rows.faults, old.inputs, settings.inputs, 0)
    if len(rows) and not set(settings.inputs) <= set(old.inputs):
        # A new input needs some rows of its own before anything can be learned about it.
        period = RowHistory(settings, state.history, snapshot.raw, rows).present_period()
        state.schedule.not_before = float(rows.times[-1]) + MIN_LAB_RESULTS * period
    state = replace(state, inputs=start_inputs(settings, state.inputs.off))
    rows = replace(rows, values=values, faults=faults)
    return replace(snapshot, state=state, rows=rows, profile=None)


def _rearranged(
    table: NDArray[Any], old: tuple[str, ...], new: tuple[str, ...], blank: float
) -> NDArray[Any]:
    """A table with a column for each old tag, as one for the new tags."""
    columns = [old.index(tag) if tag in old else -1 for tag in new]
    return np.pad(table, ((0, 0), (0, 1)), constant_values=blank)[:, columns]


def _with_other_window(snapshot: Snapshot, old: SensorSettings) -> Snapshot:
    state, settings = snapshot.state, snapshot.state.settings
    if not len(snapshot.rows):
        return snapshot
    rows = RowHistory(settings, state.history, snapshot.raw, snapshot.rows)
    ledger = Ledger(snapshot.labs)
    # Results from before the window are judged too, since it may now reach further back.
    for entry in snapshot.labs if settings.excluded != old.excluded else ():
        judged = entry.state in (LabState.ACCEPTED, LabState.UNUSABLE)
        if judged and entry.sampled >= snapshot.rows.times[0]:
            usable = rows.is_usable(entry.sampled)
            ledger.put(replace(entry, state=LabState.ACCEPTED if usable else LabState.UNUSABLE))
    span, most = settings.retrain.window, Capacity().window
    window = TrainingWindow(state.window_start, ledger, rows, span, most, state.timed)
    window.move()
    state = replace(state, window_start=window.start)
    return replace(snapshot, state=state, labs=tuple(ledger.entries))
