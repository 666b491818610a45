"""Public plant records, and the lab results that a sensor is given of each."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from softsensor.arrays import Rows
from softsensor.durations import parse_duration
from softsensor.models.dynamic.data import count_seen
from softsensor.offline.baselines import Samples
from softsensor.sensor.settings import SensorSettings
from softsensor.sensor.words import word_code


@dataclass(frozen=True)
class Case:
    file: str
    target: str
    history: int  # rows learned from before the replay
    every: int  # the sensor is given the target in one row of this many
    delay: str
    period: str | None = None  # for a file without times
    unused: str = "^$"  # matches columns that are no process inputs
    length: int | None = None


CASES = {
    "debutanizer, analyser": Case("debutanizer.csv", "y", 1000, 1, "48min", "6min"),
    "debutanizer, lab": Case("debutanizer.csv", "y", 1000, 5, "48min", "6min"),
    "sulfur unit, H2S": Case("sru.csv", "H2S", 4000, 5, "30min", "1min", "SO2"),
    "sulfur unit, SO2": Case("sru.csv", "SO2", 4000, 5, "30min", "1min", "H2S"),
    "furnace, silicon": Case("blast_furnace.csv", "SI", 2000, 1, "1h", unused="former_SI"),
    "turbine, NOx": Case("gas_turbine.csv", "NOX", 7411, 7, "4h", "1h", "year|CO", 15_039),
    "air, CO": Case("air_quality.csv", "CO(GT)", 2000, 7, "24h", unused=r"\(GT\)"),
    "gasoline, olefins": Case("gasoline.csv", "olefins", 3000, 1, "4h", unused="^(RVP|FBP)$"),
    "gasoline, RVP": Case("gasoline.csv", "RVP", 1730, 1, "4h", unused="^(olefins|FBP)$"),
    "S Zorb, octane": Case("szorb.csv", "product_RON", 150, 1, "24h", unused="product_sulfur"),
    "oil well, rate": Case("volve.csv", "BORE_OIL_VOL", 900, 10, "24h"),
    "cement, strength": Case("cement.csv", "strength", 1300, 1, "28d"),
    "polymer, melt flow": Case("polymer.csv", "MFR_checked", 1000, 6, "4h", unused="^MFR$"),
    "pipeline, ethane": Case("sibur.csv", "B_C2H6", 2400, 16, "8h", None, "^B_.?C", 4700),
    "gold, recovery": Case("gold.csv", "recovery", 500, 6, "6h"),
}


class Record:
    """A case's rows and lab results."""

    def __init__(self, case: Case, folder: Path) -> None:
        table = pd.read_csv(folder / case.file, nrows=case.length)
        if case.period:
            times = 1_577_836_800 + parse_duration(case.period) * np.arange(len(table))
        else:
            stamps = pd.to_datetime(table.pop("timestamp"))
            times = (stamps - pd.Timestamp(0)).dt.total_seconds().to_numpy()
        self.truth = table.pop(case.target).to_numpy()
        table = table.drop(columns=table.filter(regex=case.unused).columns)
        self.settings = SensorSettings(target=case.target, inputs=tuple(table.columns))
        coded = table.map(lambda cell: word_code(cell) if isinstance(cell, str) else cell)
        self.rows = Rows(times, coded.to_numpy(float))
        switches = pd.get_dummies(table, dtype=float).ffill().bfill().fillna(0)
        self.held = Rows(times, switches.to_numpy(float))  # for a model with no sensor around it
        self.period, self.start = float(np.median(np.diff(times))), times[case.history]
        self.delay = parse_duration(case.delay)
        self.measured = np.isfinite(self.truth) & (table.notna().mean(axis=1).to_numpy() >= 0.5)
        self.given = np.isfinite(self.truth) & (np.arange(len(table)) % case.every == 0)

    @cached_property
    def samples(self) -> Samples:
        """The lab results that have inputs."""
        sampled, values = (a[self.given & self.measured] for a in (self.rows.times, self.truth))
        return Samples(sampled, count_seen(sampled, sampled + self.delay), values)

    @property
    def known_at_start(self) -> int:
        return int(np.sum(self.samples.sampled + self.delay <= self.start))
