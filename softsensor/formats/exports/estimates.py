"""Estimates as a DataFrame and as a CSV file, with the fields of an estimate message."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from softsensor.arrays import Floats
from softsensor.formats.atomic import replacing
from softsensor.formats.tables.dates import as_times
from softsensor.sensor.records import Estimates, Quality


def estimates_frame(sensor: str, estimates: Estimates, timed: bool, zoned: bool) -> pd.DataFrame:
    """One row for each estimate, on its time. Rows without times are numbered from 1."""
    times, until = (as_times(t, zoned) for t in (estimates.times, estimates.valid_until))
    numbers = estimates.times.astype(np.int64) + 1
    qualities = pd.array([quality.name.lower() for quality in Quality], "str")
    columns = {
        "sensor": sensor,
        "kind": "estimate",
        **({"time": times, "valid_until": until} if timed else {"row": numbers}),
        "estimate": estimates.estimate,
        "lower": estimates.lower,
        "upper": estimates.upper,
        "quality": qualities.take(estimates.quality),
        "reasons": pd.array(list(map("|".join, estimates.reasons)), "str"),
        "notes": pd.array(list(map("|".join, estimates.notes)), "str"),
        "model": pd.arrays.IntegerArray(estimates.model, estimates.model == 0),
    }
    return pd.DataFrame(columns, times if timed else numbers - 1)


def on_lines(estimates: pd.DataFrame, times: Floats, lines: pd.Series) -> pd.DataFrame:
    """Estimates at `times`, on the index of `lines`, which holds the time of each line's row."""
    return estimates.set_axis(times).reindex(lines.to_numpy()).set_axis(lines.index)


def write_estimates(path: Path, estimates: pd.DataFrame) -> None:
    """The numbers of a bad estimate are left empty. Times end in `Z` if their zone is known."""
    # Each reason starts with a fixed word, so only the sensor's name could be a formula.
    name = _inert(estimates["sensor"].iloc[0]) if len(estimates) else ""
    table = pa.Table.from_pandas(estimates.assign(sensor=name), preserve_index=False)
    columns = [_iso(c) if pa.types.is_timestamp(c.type) else c for c in table.columns]
    with replacing(path) as file:
        options = pyarrow.csv.WriteOptions(quoting_header="none")
        pyarrow.csv.write_csv(pa.table(columns, table.column_names), file, options)


def _inert(text: str) -> str:
    """Text that a spreadsheet will not run as a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def _iso(times: pa.ChunkedArray) -> pa.ChunkedArray:
    whole = not (times.cast(pa.int64()).to_numpy() % 1_000_000).any()
    plain = times.cast(pa.timestamp("s" if whole else "us"))
    text = pc.binary_replace_slice(plain.cast(pa.string()), 10, 11, "T")  # faster than strftime
    return pc.binary_join_element_wise(text, "Z", "") if times.type.tz else text
