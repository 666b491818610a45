"""The row history: the latest rows as they came, and a long record of them as they were used."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import inf, nextafter
from typing import cast

import numpy as np

from softsensor.arrays import Bools, Floats, Rows, typical_gap
from softsensor.sensor.history.buffer import CleanedRows, RowBuffer, join_rows, thin
from softsensor.sensor.inputs.downtime import excluded
from softsensor.sensor.inputs.faults import carry
from softsensor.sensor.inputs.validation import Screened
from softsensor.sensor.settings import SensorSettings
from softsensor.sensor.words import is_word

BLOCK = 4096
"""The history is tidied after each so many rows, wherever the batches happen to end."""
GAP = 10
"""A sample taken over this many row spacings after the last row has no inputs to go with it."""


@dataclass
class HistoryState:
    period: float | None = None  # the usual spacing of rows, once it is set or measured
    rows_seen: int = 0  # scored, over the sensor's life
    thinned_to: int = 0  # how many rows the last thinning left


def cleaned_rows(times: Floats, screened: Screened) -> CleanedRows:
    usable = ~(screened.down | screened.lost)
    return CleanedRows.unscored(times, screened.values, screened.faults, usable)


class RowHistory:
    """Owns the rows, and with them the sensor's clock and its period."""

    def __init__(
        self, settings: SensorSettings, state: HistoryState, raw: Rows, cleaned: CleanedRows
    ) -> None:
        self._settings, self.state = settings, state
        self._raw, self._cleaned = RowBuffer(raw), RowBuffer(cleaned)

    @property
    def tags(self) -> tuple[str, ...]:
        return self._settings.inputs

    @property
    def raw(self) -> Rows:
        return self._raw.rows

    @property
    def cleaned(self) -> CleanedRows:
        return self._cleaned.rows

    @property
    def time(self) -> float | None:
        """Of the latest row."""
        times = self._cleaned.rows.times
        return float(times[-1]) if len(times) else None

    @property
    def now(self) -> float:
        """Just after the latest row."""
        return -inf if (time := self.time) is None else nextafter(time, inf)

    @property
    def period(self) -> float:
        return self.state.period or self.present_period()

    @property
    def room(self) -> int:
        """How many more rows the present block takes."""
        return BLOCK - self.state.rows_seen % BLOCK

    def present_period(self) -> float:
        """The period that is set, or else that of the latest rows."""
        return self._settings.period or typical_gap(self.raw.times) or 1.0

    def row_at(self, time: float) -> int | None:
        """The row that stood at a time, or None if that falls in a gap."""
        times, merged = self.cleaned.times, self.cleaned.merged
        row = int(times.searchsorted(time, side="right")) - 1
        if row < 0:
            return None
        age, spanned = time - times[row], merged[row + 1] if row + 1 < len(times) else 1
        if age == 0 or age <= GAP * self.period * spanned:
            return row
        # A history may be much coarser than the live rows, or the other way round.
        nearby = typical_gap(times[max(row - 9, 0) : row + 1])
        return row if nearby and age <= GAP * nearby else None

    def is_usable(self, sampled: float) -> bool:
        """Whether a sample taken at this time can be learned from."""
        row = self.row_at(sampled)
        if row is None or excluded(np.array([sampled]), self._settings)[0]:
            return False
        return bool(self.cleaned.usable[row])

    def load(self, raw: Rows) -> None:
        """Take a plant's past. `replace_latest` must follow, with those rows cleaned."""
        self._raw = RowBuffer(raw)

    def append(self, raw: Rows, screened: Screened) -> None:
        """Take the next rows. `record` must follow, with what was published for them."""
        self._raw.append(raw)
        self._cleaned.append(cleaned_rows(raw.times, screened))

    def record(self, published: Floats) -> bool:
        """Note the latest rows' estimates and intervals. Returns whether they end a block."""
        self.cleaned.published[-len(published) :] = published
        self.state.rows_seen += len(published)
        return self.room == BLOCK

    def measure_period(self) -> None:
        self.state.period = self.present_period()

    def replace_latest(self, parts: Sequence[CleanedRows], typical: Floats) -> None:
        """Put rows that were cleaned again in the place of those with the same times."""
        old = self.cleaned
        new = join_rows([old[: old.times.searchsorted(parts[0].times[0])], *parts])
        # An input that was added to the configuration has no past. One filled in from the other
        # inputs would seem to act on the target as they do.
        for tag in np.flatnonzero(np.isnan(old.values[:1]).any(axis=0)):
            added = old.times[np.isnan(old.values[:, tag])][-1]
            new.values[new.times <= added, tag] = typical[tag]
        self._cleaned = RowBuffer(new)

    def trim_raw(self, timed: bool) -> None:
        """Keep the latest block. Its first row gets the last word of each tag that is silent."""
        if len(self.raw) > BLOCK:
            kept = join_rows([self.raw[-BLOCK:]])
            silent = np.isnan(kept.values[0]) & timed
            earlier = self.raw.values[:-BLOCK, silent]
            kept.values[0, silent] = carry(earlier, ~np.isnan(earlier), kept.values[0, silent])[-1]
            self._raw = RowBuffer(kept)

    def is_over(self, budget: int) -> bool:
        """Whether there are enough rows beyond a budget for thinning to be worth its while."""
        return len(self.cleaned) > max(budget, 1.25 * self.state.thinned_to)

    def thin(self, since: float, sampled: Floats, budget: int, category: Bools) -> None:
        """Forget the rows from well before `since`, and merge the rest, least near the samples."""
        start = self.cleaned.times.searchsorted(since - BLOCK * self.period)
        kept = self.cleaned[max(start - 1, 0) :]
        category = category | is_word(cast(Floats, kept.values)).any(axis=0)
        self._cleaned = RowBuffer(thin(kept, sampled, self.period, int(0.8 * budget), category))
        self.state.thinned_to = len(self.cleaned)
