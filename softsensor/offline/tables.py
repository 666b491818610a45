"""Users' tables: exports read into DataFrames, and what a `SoftSensor` is given, checked."""

from dataclasses import replace
from datetime import date
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from softsensor.arrays import Rows
from softsensor.errors import SoftSensorError
from softsensor.formats.config.schema import SensorFiles
from softsensor.formats.config.validation import from_keywords
from softsensor.formats.exports.assembly import candidates, tabulate
from softsensor.formats.exports.lab_results import at_the_sample_point, reported_times
from softsensor.formats.exports.plant_data import PlantData, read_labs, read_plant_data
from softsensor.formats.exports.series import Export
from softsensor.formats.tables.dates import as_times
from softsensor.formats.tables.settings import TableSettings
from softsensor.formats.tables.source import Conventions, Origin, Source
from softsensor.formats.times import format_time, parse_time, zone_clash
from softsensor.formats.wording import some
from softsensor.sensor.settings import SensorSettings
from softsensor.sensor.state import Snapshot

Table = pd.DataFrame | str | PathLike[str]
Labs = Table | pd.Series | None
_EARLIER = 500  # rows and lab results, beside which a sentinel in a short table stands out


def read_export(
    path: str | PathLike[str], *, timezone: Any = None, period: Any = None, **file: Any
) -> pd.DataFrame:
    """Reads a CSV, Excel or Parquet export, wide or long, as the command line does.

    The table has a column of numbers for each tag, on a DatetimeIndex if the file has times. A
    blank cell is NaN. A bad reading is `inf`, since a sensor treats the two differently. What was
    left out, or taken for bad, is listed in the table's `attrs["notes"]`.

    `timezone` is that of times which carry none, and `period` is the grid for tags that are
    stamped one by one. Other keywords are `file` settings, such as `date_order="dmy"`.
    """
    settings = from_keywords(SensorSettings, {"target": "", "timezone": timezone, "period": period})
    source = Source(Path(path).expanduser(), from_keywords(TableSettings, file), (), keywords=True)
    export = Export(source, settings.timezone)
    series = export.screened(export.read(candidates(export)))
    if text := [name for name, tag in series.items() if not np.isfinite(tag.values).any()]:
        source.note(f"left out {some(text, 50)}: no numbers")
    series = {name: tag for name, tag in series.items() if name not in text}
    if not series:
        raise source.error_with_notes("has no column of numbers")
    for tag in series.values() if export.roles.places else ():
        tag.values[~at_the_sample_point(export, tag.rows, ~np.isnan(tag.values))] = np.nan
    rows, _, lines = tabulate(export, series, settings.period)
    table = pd.DataFrame(rows.values, columns=list(series))
    if export.timed:
        lab_times = {"sampled": export.when(export.roles.sampled)} if export.roles.sampled else {}
        if export.roles.reported:
            known = reported_times(export, export.rows, settings.timezone)
            # The day's last moment, so that it is not taken for a bare day a second time.
            last_moment = 1e-6 * bool(source.conventions.reported_by_day)
            lab_times["reported"] = export.rows, known - last_moment
        for name, (at, times) in lab_times.items():
            latest = pd.Series(times).groupby(lines[at]).max().reindex(rows.times)
            table[name] = as_times(latest.to_numpy(), export.zoned)
        index = as_times(rows.times, export.zoned).rename("timestamp")
        table.index = index.tz_convert(settings.timezone) if settings.timezone else index
    table.attrs["notes"] = source.notes
    return table


def read_first(table: Table, files: SensorFiles, labs: Labs, need_target: bool = True) -> PlantData:
    """A table that stands on its own."""
    origin, apart = _origin(table), _lab_origin(labs, files.target)
    # A configuration's lab file goes with its own history, not with any other export.
    if apart is None and isinstance(origin, Path) and origin.resolve() == _real(files.history):
        apart = files.labs
    return read_plant_data(origin, files.settings, files.file, apart, need_target=need_target)


def read_later(
    table: Table, files: SensorFiles, labs: Labs, sensor: Snapshot, conventions: Conventions
) -> PlantData:
    """A table that continues what a sensor has seen. It may be empty, to bring only `labs`."""
    origin, apart, settings = _origin(table), _lab_origin(labs, files.target), sensor.state.settings
    if isinstance(apart, pd.DataFrame) and apart.empty:
        origin = origin if isinstance(origin, Path) else origin.assign(**{files.target: np.nan})
        apart = None
    if isinstance(origin, pd.DataFrame) and not len(origin):
        results, zoned = [], bool(conventions.zoned)
        if apart is not None:
            found = read_labs(apart, settings, files.file, replace(conventions))
            results = found.results
            if clash := zone_clash("the sensor's history", zoned, found.path, found.zoned):
                raise SoftSensorError(clash)
        rows, timed = sensor.raw[:0], sensor.state.timed
        return PlantData(settings, rows, results, timed, zoned, False, [], conventions, rows.times)

    earlier = dict(zip(settings.columns, sensor.raw.values[-_EARLIER:].T, strict=True))
    earlier[files.target] = np.array([entry.value for entry in sensor.labs[-_EARLIER:]], float)
    data = read_plant_data(
        origin, settings, files.file, apart, conventions=conventions, earlier=earlier
    )
    if not len(sensor.rows):
        return data
    latest = float(sensor.rows.times[-1])
    if conventions.dated != data.conventions.dated:
        has, had = ("no times", "times") if conventions.dated else ("times", "none")
        raise SoftSensorError(f"the table has {has}, but the sensor's history had {had}")
    if not conventions.dated:
        return _shifted(data, latest + (settings.period or 1.0))
    if clash := zone_clash(
        "the sensor's history", bool(conventions.zoned), "the table", data.zoned
    ):
        raise SoftSensorError(clash)
    if len(data.rows) and data.rows.times[0] <= latest:
        first, last = (format_time(time, data.zoned) for time in (data.rows.times[0], latest))
        raise SoftSensorError(
            f"the table starts at {first}, but the sensor has had rows up to {last}; "
            "give `update` only later rows, or use `predict`"
        )
    return data


def first_replayed(data: PlantData, start: str | date | None, table: Table) -> int:
    """The row at which a backtest of this data starts. Refuses data that cannot be backtested."""
    if not data.timed:
        raise SoftSensorError(
            "the table has no time column, which a backtest needs. Name it with the setting "
            "`file.time` or with --file time=COLUMN, or use `train`."
        )
    if data.settings.lab_delay is None and not data.reported:
        raise SoftSensorError(
            "give --lab-delay (in Python, `lab_delay`), such as 2h: how long after sampling the "
            "lab's result is known. It has no default, because zero would flatter the sensor."
        )
    if start is None:
        sampled = sorted({lab.sampled for lab in data.labs if lab.value is not None})
        time = sampled[len(sampled) // 2]
    else:
        own_zone = getattr(table.index, "tz", None) if isinstance(table, pd.DataFrame) else None
        time = parse_time(str(start), data.settings.timezone or own_zone)
    if not 0 < (row := int(data.rows.times.searchsorted(time))) < len(data.rows):
        first, last = (format_time(time, data.zoned) for time in data.rows.times[[0, -1]])
        raise SoftSensorError(
            f"the replay must start after the first row, {first}, and by the last, {last}; "
            "give a --start between them"
        )
    return row


def lines_of(table: Table, data: PlantData) -> pd.Series | None:
    """For each line of a DataFrame, the time of the row that it went into."""
    return pd.Series(data.lines, table.index) if isinstance(table, pd.DataFrame) else None


def _origin(table: object) -> Origin:
    if isinstance(table, str | PathLike):
        return Path(table).expanduser()
    if not isinstance(table, pd.DataFrame):
        raise SoftSensorError(f"give a DataFrame or an export's path, not {type(table).__name__}")
    return table


def _lab_origin(labs: Labs, target: str) -> Origin | None:
    if isinstance(labs, pd.Series):
        return labs.to_frame(target)
    return None if labs is None else _origin(labs)


def _real(path: Path | None) -> Path | None:
    return path.resolve() if path else None


def _shifted(data: PlantData, by: float) -> PlantData:
    """Rows without times are numbered on from the sensor's."""
    labs = [replace(lab, sampled=lab.sampled + by, known=lab.known + by) for lab in data.labs]
    rows, lines = Rows(data.rows.times + by, data.rows.values), np.add(data.lines, by)
    return replace(data, rows=rows, labs=labs, lines=lines)
