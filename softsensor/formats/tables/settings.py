"""What a user can say about a data file. None of it is needed unless the file is ambiguous."""

from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from softsensor.formats.status_codes import QualityCodes
from softsensor.sensor.settings import Settings

SHARED = {"date_order", "repeated_hour", "missing", "withdrawn", "reported", "sample_point"}


def _listed(value: object) -> object:
    return value if isinstance(value, list | tuple) else [value]


def _known_encoding(name: str) -> str:
    try:
        "".encode(name)
    except LookupError:
        raise ValueError(f"{name!r} is not an encoding; try utf-8, cp1252 or gbk") from None
    return name


ONE_OR_MORE = BeforeValidator(_listed)


class TableSettings(Settings):
    sheet: str | None = None
    """The worksheet to read. Needed when several hold data."""
    encoding: Annotated[str, AfterValidator(_known_encoding)] | None = None
    """A CSV file's character encoding, such as `gbk` or `cp1252`. Detected by default."""
    delimiter: Literal[",", ";", "|", "tab"] | None = None
    """What separates the cells. Detected by default."""
    decimal: Literal["point", "comma"] | None = None
    """The decimal mark. Needed when numbers such as `1,234` could be read either way."""
    header: Annotated[int, Field(ge=0, le=100)] | None = None
    """The line that holds the columns' names, or 0 for none. Detected by default."""
    time: Annotated[tuple[str, ...], ONE_OR_MORE, Field(max_length=2)] | None = None
    """The time column, or a date column and a time column, or `[]` for none."""
    time_unit: Literal["s", "ms", "us", "ns", "excel"] | None = None
    """The unit of times that are written as numbers. `excel` is Excel's day numbers, and the
    others count from 1970. By default, it is told from the size of the numbers."""
    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    """The order of day, month and year in a date. Needed when dates such as `03/04/2026` could be
    read in more than one way."""
    repeated_hour: Literal["first", "second", "drop"] | None = None
    """Which pass of the repeated autumn hour is meant, where the rows' order doesn't show it."""
    missing: Annotated[tuple[float, ...], ONE_OR_MORE] | None = None
    """Numbers that stand for a bad reading, such as -9999. `[]` says that there are none."""
    tag: str | None = None
    """In a long table, the column that names the tag or the analyte."""
    value: str | None = None
    """In a long table, the column that holds the value."""
    quality: str | None = None
    """The column that holds a reading's quality or a lab result's status."""
    quality_codes: QualityCodes | None = None
    """What numeric qualities mean. It is never guessed."""
    good: Annotated[tuple[str, ...], ONE_OR_MORE] = ()
    """Qualities that mark a usable reading, besides `Good`, `OK` and `true`."""
    withdrawn: Annotated[tuple[str, ...], ONE_OR_MORE] = ()
    """Statuses that withdraw a lab result, besides `rejected`, `cancelled`, `void` and the like."""
    reported: str | None = None
    """The column that says when a lab result was reported."""
    sample_point: str | None = None
    """The sample point whose lab results to use. Needed when there are several."""


class FileSettings(TableSettings):
    labs: TableSettings = TableSettings()
    """How to read the lab file, with the same settings as `file`. Unless they are set here,
    `date_order`, `repeated_hour`, `missing`, `withdrawn`, `reported` and `sample_point` are copied
    from `file`. The others are not."""

    @property
    def for_labs(self) -> TableSettings:
        """The settings of a file that holds only lab results."""
        own = self.labs.model_dump(exclude_defaults=True)
        return TableSettings(**self.model_dump(include=SHARED, exclude_defaults=True) | own)
