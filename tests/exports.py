"""One small simulated table, and the ways in which plants save it."""

import numpy as np
import pandas as pd

from softsensor.formats.exports.plant_data import read_plant_data
from softsensor.formats.tables.settings import FileSettings
from softsensor.sensor.settings import SensorSettings

TAGS = ["temp", "pressure", "flow"]


def plant(rows=96, start="2026-01-12 08:00", period="30min"):
    """Columns time, the tags and SI, which has a result in every fourth row."""
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "time": pd.date_range(start, periods=rows, freq=period),
            "temp": (1087 + 10 * rng.normal(size=rows)).round(2),
            "pressure": (2 + 3 * rng.normal(size=rows)).round(3),
            "flow": rng.integers(900, 20000, rows).astype(float),
            "SI": np.where(np.arange(rows) % 4 == 0, rng.uniform(0.3, 0.6, rows).round(3), np.nan),
        }
    )


def as_long(table):
    long = table.melt("time", var_name="tag").dropna()
    return long.sort_values("time", kind="stable").reset_index(drop=True)


def seconds(times):
    return pd.DatetimeIndex(times).as_unit("us").to_numpy("int64") / 1e6


def save(folder, content, name="plant.csv"):
    """Writes a table as clean CSV, or text or bytes as they are."""
    if isinstance(content, pd.DataFrame):
        content = content.to_csv(index=False)
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder / name


def read(path, file=None, labs=None, **settings):
    settings = SensorSettings(**{"target": "SI"} | settings)
    return read_plant_data(path, settings, FileSettings(**file or {}), labs)


def assert_reads_as(data, table):
    """That the rows and lab results are exactly those of a table from `plant`."""
    np.testing.assert_array_equal(data.rows.times, seconds(table.iloc[:, 0]))
    np.testing.assert_array_equal(data.rows.values, table[list(data.settings.inputs)])
    assert sorted(data.settings.inputs) == sorted(table.columns[1:-1])
    labs = table[table.iloc[:, -1].notna()]
    expected = list(zip(seconds(labs.iloc[:, 0]), labs.iloc[:, -1], strict=True))
    assert [(lab.sampled, lab.value) for lab in data.labs] == expected


def noted(data, text):
    return any(text in note for note in data.notes)
