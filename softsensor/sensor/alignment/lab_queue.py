"""Lab results that have been read, and wait for the readings to reach them."""

from collections.abc import Sequence
from math import inf, isnan, nan

import numpy as np

from softsensor.arrays import Bools, Floats
from softsensor.sensor.records import LabResult

_SAMPLED, _KNOWN, _VALUE, _CENSORED, _STAMP = range(5)
_LIMITS = ((False, ""), (True, ""), (True, "<"), (True, ">"))  # by their code in the table


class LabQueue:
    """A result that does not say when it was reported has `known=inf` until it is placed."""

    def __init__(self, table: Floats | None = None) -> None:
        self.table = np.empty((0, 5)) if table is None else table  # never changed in place

    def __len__(self) -> int:
        return len(self.table)

    def add(self, labs: Sequence[tuple[LabResult, float]]) -> None:
        """Results, each with its Kafka timestamp."""
        lines = [
            (lab.sampled, lab.known, nan if lab.value is None else lab.value, limit, stamp)
            for lab, stamp in labs
            for limit in [_LIMITS.index((lab.censored, lab.side))]
        ]
        self.table = np.concatenate([self.table, np.reshape(lines, (-1, 5))])

    def place(self, times: Floats, stamps: Floats) -> None:
        """A result is known from the first of these readings that reached Kafka after it.

        Timestamps count milliseconds, and a tie could hide a look ahead, so the result waits.
        Where a reading's timestamp is simply its own time, a tie is real, and it does not.
        """
        stamps = stamps + 5e-4 * (np.abs(stamps - times) < 1e-3)
        passed = (self.table[:, _KNOWN] == inf) & (self.table[:, _STAMP] < stamps.max())
        if passed.any():
            order = np.argsort(times, kind="stable")
            latest = np.maximum.accumulate(stamps[order])
            self._know(
                passed, times[order][latest.searchsorted(self.table[passed, _STAMP], "right")]
            )

    def place_at(self, time: float, since: float, until: float) -> None:
        """Results that reached Kafka between two moments are known from `time`."""
        stamps = self.table[:, _STAMP]
        passed = (self.table[:, _KNOWN] == inf) & (since < stamps) & (stamps < until)
        if passed.any():
            self._know(passed, time)

    def _know(self, which: Bools, times: Floats | float) -> None:
        self.table = self.table.copy()
        self.table[which, _KNOWN] = times

    def take(self, time: float) -> list[LabResult]:
        """The results known by a time. A later word on a sample is never undone by an earlier."""
        table = self.table
        due = table[:, _KNOWN] <= time
        if not due.any():
            return []
        related = np.flatnonzero(np.isin(table[:, _SAMPLED], table[due, _SAMPLED]))
        labs, replaced = [], dict[float, float]()
        for at in related[np.argsort(table[related, _STAMP], kind="stable")][::-1]:
            sampled, known, value, censored, _ = table[at].tolist()
            known = max(known, sampled)
            if sampled in replaced and known >= replaced[sampled]:
                due[at] = True
            elif due[at]:
                replaced[sampled] = known
                limit = _LIMITS[int(censored)]
                labs.append(LabResult(sampled, known, None if isnan(value) else value, *limit))
        self.table = table[~due]
        return labs[::-1]
