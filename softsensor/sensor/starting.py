"""The ways to get a sensor with a model: from a plant's past, or from a saved model."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from softsensor.arrays import Rows
from softsensor.errors import SoftSensorError
from softsensor.search.workers import Progress, Workers
from softsensor.sensor.engine import Engine
from softsensor.sensor.history.buffer import join_rows
from softsensor.sensor.inputs.layout import rearranged
from softsensor.sensor.lifecycle.champion import Champion
from softsensor.sensor.lifecycle.registry import RegistryState
from softsensor.sensor.lifecycle.training import retrain
from softsensor.sensor.monitoring.intervals import Calibration
from softsensor.sensor.monitoring.monitor import MonitorState
from softsensor.sensor.records import BAD, SILENT, Decision, LabResult, LabState, Reason
from softsensor.sensor.settings import MIN_LAB_RESULTS, SensorSettings
from softsensor.sensor.state import Snapshot


def with_history(
    settings: SensorSettings, rows: Rows, labs: Sequence[LabResult], timed: bool = True
) -> Engine:
    """A sensor that remembers a plant's past, and has no model yet."""
    engine = Engine(Snapshot.blank(settings, timed))
    engine.load_history(rows, labs)
    return engine


def after_history(
    collected: Snapshot, settings: SensorSettings, rows: Rows, labs: Sequence[LabResult]
) -> tuple[Rows, list[LabResult]]:
    """A history, with the rows and lab results that a sensor with no model has collected."""
    old, raw, cleaned = collected.state.settings, collected.raw, collected.rows
    cleaned = cleaned[cleaned.usable & (cleaned.times < raw.times[:1].min(initial=np.inf))]
    earlier = np.where(cleaned.faults, BAD, cleaned.values)
    parts = [
        Rows(cleaned.times, rearranged(earlier, old.inputs, settings.columns, SILENT)),
        Rows(raw.times, rearranged(raw.values, old.columns, settings.columns, SILENT)),
    ]
    rows = join_rows([rows, *parts])
    first = np.unique(rows.times, return_index=True)[1]
    words = {lab.sampled: lab for lab in labs}
    words |= {entry.sampled: entry.result for entry in collected.labs}
    return Rows(rows.times[first], rows.values[first]), [
        *words.values(),
        *collected.state.waiting_labs,
    ]


def train_first(engine: Engine, workers: Workers, progress: Progress | None = None) -> Decision:
    """Give a sensor its first model, from the history that it has loaded."""
    request = engine.request_retraining().request
    if request is None:
        entries = engine.lab_entries
        usable = sum(entry.state is LabState.ACCEPTED for entry in entries)
        unusable = f" (of {len(entries)}; the rest have no inputs, or fall in stops)"
        raise SoftSensorError(
            f"too few lab results of {engine.settings.target!r} to train on: {usable} usable"
            f"{unusable if usable < len(entries) else ''}, and {MIN_LAB_RESULTS} are needed. "
            "Give it a longer history or, in a backtest, a later start."
        )
    trained = retrain(request, workers, progress)
    if trained.error:
        raise SoftSensorError(f"the first model could not be trained: {trained.error}")
    return engine.deliver(trained).decisions[0]


def from_model(champion: Champion) -> Engine:
    """A sensor that has only a model, with the examples in it. It goes on learning from those."""
    snapshot = predict_only(champion).snapshot()
    snapshot.state.registry.frozen, snapshot.state.registry.served = False, [champion.model.version]
    return Engine(snapshot, champion.blend)


def predict_only(champion: Champion, own: Snapshot | None = None, follows: bool = False) -> Engine:
    """A sensor that scores with a champion as it is, and has no lab results of its own.

    It keeps the doubts of the champion's `own` sensor. It takes rows of any time, unless it
    `follows` on from that sensor's.
    """
    model = champion.model
    blank = replace(Snapshot.blank(model.settings, model.timed), profile=model.profile)
    snapshot, live = own if own and follows else blank, (own or blank).state
    registry = RegistryState(champion=model.version, latest=model.version, frozen=True)
    state = replace(
        snapshot.state,
        history=replace(snapshot.state.history, period=model.period),
        inputs=replace(snapshot.state.inputs, rescalings=live.inputs.rescalings),
        waiting_labs=(),
        registry=replace(registry, disowned=live.registry.disowned),
        monitor=MonitorState(Calibration(model.trial.errors)),
    )
    snapshot = replace(snapshot, state=state, labs=(), models=(model,), examples=None)
    snapshot = Engine(snapshot, champion.blend).snapshot()
    if (theirs := live.monitor.review) and (review := snapshot.state.monitor.review):
        doubts = set(theirs.performance.reasons) - {Reason.LAB_SUSPECT, Reason.LOSING}
        if theirs.performance.half_width > theirs.widest:
            doubts.add(Reason.WIDE_INTERVAL)
        performance = replace(review.performance, reasons=tuple(sorted(doubts)))
        snapshot.state.monitor.review = replace(review, performance=performance)
    return Engine(snapshot, champion.blend)
