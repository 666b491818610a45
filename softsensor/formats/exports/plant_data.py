"""A plant's files, read into a sensor's rows and lab results."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from softsensor.arrays import Floats, Rows
from softsensor.durations import format_duration
from softsensor.errors import SoftSensorError
from softsensor.formats.exports.lab_results import lab_results
from softsensor.formats.exports.series import Export, Series
from softsensor.formats.exports.zones import SET_TIMEZONE
from softsensor.formats.tables.cells import check_size
from softsensor.formats.tables.columns import matching
from softsensor.formats.tables.settings import FileSettings
from softsensor.formats.tables.source import Source
from softsensor.formats.times import format_time
from softsensor.formats.wording import count, some
from softsensor.sensor.alignment.grid import assemble, grid_times
from softsensor.sensor.records import SILENT, LabResult, Readings
from softsensor.sensor.settings import MAX_TAGS, SensorSettings

_DEFAULTS = FileSettings()
_ROUND_PERIODS = np.array(
    [0.01, 0.1, 0.25, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 21600, 86400]
)


@dataclass(frozen=True)
class PlantData:
    settings: SensorSettings  # with the inputs filled in, and the period if one had to be chosen
    rows: Rows
    labs: list[LabResult]
    timed: bool  # otherwise times are row numbers
    zoned: bool  # its times carried a zone, or were given one
    reported: bool  # its lab results say when they were reported
    notes: list[str]  # what was read, and what was left out
    sentinels: tuple[float, ...] = ()  # the numbers that were read as bad


@dataclass(frozen=True)
class LabFile:
    results: list[LabResult]
    zoned: bool
    reported: bool
    notes: list[str]


def read_plant_data(
    path: Path,
    settings: SensorSettings,
    file: FileSettings = _DEFAULTS,
    labs: Path | None = None,
    *,
    need_target: bool = True,
) -> PlantData:
    """An export, and the lab results in it or in `labs`. Without `need_target`, only its rows."""
    source = Source(path, file, (*settings.columns, settings.target))
    target = settings.target if need_target and labs is None else None
    export = Export(source, settings.timezone)
    names = list(settings.columns) if settings.inputs else _candidates(export, settings)
    if not names:
        found = f"has {count(len(export.rows), 'row')} of {settings.target}"
        raise source.error(f"{found}, but no other tag to estimate it from; export them together")
    series = export.read(names + ([target] if target else []), target)
    if not export.timed and settings.period:
        times = export.times * settings.period
        series = {name: replace(tag, times=times) for name, tag in series.items()}
    timed = export.timed or settings.period is not None

    results, reported = list[LabResult](), False
    if target:
        results, reported = lab_results(export, series.pop(target), settings, timed)
    elif need_target and labs:
        results, reported = _read_lab_file(labs, settings, file, source, export)
    series = export.screened(series)
    sampled = np.unique([result.sampled for result in results])
    if not settings.inputs:
        settings = _with_inputs(settings, series, sampled, source)
    series = {name: series[name] for name in settings.columns}
    for name in settings.columns:
        if not np.isfinite(series[name].values).any():
            source.note(f"{name} holds no usable number")

    shared = len({id(tag.times) for tag in series.values()}) == 1 and export.roles.tag is None
    if not shared and settings.period is None:
        settings = settings.model_copy(update={"period": _period(series, source)})
    rows = _assemble(series, settings.period, shared, source)
    if target and shared and timed:
        rows = _without_lab_lines(rows, sampled)
    source.notes.insert(0, _summary(export, rows, settings, timed))
    if need_target:
        results = _in_history(results, rows, labs or path, settings, source)
    return PlantData(
        settings, rows, results, timed, export.zoned, reported, source.notes, export.sentinels
    )


def read_labs(path: Path, settings: SensorSettings, file: FileSettings = _DEFAULTS) -> LabFile:
    """A lab system's file."""
    source = Source(path, file.for_labs, (settings.target,), "labs.")
    export = Export(source, settings.timezone, only_labs=True)
    if not export.timed:
        raise source.error(f"no column holds the sampling times; {source.advice('time', 'COLUMN')}")
    # A file of one unnamed tag can only be the target's.
    unnamed = len(export.names) == 1 and re.fullmatch(r"(?i)column\d|value|result", export.names[0])
    name = export.names[0] if unnamed else settings.target
    tag = export.read([name], name)[name]
    source.note(f"took sampling times from {export.time_name}")
    results, reported = lab_results(export, tag, settings, timed=True)
    return LabFile(results, export.zoned, reported, source.notes)


def _read_lab_file(
    path: Path, settings: SensorSettings, file: FileSettings, source: Source, history: Export
) -> tuple[list[LabResult], bool]:
    labs = read_labs(path, settings, file)
    if not history.timed:
        raise source.error(
            f"has no times to join {path.name} by; {source.advice('time', 'COLUMN')}"
        )
    if labs.zoned != history.zoned:
        local, zoned = (source.path, path) if labs.zoned else (path, source.path)
        raise SoftSensorError(
            f"the times in {local} have no zone, but those in {zoned} do; {SET_TIMEZONE}"
        )
    source.notes += labs.notes
    return labs.results, labs.reported


def _candidates(export: Export, settings: SensorSettings) -> list[str]:
    """The tags that may be inputs."""
    taken = {export.names[i] for name in export.source.wanted for i in matching(name, export.names)}
    seen = Counter(export.names)
    columns = export.columns
    left_out = {
        "an index": [columns.names[column] or "(no name)" for column in export.roles.indexes],
        "the name is used twice": [name for name in seen if name and seen[name] > 1],
        "no name": [
            f"column {column + 1}"
            for column in export.roles.values
            if not columns.names[column]
            and columns.share(column, bool)
            and export.roles.tag is None
        ],
        "a second time": [columns.names[column] for column in export.roles.unused_times],
    }
    _note_left_out(left_out, export.source)
    return [
        *(name for name in seen if name and seen[name] == 1 and name not in taken),
        *settings.columns,
    ]


def _note_left_out(left_out: dict[str, list[str]], source: Source) -> None:
    for reason, names in left_out.items():
        if names:
            source.note(f"left out {some(names, 50)}: {reason}")


def _with_inputs(
    settings: SensorSettings, series: dict[str, Series], sampled: Floats, source: Source
) -> SensorSettings:
    """The settings, with every tag as an input that can be one."""
    # Other lab results show only if there are rows without any.
    fullest = max(series.values(), key=lambda tag: np.count_nonzero(np.isfinite(tag.values)))
    times = fullest.times[np.isfinite(fullest.values)]
    sparse = sampled if len(sampled) < 0.9 * len(times) else sampled[:0]
    halfway = float(np.median(times)) if len(times) else 0.0
    tags: dict[str, list[str]] = defaultdict(list)
    for name, tag in series.items():
        tags[_unfit(tag, sparse, halfway, settings.target)].append(name)
    inputs = tags.pop("", [])
    _note_left_out(tags, source)
    if not inputs:
        raise source.error_with_notes("has no column to use as an input")
    if len(inputs) > MAX_TAGS:
        raise source.error(f"has {len(inputs):,} tags; list at most {MAX_TAGS} as `inputs`")
    if unknown := settings.tags.keys() - inputs:
        raise source.error(f"`tags` names {min(unknown)!r}, which is not among its inputs")
    return settings.model_copy(update={"inputs": tuple(inputs)})


def _unfit(tag: Series, sampled: Floats, halfway: float, target: str) -> str:
    """Why a tag is no input, or nothing."""
    finite = np.isfinite(tag.values)
    values = tag.values if finite.all() else tag.values[finite]
    if not len(values):
        return "no numbers"
    if len(values) <= len(sampled) and np.isin(tag.times[finite], sampled).all():
        return f"filled only when {target} is, so a lab result too"
    if values.min() == values.max():
        return "constant"
    if not (finite & (tag.times >= halfway)).any():
        return "no reading in the later half"
    if np.count_nonzero(np.isinf(tag.values)) > 20 * len(values):
        return "nearly all text or bad readings"
    counts = len(values) > 2 and abs(values[-1] - values[0]) == len(values) - 1
    return (
        "an index" if counts and (np.abs(np.diff(values)) == 1).all() and values[0] % 1 == 0 else ""
    )


def _period(series: dict[str, Series], source: Source) -> float | None:
    """A grid for tags that are stamped one by one. Tags that share their times need none."""
    times = [np.unique(tag.times) for tag in series.values()]
    gaps = np.diff(np.unique(np.concatenate(times)))
    spacings = [float(np.median(np.diff(own))) for own in times if len(own) > 1] or [1.0]
    # Tags that are stored only on change share a grid, though none of them fills it.
    if len(gaps) <= 1.1 * max(map(len, times)) or np.quantile(gaps, 0.1) >= min(spacings) / 5:
        return None
    period = float(_ROUND_PERIODS[np.abs(np.log(_ROUND_PERIODS / np.median(spacings))).argmin()])
    source.note(f"put the readings on a grid of {format_duration(period)}; `period` sets another")
    return period


def _assemble(
    series: dict[str, Series], period: float | None, shared: bool, source: Source
) -> Rows:
    """Rows in order of time. Whole rows keep their times, and single readings get the grid's."""
    tags = list(series.values())
    if not any(len(tag.times) for tag in tags):
        raise source.error("has no readings of the inputs")
    if shared and (np.diff(tags[0].times) > 0).all():
        values = np.empty((len(tags[0].times), len(tags)))
        for start in range(0, len(values), 4096):  # a block at a time stays in the cache
            block = slice(start, start + 4096)
            np.stack([tag.values[block] for tag in tags], axis=1, out=values[block])
        return Rows(tags[0].times, values)
    parts = [(tag.times[~np.isnan(tag.values)], tag.values[~np.isnan(tag.values)]) for tag in tags]
    _account_for_repeats(parts, period, source)
    blank = tags[0].times[: None if shared else 0]  # a row with nothing in it is still a row
    times = np.concatenate([blank, *(times for times, _ in parts)])
    check_size(source, len(np.unique(grid_times(times, period) if period else times)), len(tags))
    readings = Readings(
        times,
        np.repeat([0, *range(len(tags))], [len(blank), *(len(times) for times, _ in parts)]),
        np.concatenate([np.full(len(blank), SILENT), *(values for _, values in parts)]),
    )
    return assemble(readings, len(tags), None if shared else period)


def _account_for_repeats(
    parts: list[tuple[Floats, Floats]], period: float | None, source: Source
) -> None:
    clashes = []
    for times, values in parts:
        order = np.argsort(times, stable=True)
        times, values = times[order], values[order]
        clashes.append(times[1:][(times[1:] == times[:-1]) & (values[1:] != values[:-1])])
    if not len(clashing := np.concatenate(clashes)):
        return
    first = format_time(clashing[0])
    found = f"a time comes again with another value in {count(len(clashing), 'cell')} ({first})"
    if period is None and len(clashing) > max(10, sum(len(times) for times, _ in parts) / 5):
        raise source.error(
            f"{found}; the times may have lost their seconds or their AM and PM, or the file may "
            "hold several units. Export it again, or set `period` to use the last of each"
        )
    source.note(f"{found}; the last counts")


def _without_lab_lines(rows: Rows, sampled: Floats) -> Rows:
    """Drops the lines that hold only a lab result, where that is how the file is written."""
    lines = np.flatnonzero(np.isnan(rows.values[:, 0]))
    lines = lines[np.isnan(rows.values[lines]).all(axis=1) & np.isin(rows.times[lines], sampled)]
    if not len(sampled) / 2 < len(lines) < len(rows):
        return rows
    return Rows(np.delete(rows.times, lines), np.delete(rows.values, lines, axis=0))


def _summary(export: Export, rows: Rows, settings: SensorSettings, timed: bool) -> str:
    inputs = count(len(settings.inputs), "input")
    text = f"{export.source.path.name}: {count(len(rows), 'row')} of {inputs}"
    if not export.timed:
        return f"{text}, with no times" + (", spaced by `period`" if timed else "")
    first, last = (format_time(time) for time in rows.times[[0, -1]])
    span = (
        f"from {first} to {last}" if export.zoned else f"from {first[:-1]} to {last[:-1]} (no zone)"
    )
    period = f", {format_duration(np.median(np.diff(rows.times)))} apart" if len(rows) > 1 else ""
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
