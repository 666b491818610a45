"""Single readings, as a decoder finds them in messages, and the rows that they make up."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from softsensor.arrays import Bools, Floats, Ints, Rows
from softsensor.sensor.records import LATE, SILENT

_TIME, _COLUMN, _VALUE, _STAMP, _OFFSET, _ZONED = range(6)


@dataclass(slots=True)
class Readings:
    """Readings in the order they came. They are never changed in place.

    All fields share one array, since taking some readings out of a batch is then one operation,
    and a scorer does that for every sensor and every batch.
    """

    table: Floats = field(default_factory=lambda: np.empty((0, 6)))

    @classmethod
    def of(
        cls,
        times: Floats,
        columns: Ints,
        values: Floats,
        stamps: Floats,
        offsets: Floats | Ints,
        zoned: Bools | Floats,
    ) -> "Readings":
        return cls(np.stack([times, columns, values, stamps, offsets, zoned], axis=1))

    @classmethod
    def in_rows(cls, rows: Rows) -> "Readings":
        """The readings that made up some rows. Nothing is known of their messages."""
        row, column = np.nonzero(rows.values > LATE)
        zero = np.zeros(len(row))
        return cls.of(rows.times[row], column, rows.values[row, column], zero, zero, zero + 1)

    @classmethod
    def join(cls, parts: Iterable["Readings"]) -> "Readings":
        tables = [part.table for part in parts]
        return cls(np.concatenate(tables)) if tables else cls()

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, part: slice | Bools | Ints) -> "Readings":
        return Readings(self.table[part])

    @property
    def times(self) -> Floats:
        return self.table[:, _TIME]

    @property
    def columns(self) -> Ints:
        """Each one's tag, as a position in the list of tags that was asked for."""
        return self.table[:, _COLUMN].astype(np.int64)

    @property
    def values(self) -> Floats:
        """Finite or BAD, and once they wait for a row, also LATE."""
        return self.table[:, _VALUE]

    @property
    def stamps(self) -> Floats:
        """When each one's message reached Kafka."""
        return self.table[:, _STAMP]

    @property
    def offsets(self) -> Ints:
        """Of each one's message, in its partition."""
        return self.table[:, _OFFSET].astype(np.int64)

    @property
    def zoned(self) -> Bools:
        """Whether each time is truly UTC. One without a zone is only read as if it were."""
        return self.table[:, _ZONED] > 0

    @property
    def repeats(self) -> Floats:
        """Above 1, the time is in autumn's repeated hour, and may mean so many seconds later."""
        return self.table[:, _ZONED]

    def at_times(self, times: Floats, values: Floats | float | None = None) -> "Readings":
        """The readings at other times, and perhaps with other values."""
        table = self.table.copy()
        table[:, _TIME], table[:, _VALUE] = times, self.values if values is None else values
        return Readings(table)

    def in_columns(self, columns: NDArray[np.integer]) -> "Readings":
        """The readings, each in its new column. Those with a negative one are left out."""
        kept = columns >= 0
        table = self.table[kept]
        table[:, _COLUMN] = columns[kept]
        return Readings(table)


def grid_times(times: Floats, period: float) -> Floats:
    """The time of the row that each reading belongs to: the first grid point at or after it."""
    step = max(round(period * 1e6), 1)
    points: Floats = -(-np.rint(times * 1e6).astype(np.int64) // step) * step / 1e6
    return points


def assemble(
    stamps: Floats, columns: Ints, values: Floats, width: int, period: float | None
) -> Rows:
    """A row for each grid point that has readings, or for each distinct time without a period.

    A tag's latest reading in a row counts, and of two at one time, the one that came last.
    """
    order = np.argsort(stamps, kind="stable")
    stamps = stamps[order]
    times, row = np.unique(grid_times(stamps, period) if period else stamps, return_inverse=True)
    latest = np.full(len(times) * width, -1)
    np.maximum.at(latest, row * width + columns[order], np.arange(len(order)))
    values = np.append(values[order], SILENT)[latest]
    return Rows(times, values.reshape(len(times), width))
