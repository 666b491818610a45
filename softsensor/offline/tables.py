"""The tables that a `SoftSensor` is given, checked and read."""

import time
import warnings
from dataclasses import replace
from datetime import date
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd

from softsensor.arrays import Rows
from softsensor.errors import SoftSensorError
from softsensor.formats.config.schema import SensorFiles
from softsensor.formats.exports.plant_data import PlantData, read_labs, read_plant_data
from softsensor.formats.tables.source import Conventions, Earlier, Origin
from softsensor.formats.times import format_time, parse_time, zone_clash
from softsensor.sensor.state import Snapshot

Table = pd.DataFrame | str | PathLike[str]
Labs = Table | pd.Series | None
_EARLIER = 500  # rows and lab results, beside which a sentinel in a short table stands out
_YEAR = 365 * 86400
_HISTORY = "the sensor's history"


def read_first(table: Table, files: SensorFiles, labs: Labs, need_target: bool = True) -> PlantData:
    """A table that stands on its own."""
    origin, apart = _origin(table), _lab_origin(labs, files.target)
    # Where the settings name a history, their lab file goes with it, and not with any other table.
    is_history = (
        isinstance(origin, Path) and files.history and files.history.resolve() == origin.resolve()
    )
    if apart is None and (is_history or not files.history):
        apart = files.labs
    return read_plant_data(origin, files.settings, files.file, apart, need_target=need_target)


def read_later(
    table: Table, files: SensorFiles, labs: Labs, sensor: Snapshot, conventions: Conventions
) -> PlantData:
    """A table that continues what a sensor has seen. It may be empty, to bring only `labs`."""
    origin, apart, settings = _origin(table), _lab_origin(labs, files.target), sensor.state.settings
    latest = float(sensor.rows.times[-1]) if len(sensor.rows) else -np.inf
    if isinstance(origin, pd.DataFrame) and not len(origin):
        data = _only_labs(apart, files, sensor, conventions)
    else:
        values = dict(zip(settings.columns, sensor.raw.values[-_EARLIER:].T, strict=True))
        values[files.target] = np.array([entry.value for entry in sensor.labs[-_EARLIER:]], float)
        earlier = Earlier(latest, values)
        data = read_plant_data(
            origin, settings, files.file, apart, conventions=conventions, earlier=earlier
        )
    if not len(sensor.rows):
        return data
    if conventions.dated != data.conventions.dated:
        has, had = ("no times", "times") if conventions.dated else ("times", "none")
        raise SoftSensorError(f"the table has {has}, but {_HISTORY} had {had}")
    if not conventions.dated:
        return _shifted(data, latest + (settings.period or 1.0))
    if clash := zone_clash(_HISTORY, bool(conventions.zoned), "the table", data.zoned):
        raise SoftSensorError(clash)
    _check_later(data, latest)
    if data.labs and settings.lab_delay is None and data.conventions.lab_delay is None:
        warnings.warn("with no `lab_delay`, results are learned as soon as sampled", stacklevel=3)
    return data


def _only_labs(
    labs: Origin | None, files: SensorFiles, sensor: Snapshot, conventions: Conventions
) -> PlantData:
    settings, found = sensor.state.settings, replace(conventions)
    results, zoned = [], bool(found.zoned)
    if labs is not None and (isinstance(labs, Path) or len(labs)):
        apart = read_labs(labs, settings, files.file, found)
        results, zoned = apart.results, apart.zoned
    return PlantData(settings, sensor.raw[:0], results, sensor.state.timed, zoned, False, [], found)


def _check_later(data: PlantData, latest: float) -> None:
    """An earlier line may bring a lab result, but no reading."""
    times = data.rows.times[~np.isnan(data.rows.values).all(axis=1)]
    had = f"the sensor has had rows up to {format_time(latest, data.zoned)}"
    if len(times) and times[0] <= latest:
        raise SoftSensorError(
            f"the table starts at {format_time(times[0], data.zoned)}, but {had}; "
            "give `update` only later rows, or use `predict`"
        )
    # Every true row would then count as too old.
    if len(data.rows) and (last := data.rows.times[-1]) > max(latest + _YEAR, time.time() + 86400):
        raise SoftSensorError(f"{format_time(last, data.zoned)} is far in the future, and {had}")


def first_replayed(data: PlantData, start: str | date | int | None, table: Table) -> int:
    """The row at which a backtest of this data starts. Refuses data that cannot be backtested."""
    if not data.timed:
        raise needs_times(table, "which a backtest needs, though `train` does not")
    if data.settings.lab_delay is None and not data.reported:
        raise SoftSensorError(
            "give --lab-delay (in Python, `lab_delay`), such as 2h: how long after sampling the "
            "lab's result is known. It has no default, because zero would flatter the sensor."
        )
    if start is None:
        sampled = sorted({lab.sampled for lab in data.labs if lab.value is not None})
        row = int(data.rows.times.searchsorted(sampled[len(sampled) // 2]))
    elif isinstance(start, int | np.integer):
        row = int(start)
    else:
        own_zone = getattr(table.index, "tz", None) if isinstance(table, pd.DataFrame) else None
        zone = data.settings.timezone or own_zone
        row = int(data.rows.times.searchsorted(parse_time(str(start), zone)))
    if not 0 < row < len(data.rows):
        first, last = (format_time(end, data.zoned) for end in data.rows.times[[0, -1]])
        raise SoftSensorError(
            f"the replay must start after the first row, {first}, and by the last, {last}; "
            "give a --start between them (in Python, `start`)"
        )
    return row


def lines_of(table: Table, data: PlantData) -> pd.Series | None:
    """For each line of a DataFrame, the time of the row that it went into."""
    return pd.Series(data.lines, table.index) if isinstance(table, pd.DataFrame) else None


def as_path(path: object, wanted: str = "a file's path") -> Path:
    if not isinstance(path, str | PathLike):
        raise SoftSensorError(f"give {wanted}, not {type(path).__name__}")
    return Path(path).expanduser()


def needs_times(table: Table, why: str) -> SoftSensorError:
    name = "the table" if isinstance(table, pd.DataFrame) else table
    advice = "Name it with the setting `file.time`, or with --file time=COLUMN"
    return SoftSensorError(f"{name} has no time column, {why}. {advice}.")


def _origin(table: object) -> Origin:
    return table if isinstance(table, pd.DataFrame) else as_path(table, "a DataFrame or a path")


def _lab_origin(labs: Labs, target: str) -> Origin | None:
    if isinstance(labs, pd.Series):
        return labs.to_frame(target)
    return None if labs is None else _origin(labs)


def _shifted(data: PlantData, by: float) -> PlantData:
    """Rows without times are numbered on from the sensor's."""
    labs = [replace(lab, sampled=lab.sampled + by, known=lab.known + by) for lab in data.labs]
    rows, lines = Rows(data.rows.times + by, data.rows.values), np.add(data.lines, by)
    return replace(data, rows=rows, labs=labs, lines=lines)
