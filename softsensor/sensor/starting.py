"""The two ways to get a sensor with a model: from a plant's past, or from a saved model."""

from collections.abc import Sequence
from dataclasses import replace

from softsensor.arrays import Rows
from softsensor.errors import SoftSensorError
from softsensor.search.workers import Progress, Workers
from softsensor.sensor.engine import Engine
from softsensor.sensor.lifecycle.champion import Champion
from softsensor.sensor.lifecycle.registry import RegistryState
from softsensor.sensor.lifecycle.training import retrain
from softsensor.sensor.monitoring.intervals import Calibration
from softsensor.sensor.monitoring.monitor import MonitorState
from softsensor.sensor.records import Decision, LabResult, LabState
from softsensor.sensor.settings import MIN_LAB_RESULTS, SensorSettings
from softsensor.sensor.state import Snapshot


def with_history(
    settings: SensorSettings, rows: Rows, labs: Sequence[LabResult], timed: bool = True
) -> Engine:
    """A sensor that remembers a plant's past, and has no model yet."""
    engine = Engine(Snapshot.blank(settings, timed))
    engine.load_history(rows, labs)
    return engine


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


def predict_only(champion: Champion, past: Snapshot | None = None) -> Engine:
    """A sensor that scores with a champion as it is, and has no lab results of its own.

    It takes rows of any time, unless it is to go on from the rows of `past`.
    """
    model = champion.model
    snapshot = past or replace(Snapshot.blank(model.settings, model.timed), profile=model.profile)
    state = replace(
        snapshot.state,
        history=replace(snapshot.state.history, period=model.period),
        waiting_labs=(),
        registry=RegistryState(champion=model.version, latest=model.version, frozen=True),
        monitor=MonitorState(Calibration(model.trial.errors)),
    )
    return Engine(
        replace(snapshot, state=state, labs=(), models=(model,), examples=None), champion.blend
    )
