"""Tables of rows that grow at their end, and are thinned with age to bound their memory."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from softsensor.arrays import Bools, Codes, Floats, Ints, Rows
from softsensor.models.dynamic.data import Examples

ROWS_PER_DOUBLING = 512
"""Of age. Twice as many of the latest rows are never merged."""
DETAIL = (64, 32, 16, 12, 8, 6, 4, 3, 2)
"""Rows kept for each doubling of the time before a sample: the most that fit are taken."""


@dataclass(frozen=True)
class CleanedRows:
    """Inputs as used, and what was published. Row i holds over (times[i - 1], times[i]]."""

    times: Floats
    values: NDArray[np.float32]  # (n, inputs), as precise as a historian's
    faults: Codes  # (n, inputs)
    usable: Bools  # the plant was up, with enough of its inputs
    published: Floats  # (n, 5): estimate, lower, upper, and a LabEntry's `scale` and `usual`
    merged: NDArray[np.int32]  # how many rows this one stands for

    @classmethod
    def unscored(cls, times: Floats, values: Floats, faults: Codes, usable: Bools) -> "CleanedRows":
        count, largest = len(times), np.finfo(np.float32).max
        return cls(
            times,
            values.clip(-largest, largest).astype(np.float32),
            faults,
            usable,
            np.full((count, 5), np.nan),
            np.ones(count, np.int32),
        )

    def __len__(self) -> int:
        return len(self.times)

    def __getitem__(self, part: slice | Bools | Ints) -> "CleanedRows":
        return CleanedRows(*(column[part] for column in vars(self).values()))

    def inputs(self, start: float = -np.inf, end: float = np.inf) -> Rows:
        """The cleaned rows that cover a stretch of time."""
        first, last = self.times.searchsorted([start, end], side="right")
        part = slice(max(first - 2, 0), last)
        return Rows(self.times[part], self.values[part].astype(np.float64))


Table = TypeVar("Table", CleanedRows, Rows, Examples)


def join_rows(parts: Sequence[Table]) -> Table:
    columns = zip(*(vars(part).values() for part in parts), strict=True)
    return type(parts[0])(*(np.concatenate(column) for column in columns))


class RowBuffer(Generic[Table]):
    """Rows with room to grow. What `rows` has once given out is not changed by an append."""

    def __init__(self, rows: Table) -> None:
        self.rows: Table = rows
        self._room: Table = rows

    def append(self, new: Table) -> None:
        start, end = len(self.rows), len(self.rows) + len(new)
        if end > len(self._room):
            size = end + max(end // 4, 1024)
            self._room = type(new)(*(_blank(column, size) for column in vars(new).values()))
            self._write(self.rows, 0)
        self._write(new, start)
        self.rows = self._room[:end]

    def _write(self, rows: Table, start: int) -> None:
        for room, column in zip(vars(self._room).values(), vars(rows).values(), strict=True):
            room[start : start + len(column)] = column


def _blank(like: NDArray[Any], size: int) -> Any:
    return np.empty((size, *like.shape[1:]), like.dtype)


def thin(
    history: CleanedRows, samples: Floats, period: float, budget: int, category: Bools
) -> CleanedRows:
    """Merge rows, keeping detail where it is needed: lately, and just before each lab sample.

    A merged row holds the time-weighted mean, so the integral of each input, of which features
    are made, stays exact at every row that is left. A `category` has no mean, and keeps its
    last reading.
    """
    times = history.times
    age = (times[-1] - times) / period
    recent = _marks(age[:-1], age[1:], ROWS_PER_DOUBLING)
    sample = np.append(samples, times[-1])
    sample = sample[np.minimum(samples.searchsorted(times[:-1]), len(samples))]
    ahead, next_ahead = (sample - times[:-1]) / period, (sample - times[1:]) / period
    for detail in DETAIL:
        keep = np.append(recent | _marks(ahead, next_ahead, detail), True)
        keep[0] = True
        if keep.sum() <= budget:
            break
    starts = np.append(0, np.flatnonzero(keep)[:-1] + 1)
    lasts = np.diff(times, prepend=times[0] - period)[:, None]
    means = np.add.reduceat(history.values * lasts, starts) / np.add.reduceat(lasts, starts)
    kept = history[keep]
    kept.values[:] = np.where(category, kept.values, means)
    kept.faults[:] = np.maximum.reduceat(history.faults, starts)
    kept.merged[:] = np.add.reduceat(history.merged, starts)
    return kept


def _marks(distance: Floats, next_distance: Floats, detail: int) -> Bools:
    """Whether a mark lies between each row and the next, on a ladder whose steps widen."""
    step = 2 ** np.floor(np.log2(np.maximum(distance / detail, 1)))
    marks: Bools = (step == 1) | (distance // step > next_distance // step)
    return marks
