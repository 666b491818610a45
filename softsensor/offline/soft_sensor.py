"""`SoftSensor`: the service's own sensor, with DataFrames in and out."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from datetime import date
from functools import cache
from math import isfinite
from numbers import Real
from os import PathLike
from typing import Any, Self

import numpy as np
import pandas as pd

from softsensor.cluster.evaluators import open_workers
from softsensor.errors import SoftSensorError
from softsensor.formats.config.schema import SensorFiles, for_files, load_sensor
from softsensor.formats.config.validation import from_keywords
from softsensor.formats.exports.estimates import estimates_frame, on_lines
from softsensor.formats.exports.plant_data import PlantData
from softsensor.formats.storage.model_file import SavedSensor, load_model, save_model
from softsensor.formats.tables.source import Conventions
from softsensor.formats.wording import nearest
from softsensor.models.dynamic.blend import Blend
from softsensor.offline.findings import describe_run, flattering_inputs
from softsensor.offline.holdout import train_and_test
from softsensor.offline.report import Report
from softsensor.offline.result import Result, assess, champion_of
from softsensor.offline.tables import (
    Labs,
    Table,
    as_path,
    first_replayed,
    lines_of,
    needs_times,
    read_first,
    read_later,
)
from softsensor.search.workers import Progress, Workers, stage
from softsensor.sensor.engine import Engine
from softsensor.sensor.events import Events
from softsensor.sensor.history.rows import GAP
from softsensor.sensor.lifecycle.training import retrain
from softsensor.sensor.records import Estimates
from softsensor.sensor.replay import Pending, replay
from softsensor.sensor.starting import from_model, predict_only, train_first, with_history
from softsensor.sensor.status import settled_change
from softsensor.terminal import print_notes, progress_bar

MOST_NOTES = 1000
Shown = bool | Progress | None
"""True shows notes and a bar, as the commands do. A function is told what share is done."""


class SoftSensor:
    """Estimates a lab-measured quality from plant readings, exactly as the service does.

    It takes any setting of a configured sensor, such as `target`, `inputs` and `lab_delay`. A
    table is a DataFrame or the path of an export, with the target blank where no sample was taken.
    `labs` gives the lab results if they are kept apart. `ray` and `progress` set here apply to
    every call that does not give its own. A call that raises leaves the sensor as it was.

    >>> from softsensor.demo.furnace import blast_furnace
    >>> table = blast_furnace(700)  # simulated
    >>> sensor = SoftSensor(target="silicon").fit(table[:650])
    >>> sensor.update(table[650:])["quality"].iloc[-1]
    'good'
    >>> sensor.what_if({"blast_temp": +10}) > 0
    True
    """

    def __init__(
        self,
        target: str | None = None,
        *,
        name: str | None = None,
        ray: str | None = None,
        progress: Shown = None,
        **settings: Any,
    ) -> None:
        self.settings = from_keywords(SensorFiles, for_files(settings) | {"target": target})
        self.name, self.ray, self.progress = str(name or self.settings.target), ray, progress
        self.notes: list[str] = []
        """What was read from the tables that it has learned from, and what was left out."""
        self._engine: Engine | None = None
        self._pending: Pending | None = None
        self._conventions = Conventions()

    @classmethod
    def from_config(
        cls,
        path: str | PathLike[str],
        name: str | None = None,
        *,
        ray: str | None = None,
        progress: Shown = None,
    ) -> Self:
        """A sensor with a configuration's settings. Give its name if the file holds several."""
        name, settings = load_sensor(as_path(path), name)
        sensor = cls(settings.target, name=name, ray=ray, progress=progress)
        sensor.settings = settings
        return sensor

    @classmethod
    def load(
        cls, path: str | PathLike[str], *, ray: str | None = None, progress: Shown = None
    ) -> Self:
        """A saved sensor, which goes on where it stopped."""
        champion, saved = load_model(as_path(path))
        settings = saved.settings if saved else champion.model.settings
        sensor = cls(settings.target, ray=ray, progress=progress, file=saved and saved.file)
        sensor.settings = sensor.settings.model_copy(update=dict(settings))
        if saved is None:
            sensor._engine = from_model(champion)
        else:
            sensor.name, sensor._engine = saved.name, Engine(saved.snapshot, champion.blend)
            sensor._pending, sensor._conventions = saved.pending, saved.conventions
        return sensor

    def save(self, path: str | PathLike[str]) -> None:
        """Write the sensor to a model file, whole or not at all."""
        engine, file = self._fitted(), self.settings.file.model_dump(exclude_defaults=True)
        given, snapshot = self.settings.settings, replace(engine.snapshot(), examples=None)
        saved = SavedSensor(self.name, given, file, snapshot, self._pending, self._conventions)
        save_model(as_path(path), champion_of(engine), saved)

    @property
    def inputs(self) -> tuple[str, ...]:
        """The tags that it estimates from: those that are set, or else those that `fit` chose."""
        return (self._engine or self).settings.inputs

    def backtest(
        self,
        table: Table,
        start: str | date | int | None = None,
        labs: Labs = None,
        *,
        tolerances: float | Sequence[float] = (),
        ray: str | None = None,
        progress: Shown = None,
    ) -> Result:
        """How the sensor would have done: `fit` before `start`, then `update` with the rest.

        By default it starts at the middle lab result. This sensor is left as it was.
        """
        hits = _tolerances(tolerances)
        data = self._noted(read_first(table, self.settings, labs), progress)
        first = first_replayed(data, start, table)
        with self._work("Training and replaying", ray, progress) as (workers, report):
            engine = with_history(data.settings, data.rows[:first], data.labs)
            decision = train_first(engine, workers(), stage(report, 0, 0.15))
            events, report = Events([], engine.lab_entries, [decision]), stage(report, 0.15, 1)
            events += replay(engine, data.rows[first:], lambda r: retrain(r, workers()), report)[0]
        estimates, entries = events.estimates, {entry.sampled: entry for entry in events.labs}
        found = Report(
            f"Backtest of {self.name}",
            describe_run("Replayed", estimates, events.decisions, data.zoned),
            estimates,
            assess(engine, estimates, data.rows, list(entries.values()), hits),
            champion_of(engine).model,
            decisions=events.decisions,
        )
        return self._result(found, data, table)

    def fit(
        self, table: Table, labs: Labs = None, *, ray: str | None = None, progress: Shown = None
    ) -> Self:
        """Start afresh from a plant's history, and train a first model on it."""
        data = self._noted(read_first(table, self.settings, labs), progress)
        with self._work("Training", ray, progress) as (workers, report):
            engine = with_history(data.settings, data.rows, data.labs, data.timed)
            train_first(engine, workers(), report)
        self._keep(engine, data)
        return self

    def train(
        self,
        table: Table,
        labs: Labs = None,
        *,
        tolerances: float | Sequence[float] = (),
        ray: str | None = None,
        progress: Shown = None,
    ) -> Result:
        """Fit on every lab result, for use with `predict`, and return the errors to expect of that.

        They are those of a first model on the last fifth of the results, with no lab updates.
        """
        hits = _tolerances(tolerances)
        data = self._noted(read_first(table, self.settings, labs), progress)
        with self._work("Training", ray, progress) as (workers, report):
            engine, estimates, until = train_and_test(data, workers(), report)
        model = champion_of(engine).model
        found = Report(
            f"Training of {self.name}",
            f"Trained on {model.lab_results:,} lab results.\nErrors are on the last "
            f"{len(estimates):,} rows, held out from a first model, with no lab updates.",
            estimates,
            assess(engine, estimates, data.rows, engine.lab_entries, hits, until),
            model,
        )
        self._keep(engine, data)
        return self._result(found, data, table)

    def update(
        self, table: Table, labs: Labs = None, *, ray: str | None = None, progress: Shown = None
    ) -> pd.DataFrame:
        """Estimate later rows in order, learning and retraining on the way as a backtest does."""
        engine = self._fitted()
        before, champion = engine.snapshot(), champion_of(engine)
        learned = champion.examples
        data = read_later(table, self.settings, labs, before, self._conventions)
        self._noted(data, progress)
        try:
            with self._work("Updating", ray, progress) as (workers, report):
                engine.add_labs(data.labs)
                events, pending = replay(
                    engine, data.rows, lambda r: retrain(r, workers()), report, self._pending
                )
        except BaseException:  # an interrupt too
            self._engine = Engine(before, Blend(champion.model.tuned, learned))
            raise
        self._pending, self._conventions = pending, data.conventions
        self.notes = list(dict.fromkeys(self.notes + data.notes))[:MOST_NOTES]
        return self._frame(events.estimates, data, table)

    def predict(self, table: Table, *, progress: Shown = None) -> pd.DataFrame:
        """Estimate rows of any time with the model as it is. It learns nothing from them.

        If the table follows on from the sensor's latest row, its first rows have their past.
        """
        engine = self._fitted()
        fitted = {"inputs": self.inputs, "period": engine.settings.period}
        data = read_first(table, self.settings.model_copy(update=fitted), None, need_target=False)
        self._noted(data, progress)
        if engine.timed and not data.timed:
            raise needs_times(table, "and this model needs one, as it looks back in time")
        gap, own = data.rows.times[0] - (engine.time or np.inf), self._conventions
        follows = own.dated and own.zoned == data.zoned and 0 < gap <= GAP * (engine.period or 0)
        scorer = predict_only(champion_of(engine), engine.snapshot(), bool(follows))
        with self._work("Estimating", None, progress) as (workers, report):
            events, _ = replay(scorer, data.rows, lambda r: retrain(r, workers()), report)
        return self._frame(events.estimates, data, table)

    def what_if(self, changes: Mapping[str, float]) -> float:
        """The settled change in the estimate, if inputs stepped by so much from the latest row."""
        engine = self._fitted()
        if not isinstance(changes, Mapping):
            raise SoftSensorError("give each tag's change in a dict, such as {'feed': +1}")
        changes = {str(tag): change for tag, change in changes.items()}
        profile = engine.snapshot().profile
        for tag, change in changes.items():
            if tag not in self.inputs:
                raise SoftSensorError(f"{tag!r} is not an input; {nearest(tag, self.inputs)}")
            if profile and profile.limits.category[self.inputs.index(tag)]:
                raise SoftSensorError(
                    f"{tag} is a category; to try another, `predict` rows with it"
                )
            if not (isinstance(change, Real) and isfinite(change)):
                raise SoftSensorError(f"the change in {tag} should be a number, not {change!r}")
        if engine.time is None:
            raise SoftSensorError("the sensor has no latest row yet; `update` it first")
        return settled_change(engine.snapshot(), champion_of(engine), changes)

    def __repr__(self) -> str:
        fitted = f"{len(self.inputs)} inputs" if self._engine else "not fitted"
        return f"<SoftSensor {self.name!r} for {self.settings.target!r}, {fitted}>"

    def _fitted(self) -> Engine:
        if self._engine is None:
            raise SoftSensorError("the sensor has no model yet; call `fit` first")
        return self._engine

    def _keep(self, engine: Engine, data: PlantData) -> None:
        self._engine, self._pending = engine, None
        self._conventions, self.notes = data.conventions, data.notes

    def _noted(self, data: PlantData, progress: Shown) -> PlantData:
        if (self.progress if progress is None else progress) is True:
            print_notes(data.notes)
        return data

    @contextmanager
    def _work(
        self, description: str, ray: str | None, progress: Shown
    ) -> Iterator[tuple[Callable[[], Workers], Progress]]:
        """Workers, which are started only if they are asked for, and where to report progress."""
        shown = self.progress if progress is None else progress
        with ExitStack() as stack:
            report = shown if callable(shown) else None
            if shown is True:
                report = stack.enter_context(progress_bar(description))
            workers = cache(lambda: stack.enter_context(open_workers(ray or self.ray)))
            yield workers, stage(report, 0, 1)

    def _frame(self, estimates: Estimates, data: PlantData, table: Table) -> pd.DataFrame:
        frame = estimates_frame(self.name, estimates, data.timed, data.zoned)
        lines = lines_of(table, data)
        return frame if lines is None else on_lines(frame, estimates.times, lines)

    def _result(self, report: Report, data: PlantData, table: Table) -> Result:
        doubts = flattering_inputs(data)
        report = replace(report, notes=data.notes, warnings=doubts, zoned=data.zoned)
        return Result(self.name, report, lines_of(table, data))


def _tolerances(given: float | Sequence[float]) -> list[float]:
    values = np.ravel(given).tolist()
    if not all(isinstance(value, Real) and 0 < float(value) < np.inf for value in values):
        raise SoftSensorError(f"tolerances should be numbers above zero, not {given!r}")
    return list(values)
