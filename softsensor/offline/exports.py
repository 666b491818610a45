"""A historian's export, read into a DataFrame."""

from functools import partial
from math import inf
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from softsensor.formats.config.validation import from_keywords
from softsensor.formats.exports.assembly import candidates, tabulate
from softsensor.formats.exports.lab_results import (
    Word,
    at_the_sample_point,
    lab_statuses,
    reported_times,
)
from softsensor.formats.exports.series import Export, Series
from softsensor.formats.tables.dates import as_times
from softsensor.formats.tables.numbers import distinct
from softsensor.formats.tables.settings import TableSettings
from softsensor.formats.tables.source import Source
from softsensor.formats.wording import some
from softsensor.offline.tables import as_path
from softsensor.sensor.records import BAD
from softsensor.sensor.settings import SensorSettings
from softsensor.sensor.words import is_number, is_word


def read_export(
    path: str | PathLike[str], *, timezone: Any = None, period: Any = None, **file: Any
) -> pd.DataFrame:
    """Reads a CSV, Excel or Parquet export, wide or long, as the command line does.

    The table has a column of numbers or of text for each tag, on a DatetimeIndex if the file has
    times. A blank cell is NaN. A bad reading is `inf`, since a sensor treats the two differently.
    What was left out, or taken for bad, is listed in the table's `attrs["notes"]`.

    `timezone` is that of times which carry none, and `period` is the grid for tags that are
    stamped one by one. Other keywords are `file` settings, such as `date_order="dmy"`.
    """
    settings = from_keywords(SensorSettings, {"target": "", "timezone": timezone, "period": period})
    source = Source(as_path(path), from_keywords(TableSettings, file), (), keywords=True)
    export = Export(source, settings.timezone)
    series = _usable(export)
    rows, grid, lines = tabulate(export, series, settings.period)
    table = pd.DataFrame(rows.values, columns=list(series))
    for name in (name for name, tag in series.items() if is_word(tag.values).any()):
        table[name] = table[name].map(partial(_as_text, export), "ignore").astype("str")

    def by_row(values: Any, at: Any = slice(None)) -> pd.Series:
        return pd.Series(values).groupby(lines[at]).last().reindex(rows.times).set_axis(table.index)

    # What concerns only lab results is passed on, for a sensor to apply to its own target.
    roles, columns = export.roles, export.columns
    if roles.sampled:
        at, times = export.when(roles.sampled)
        table["sampled"] = as_times(by_row(times, at).to_numpy(), export.zoned)
    elif grid:
        rarest_last = sorted(series.values(), key=lambda tag: -len(tag.rows))
        at, times = map(np.concatenate, zip(*((t.rows, t.times) for t in rarest_last), strict=True))
        table["sampled"] = as_times(by_row(times, at).to_numpy(), export.zoned)
    if roles.reported and export.timed:
        known = reported_times(export, export.rows, settings.timezone)
        # The day's last moment, so that it is not taken for a bare day a second time.
        known = known - 1e-6 * bool(source.conventions.reported_by_day)
        table["reported"] = as_times(by_row(known, export.rows).to_numpy(), export.zoned)
    if roles.status is not None and export.row_status is None:
        table["status"] = by_row(columns.cells[roles.status].to_pylist())
    if export.timed:
        index = as_times(rows.times, export.zoned).rename("timestamp")
        table.index = index.tz_convert(settings.timezone) if settings.timezone else index
    table.attrs["notes"] = source.notes
    return table


def _as_text(export: Export, reading: float) -> str:
    return export.words.get(reading) or f"{reading:.15g}"


def _usable(export: Export) -> dict[str, Series]:
    """Each tag that has readings, with BAD where its status says not to use one."""
    series = export.read(candidates(export))
    labs = _lab_tags(export, series)
    series |= export.screened({name: tag for name, tag in series.items() if name not in labs})
    for tag in map(series.__getitem__, labs):
        tag.values[lab_statuses(export, tag, ~np.isnan(tag.values)) != Word.RESULT] = BAD
    if text := [name for name, tag in series.items() if not np.isfinite(tag.values).any()]:
        export.source.note(f"left out {some(text, 50)}: no numbers")
    series = {name: tag for name, tag in series.items() if name not in text}
    if not any(is_number(tag.values).any() for tag in series.values()):
        raise export.source.error_with_notes("has no column of numbers")
    for tag in series.values() if export.roles.places else ():
        tag.values[~at_the_sample_point(export, tag.rows, ~np.isnan(tag.values))] = np.nan
    return series


def _lab_tags(export: Export, series: dict[str, Series]) -> list[str]:
    """In a long table, the tags whose statuses are a lab's, such as `Approved`.

    They never say `Good`, and they are far rarer than the tags that do.
    """
    if export.roles.tag is None or export.roles.status is None:
        return []
    words, which = distinct(export.columns.cells[export.roles.status])
    good = np.array([export.is_good(word, export.roles.status) for word in words])[which]
    readings = max((len(tag.rows) for tag in series.values() if good[tag.rows].any()), default=inf)
    return [n for n, t in series.items() if not good[t.rows].any() and len(t.rows) <= readings / 2]
