"""Acting on a run of late readings: setting the sensor's clock back, or distrusting a gateway's."""

from dataclasses import dataclass
from enum import Enum, auto
from math import inf, nan, nextafter

import numpy as np

from softsensor.arrays import Bools, Floats, Rows
from softsensor.sensor.alignment.readings import Readings, assemble, grid_times
from softsensor.sensor.alignment.state import MergerState
from softsensor.sensor.alignment.stragglers import SOON, Past, appended
from softsensor.sensor.alignment.waiting import Waiting
from softsensor.sensor.alignment.wrong_clocks import (
    Finding,
    can_spare,
    diagnose,
    find_leap,
    run_start,
    spoken,
)
from softsensor.sensor.records import LATE, SILENT

_OWN = "merger"  # the source of readings that are no partition's


class Outcome(Enum):
    UNCHANGED = auto()
    SET_BACK = auto()
    REFUSED = auto()  # following the readings would cost too many of the lab results' rows


@dataclass
class Clocks:
    """Changes a merger's state on its behalf."""

    state: MergerState
    waiting: Waiting
    past: Past
    grid: float | None
    period: float
    limit: float  # the longest step that is no jump

    def question(self, source: str, is_right: bool) -> Outcome:
        """`is_right` says that the wall clock bears out the sensor's."""
        state, raw = self.state, self.past.rows()
        if (start := run_start(state.partitions[source].run, self.limit, self.grid)) is None:
            return Outcome.UNCHANGED
        runs = {n: p.run[p.run.times >= start - self.limit] for n, p in state.partitions.items()}
        own = {source: runs[source]}
        scored = spoken(raw.values[raw.times >= start][:, np.unique(own[source].columns)]).any()
        if len(runs) > 1 and not (scored or is_right):
            # In a backlog, each partition comes to the same wrong times in its own turn.
            found = self._diagnose(own[source], raw, source)
            if found and found.back_to and (found.leap or found.in_gap or not self.grid):
                return self._set_back(found, own, source)
        run = Readings.join(runs.values())
        if (found := self._diagnose(run, raw)) is None:
            state.partitions[source].run = Readings()
        elif found.skews.any() and not self.grid:
            pass  # whole rows have only one clock
        elif found.back_to is None:
            skews = found.skews * self._tags(own[source])
            self._distrust(skews, np.maximum(state.latest, state.closed))
            behind = run[skews[run.columns] != 0]
            state.latest[behind.columns] = behind.times
        elif not is_right:
            if not (found.leap or can_spare(found.back_to, raw, self.past.sampled())):
                return Outcome.REFUSED
            return self._set_back(found, runs)
        return Outcome.UNCHANGED

    def question_lead(self) -> bool:
        """Distrust partitions that leapt by as much as they lead, while the others went on.

        Call it with all of them read to the end, and before the rows follow the leaders.
        """
        state, raw = self.state, self.past.rows()
        first = max(part.front for part in state.partitions.values())
        leaders = [n for n, p in state.partitions.items() if p.front > first - 1.5 * self.period]
        second = max(
            (p.front for n, p in state.partitions.items() if n not in leaders), default=inf
        )
        rows = self._so_far(raw, self.waiting.readings())
        own = self._tags(Readings.join(map(self.waiting.readings, leaders)))
        ours, theirs = (rows.times[spoken(rows.values[:, t]).any(axis=1)] for t in (own, ~own))
        since, leap = find_leap(ours, first - second, self.period)
        left = since - leap - self.period
        if not leap or since <= state.closed or ((left < theirs) & (theirs <= since)).sum() < 2:
            return False
        for source in leaders:
            self.waiting.take(since - self.period, inf, source)
            state.partitions[source].front = left
        self._distrust(np.where(own, leap, 0.0), np.full(len(own), max(left, state.closed)))
        return True

    def _tags(self, readings: Readings) -> Bools:
        return np.bincount(readings.columns, minlength=len(self.state.columns)) > 0

    def _so_far(self, raw: Rows, waiting: Readings) -> Rows:
        later = self._rows(waiting)
        return Rows(np.append(raw.times, later.times), np.vstack([raw.values, later.values]))

    def _rows(self, readings: Readings) -> Rows:
        width = len(self.state.columns)
        return assemble(readings.times, readings.columns, readings.values, width, self.grid)

    def _diagnose(self, run: Readings, raw: Rows, source: str | None = None) -> Finding | None:
        """By all the rows, or as if the sensor had only one partition's tags."""
        waiting = self.waiting.readings(source)
        rows = self._so_far(raw, waiting)
        if source:
            rows.values[:, ~self._tags(waiting)] = SILENT
        return diagnose(
            self._rows(run), rows, raw, self._tags(self.state.stragglers.missed), self.period
        )

    def _distrust(self, skews: Floats, since: Floats) -> None:
        """These tags are LATE after these times, until their clocks are right again."""
        stragglers, tags = self.state.stragglers, np.flatnonzero(skews)
        if self.grid and len(tags):
            stragglers.skews[tags], zero = skews[tags], np.zeros(len(tags))
            stragglers.held = stragglers.held[~np.isin(stragglers.held.columns, tags)]
            stragglers.missed = stragglers.missed[~np.isin(stragglers.missed.columns, tags)]
            times = grid_times(since[tags], self.grid) + SOON
            self.waiting.add(_OWN, Readings.of(times, tags, zero + LATE, zero, zero, zero + 1))

    def _set_back(
        self, found: Finding, runs: dict[str, Readings], only: str | None = None
    ) -> Outcome:
        """Take back the rows from a time on, and have the runs judged again in their place."""
        assert found.back_to is not None
        state, stragglers, run = self.state, self.state.stragglers, Readings.join(runs.values())
        cut = nextafter(found.back_to, -inf)
        if self.grid:
            cut = float(grid_times(np.array(cut - 1.5 * self.grid), self.grid))
        taken, start = self.waiting.take(cut, inf, only), float(run.times.min())
        if only is None:
            if cut < state.closed:
                taken = Readings.join([Readings.in_rows(self.past.rewind(cut)), taken])
            state.closed, state.covered = min(state.closed, cut), min(state.covered, cut)
            stragglers.held = stragglers.held[stragglers.held.times <= cut]
            stragglers.skews[:], stragglers.arrived[:] = 0.0, nan
        taken = taken[(taken.values > LATE) & (found.skews[taken.columns] == 0)]
        moved = self._tags(taken) | self._tags(run)
        if found.skews.any() and not np.isin(taken.columns, run.columns).any():
            self.waiting.add(_OWN, taken)  # only the distrusted tags were ahead
        else:
            state.latest[moved] = np.minimum(state.latest[moved], cut)
            self._put_aside(found, taken, run)
        self._distrust(found.skews, np.full(len(state.columns), start - self.period))
        for name, again in runs.items():
            part = state.partitions[name]
            part.front = min(part.front, start - self.period)
            part.doubted, part.run = Readings.join([again, part.doubted]), Readings()
        return Outcome.SET_BACK

    def _put_aside(self, found: Finding, taken: Readings, run: Readings) -> None:
        """Rows that were taken back go to their true times, or wait to be borne out after all."""
        stragglers, closed, start = self.state.stragglers, self.state.closed, run.times.min()
        if found.leap:
            redated = taken.at_times(taken.times - found.leap)
            stragglers.missed = appended(stragglers.missed, redated[redated.times <= closed])
            unscored = (closed < redated.times) & (redated.times < start)
            self.waiting.add(_OWN, redated[unscored])
        else:
            stragglers.shelved = appended(stragglers.shelved, taken)
        if not found.resumes and start > closed:
            # A tag that reports only changes will not say again what it said in those rows.
            quiet = taken[~np.isin(taken.columns, run.columns)][::-1]
            last = quiet[np.unique(quiet.columns, return_index=True)[1]]
            self.waiting.add(_OWN, last.at_times(np.full(len(last), start)))
