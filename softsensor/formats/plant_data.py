"""A plant's files, read into a sensor's rows and lab results."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from softsensor.errors import SoftSensorError
from softsensor.formats.file_settings import FileSettings
from softsensor.sensor.records import LabResult, Rows
from softsensor.sensor.settings import SensorSettings

_DEFAULTS = FileSettings()


@dataclass(frozen=True)
class PlantData:
    settings: SensorSettings  # with the inputs filled in
    rows: Rows
    labs: list[LabResult]
    timed: bool  # otherwise times are row numbers
    zoned: bool  # its times carried a zone, or were given one
    reported: bool  # its lab results say when they were reported
    notes: list[str]  # what was read, and what was left out


def read_plant_data(
    path: Path,
    settings: SensorSettings,
    file: FileSettings = _DEFAULTS,
    labs: Path | None = None,
    *,
    need_target: bool = True,
) -> PlantData:
    table = pd.read_csv(path)
    timed = not pd.api.types.is_numeric_dtype(table.iloc[:, 0])
    times, zoned = np.arange(len(table), dtype=float), False
    if timed:
        stamps = pd.DatetimeIndex(pd.to_datetime(table.pop(table.columns[0]), format="ISO8601"))
        times, zoned = stamps.as_unit("us").to_numpy("int64") / 1e6, stamps.tz is not None
    if not settings.inputs:
        inputs = tuple(c for c in table.select_dtypes("number") if c != settings.target)
        settings = settings.model_copy(update={"inputs": inputs})
    for name in settings.columns + (settings.target,) * need_target:
        if name not in table:
            raise SoftSensorError(f"{path} has no column {name!r}")
    values = table[settings.target].to_numpy(float) if need_target else times * np.nan
    results = [
        LabResult(time, time + (settings.lab_delay or 0), value)
        for time, value in zip(times.tolist(), values.tolist(), strict=True)
        if value == value
    ]
    rows = Rows(times, np.ascontiguousarray(table[list(settings.columns)].to_numpy(float)))
    return PlantData(settings, rows, results, timed, zoned, False, [])


def read_labs(
    path: Path, settings: SensorSettings, file: FileSettings = _DEFAULTS
) -> list[LabResult]:
    return read_plant_data(path, settings.model_copy(update={"inputs": ()}), file).labs
