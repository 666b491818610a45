"""A historian's export, read into a DataFrame."""

from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from softsensor.formats.config.validation import from_keywords
from softsensor.formats.exports.assembly import candidates, tabulate
from softsensor.formats.exports.lab_results import at_the_sample_point, reported_times
from softsensor.formats.exports.series import Export
from softsensor.formats.tables.dates import as_times
from softsensor.formats.tables.settings import TableSettings
from softsensor.formats.tables.source import Source
from softsensor.formats.wording import some
from softsensor.sensor.settings import SensorSettings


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
