"""A plant's tables, read into a sensor's rows and lab results."""

import re
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd

from softsensor.arrays import Floats, Rows, typical_gap
from softsensor.durations import format_duration
from softsensor.errors import SoftSensorError
from softsensor.formats.exports.assembly import candidates, tabulate, with_inputs
from softsensor.formats.exports.lab_results import lab_results
from softsensor.formats.exports.series import Export
from softsensor.formats.tables.columns import matching
from softsensor.formats.tables.readers import INDEX
from softsensor.formats.tables.settings import SHARED, FileSettings, TableSettings
from softsensor.formats.tables.source import Conventions, Earlier, Origin, Source
from softsensor.formats.times import format_time, zone_clash
from softsensor.formats.wording import count
from softsensor.sensor.records import LabResult
from softsensor.sensor.settings import SensorSettings

_DEFAULTS = FileSettings()


@dataclass(frozen=True)
class PlantData:
    settings: SensorSettings  # with the inputs filled in, and the period if one had to be chosen
    rows: Rows
    labs: list[LabResult]
    timed: bool  # otherwise times are row numbers
    zoned: bool  # its times carried a zone, or were given one
    reported: bool  # its lab results say when they were reported
    notes: list[str]  # what was read, and what was left out
    conventions: Conventions = field(default_factory=Conventions)
    lines: Floats = field(default_factory=lambda: np.empty(0))  # each one's row, by time; or NaN
    words: dict[float, str] = field(default_factory=dict)  # the text of each code in its rows


@dataclass(frozen=True)
class LabFile:
    results: list[LabResult]
    zoned: bool
    reported: bool
    notes: list[str]
    path: Path


def read_plant_data(
    origin: Origin,
    settings: SensorSettings,
    file: FileSettings = _DEFAULTS,
    labs: Origin | None = None,
    *,
    need_target: bool = True,
    conventions: Conventions | None = None,
    earlier: Earlier | None = None,
) -> PlantData:
    """An export, and the lab results in it or in `labs`. Without `need_target`, only its rows.

    A table that continues others comes with their `conventions`, and with what came `earlier`.
    It may then be short, and need hold no lab result.
    """
    wanted, first = (*settings.columns, settings.target), conventions is None
    found = replace(conventions or Conventions())
    source = Source(origin, _settings_for(origin, file), wanted, "", found, earlier)
    export = Export(source, settings.timezone)
    found.labs_apart = labs is not None if first else found.labs_apart
    elsewhere = labs is not None and found.labs_apart
    in_table = need_target and not elsewhere and (first or matching(settings.target, export.names))
    target = settings.target if in_table else None
    names = [*([] if settings.inputs else candidates(export)), *settings.columns]
    if not names:
        size = f"has {count(len(export.rows), 'row')} of {settings.target}"
        raise source.error(f"{size}, but no other tag to estimate it from; export them together")
    coded = [tag for tag, own in settings.tags.items() if own.kind]
    series = export.read(names + ([target] if target else []), target, coded)
    if not export.timed and settings.period:
        times = export.times * settings.period
        series = {name: replace(tag, times=times) for name, tag in series.items()}
    timed = export.timed or settings.period is not None

    results, reported, lab_path = list[LabResult](), False, source.path
    if target:
        results, reported = lab_results(export, series.pop(target), settings, timed)
    if need_target and labs is not None and not (isinstance(labs, pd.DataFrame) and labs.empty):
        apart = read_labs(labs, settings, file, found)
        _check_joinable(export, apart)
        results, reported, lab_path = results + apart.results, apart.reported, apart.path
        source.notes += apart.notes
        if elsewhere and matching(settings.target, export.names):
            source.note(
                f"left out its own {settings.target}, since the lab results are given apart"
            )
    series = export.screened(series)
    sampled = np.unique([result.sampled for result in results])
    if not settings.inputs:
        settings = with_inputs(settings, series, sampled, source)
    series = {name: series[name] for name in settings.columns}
    for name in settings.columns:
        if first and not np.isfinite(series[name].values).any():
            source.note(f"{name} holds no usable number")

    rows, grid, lines = tabulate(export, series, settings.period)
    settings = settings.model_copy(update={"period": grid}) if grid else settings
    if target and timed and export.roles.tag is None and not grid:
        rows = _without_lab_lines(rows, sampled, found)
    if first:
        source.notes.insert(0, _summary(export, rows, settings, timed))
        results = _in_history(results, rows, lab_path, settings, source) if need_target else []
    found.dated, found.zoned, found.sentinels = export.timed, export.zoned, export.sentinels
    return PlantData(
        settings,
        rows,
        results,
        timed,
        export.zoned,
        reported,
        source.notes,
        found,
        lines,
        export.words,
    )


def read_labs(
    origin: Origin,
    settings: SensorSettings,
    file: FileSettings = _DEFAULTS,
    conventions: Conventions | None = None,
) -> LabFile:
    """A table that holds only lab results."""
    own = _settings_for(origin, file, labs=True)
    source = Source(origin, own, (settings.target,), "labs.", conventions or Conventions())
    export = Export(source, settings.timezone, only_labs=True)
    if not export.timed:
        raise source.error(f"no column holds the sampling times; {source.advice('time', 'COLUMN')}")
    # A file of one unnamed tag can only be the target's.
    unnamed = len(export.names) == 1 and re.fullmatch(r"(?i)column\d|value|result", export.names[0])
    name = export.names[0] if unnamed else settings.target
    tag = export.read([name], name)[name]
    source.note(f"took sampling times from {export.time_name}")
    results, reported = lab_results(export, tag, settings, timed=True)
    return LabFile(results, export.zoned, reported, source.notes, source.path)


def _settings_for(origin: Origin, file: FileSettings, labs: bool = False) -> TableSettings:
    own = file.for_labs if labs else file
    if isinstance(origin, Path):
        return own
    # What concerns a file's layout was used up when the DataFrame was read from it.
    kept = own.model_dump(include=SHARED, exclude_defaults=True)
    if isinstance(origin.index, pd.DatetimeIndex):
        kept["time"] = ("sampled" if labs and "sampled" in origin.columns else INDEX,)
    elif own.time is not None and set(own.time) <= set(origin.columns):
        kept["time"] = own.time
    return TableSettings(**kept)


def _check_joinable(history: Export, labs: LabFile) -> None:
    source = history.source
    if not history.timed:
        advice = source.advice("time", "COLUMN")
        raise source.error(f"has no times to join {labs.path.name} by; {advice}")
    if clash := zone_clash(source.path, history.zoned, labs.path, labs.zoned):
        raise SoftSensorError(clash)


def _without_lab_lines(rows: Rows, sampled: Floats, conventions: Conventions) -> Rows:
    """Drops the lines that hold only a lab result, where that is how the table is written."""
    lines = np.flatnonzero(np.isnan(rows.values[:, 0]))
    lines = lines[np.isnan(rows.values[lines]).all(axis=1) & np.isin(rows.times[lines], sampled)]
    if conventions.lab_lines is None:
        conventions.lab_lines = len(sampled) / 2 < len(lines) < len(rows)
    if not conventions.lab_lines:
        return rows
    return Rows(np.delete(rows.times, lines), np.delete(rows.values, lines, axis=0))


def _summary(export: Export, rows: Rows, settings: SensorSettings, timed: bool) -> str:
    inputs = count(len(settings.inputs), "input")
    text = f"{export.source.path.name}: {count(len(rows), 'row')} of {inputs}"
    if not export.timed:
        return f"{text}, with no times" + (", spaced by `period`" if timed else "")
    first, last = (format_time(time, export.zoned) for time in rows.times[[0, -1]])
    span = f"from {first} to {last}{'' if export.zoned else ' (no zone)'}"
    period = f", {format_duration(gap)} apart" if (gap := typical_gap(rows.times)) else ""
    return f"{text}, {span}{period}, timed by {export.time_name}"


def _in_history(
    results: list[LabResult], rows: Rows, path: Path, settings: SensorSettings, source: Source
) -> list[LabResult]:
    """The results, less withdrawals of what was never reported."""
    given = {result.sampled for result in results if result.value is not None}
    if not given:
        raise SoftSensorError(f"{path}: {settings.target!r} holds no lab results; check its cells")
    first, last = min(given), max(given)
    if last < rows.times[0] or first > rows.times[-1]:
        raise SoftSensorError(
            f"{path}: its lab results, from {format_time(first)} to {format_time(last)}, lie "
            f"outside the readings ({source.notes[0]}); export both for the same time"
        )
    source.notes.insert(1, f"{path.name}: {count(len(given), 'lab result')} for {settings.target}")
    return [result for result in results if result.sampled in given]
