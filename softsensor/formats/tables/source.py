"""A file or DataFrame being read: its settings, and what there is to tell the user about it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from softsensor.arrays import Floats
from softsensor.errors import SoftSensorError
from softsensor.formats.tables.settings import SHARED, TableSettings

Origin = Path | pd.DataFrame


@dataclass
class Conventions:
    """How a plant writes its tables. None is not known yet.

    A few rows cannot show these, so they are found in a sensor's first table and then kept.
    """

    dated: bool | None = None  # the rows have times
    zoned: bool | None = None  # those carry a zone, or were given one
    sentinels: tuple[float, ...] = ()  # numbers that stand for a bad reading
    lab_lines: bool | None = None  # lab results stand on lines of their own, which are no rows
    reported_by_day: bool | None = None  # only the day of a lab report is given
    lab_delay: float | None = None  # the usual time from sampling to a report
    labs_apart: bool | None = None  # lab results have a table of their own


@dataclass(frozen=True)
class Earlier:
    """What came before a table that continues others."""

    until: float
    values: Mapping[str, Floats]  # some of each tag's latest


@dataclass
class Source:
    origin: Origin
    file: TableSettings
    wanted: tuple[str, ...]  # the tags that the sensor names
    prefix: str = ""  # where its settings stand under `file`
    conventions: Conventions = field(default_factory=Conventions)
    earlier: Earlier | None = None
    keywords: bool = False  # its settings were given as a function's keywords
    notes: list[str] = field(default_factory=list)

    @property
    def path(self) -> Path:
        """The file, or what to call a DataFrame."""
        if isinstance(self.origin, Path):
            return self.origin
        return Path("the lab table" if self.prefix else "the table")

    def note(self, text: str) -> None:
        if (note := f"{self.path.name}: {text}") not in self.notes:
            self.notes.append(note)

    def advice(self, key: str, value: str) -> str:
        """How to set one of this table's settings."""
        if self.keywords:
            return f"pass {key}={value if value == '[]' else repr(value)}"
        key = key if key in SHARED else self.prefix + key
        if isinstance(self.origin, pd.DataFrame):
            return f"give the sensor the setting `file.{key}` ({value})"
        return f"set `file.{key}` in the configuration, or pass --file {key}={value}"

    def error(self, problem: str, line: int | None = None) -> SoftSensorError:
        place = f", {'line' if isinstance(self.origin, Path) else 'row'} {line}" if line else ""
        return SoftSensorError(f"{self.path}{place}: {problem}")

    def error_with_notes(self, problem: str) -> SoftSensorError:
        """For a problem that may come of how the table was read."""
        return self.error("\n  ".join([problem, *self.notes]))
