"""Estimates as a CSV file, with the fields of an estimate message."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from softsensor.arrays import Floats
from softsensor.formats.atomic import replacing
from softsensor.sensor.records import Estimates, Quality


def write_estimates(
    path: Path, sensor: str, estimates: Estimates, timed: bool = True, zoned: bool = True
) -> None:
    """One line for each estimate. The numbers of a bad one are left empty.

    Times end in `Z` only if their zone is known. Rows without times are numbered from 1.
    """
    count = len(estimates)
    when = (
        {"time": _iso(estimates.times, zoned), "valid_until": _iso(estimates.valid_until, zoned)}
        if timed
        else {"row": estimates.times.astype(np.int64) + 1}
    )
    table = pa.table(
        {
            "sensor": pa.repeat(_inert(sensor), count),
            "kind": pa.repeat("estimate", count),
            **when,
            "estimate": pa.array(estimates.estimate, from_pandas=True),
            "lower": pa.array(estimates.lower, from_pandas=True),
            "upper": pa.array(estimates.upper, from_pandas=True),
            "quality": pa.array([q.name.lower() for q in Quality]).take(estimates.quality),
            # Each reason starts with a fixed word, so a tag's name cannot start the cell.
            "reasons": pa.array(map("|".join, estimates.reasons), pa.string()),
            "model": pa.array(estimates.model, mask=estimates.model == 0),
        }
    )
    with replacing(path) as file:
        pyarrow.csv.write_csv(table, file, pyarrow.csv.WriteOptions(quoting_header="none"))


def _inert(text: str) -> str:
    """Text that a spreadsheet will not run as a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def _iso(seconds: Floats, zoned: bool) -> pa.Array:
    micros = np.rint(seconds * 1e6).astype(np.int64)
    stamps = pa.array(micros, pa.timestamp("us"))
    if not (micros % 1_000_000).any():
        stamps = stamps.cast(pa.timestamp("s"))
    # Much faster than strftime.
    text = pc.binary_replace_slice(stamps.cast(pa.string()), 10, 11, "T")
    return pc.binary_join_element_wise(text, "Z", "") if zoned else text
