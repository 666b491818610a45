"""The lab ledger: one entry for each sample, with the lab's latest word on it."""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice, takewhile
from math import inf, isnan, nextafter
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from softsensor.errors import SoftSensorError
from softsensor.sensor.history.outliers import OutlierTest, outliers
from softsensor.sensor.history.rows import RowHistory
from softsensor.sensor.records import (
    LEARNABLE,
    LEARNED,
    OVERFLOW,
    LabEntry,
    LabResult,
    LabState,
    usable_at,
)

NEIGHBOURS = 3
"""How many results on either side can confirm a surprising one."""
INSISTENT = 5
"""So many suspect results in a row confirm each other, however they miss."""
_sampled = attrgetter("sampled")


class LabChange(NamedTuple):
    """An entry that is new or changed, and what that means for a model."""

    entry: LabEntry
    adds: bool = False  # it is to be learned
    revises: LabEntry | None = None  # what was learned, and no longer stands


def additions(changes: Sequence[LabChange]) -> list[LabEntry] | None:
    """The results to learn, in order; or None if learned ones have changed."""
    if any(change.revises for change in changes):
        return None
    added = (change.entry for change in changes if change.adds)
    return sorted(added, key=attrgetter("used_from", "sampled"))


class Ledger:
    """Owns the lab results. Each method that alters an entry returns what changed."""

    def __init__(self, entries: Iterable[LabEntry] = (), waiting: Iterable[LabResult] = ()) -> None:
        self.entries = sorted(entries, key=_sampled)
        self.waiting = list(waiting)
        """Results that are not yet known, by the sensor's clock."""
        self.counts = Counter(entry.state for entry in self.entries)

    @property
    def next_time(self) -> float:
        """When the next waiting result may be used."""
        return usable_at(self.waiting[0]) if self.waiting else inf

    def find(self, sampled: float) -> LabEntry | None:
        at = self._place(sampled)
        found = at < len(self.entries) and self.entries[at].sampled == sampled
        return self.entries[at] if found else None

    def before(self, time: float = inf, *states: LabState) -> Iterator[LabEntry]:
        """Entries sampled before a time, latest first: all, or those in the given states."""
        earlier = (self.entries[at] for at in range(self._place(time) - 1, -1, -1))
        return (entry for entry in earlier if entry.state in states) if states else earlier

    def last_known(self, time: float) -> LabEntry | None:
        """The result that holding the last lab value would have shown at a time."""
        earlier = self.before(time, *LEARNED, LabState.UNUSABLE)
        return next((entry for entry in earlier if entry.used_from <= time), None)

    def accepted(self, since: float) -> list[LabEntry]:
        """The results to learn from, in the order they became known."""
        entries = (e for e in self.entries[self._place(since) :] if e.state in LEARNED)
        return sorted(entries, key=attrgetter("used_from"))

    def latest(self, most: int, after: float = -inf) -> list[LabEntry]:
        """The latest accepted results that were sampled after a time, oldest first."""
        accepted = islice(self.before(inf, *LEARNED), most)
        return list(takewhile(lambda entry: entry.sampled > after, accepted))[::-1]

    def run(self) -> list[LabEntry]:
        """The first provisional result and all later ones that could be learned, oldest first."""
        if not self.counts[LabState.PROVISIONAL]:
            return []
        held = self.before(inf, LabState.PROVISIONAL)
        *_, first = islice(held, self.counts[LabState.PROVISIONAL])
        return [e for e in self.entries[self._place(first.sampled) :] if e.state in LEARNABLE]

    def expect(self, labs: Iterable[LabResult]) -> None:
        self.waiting = sorted([*self.waiting, *labs], key=usable_at)

    def enter_known(
        self, time: float, rows: RowHistory, test: OutlierTest, timed: bool
    ) -> list[LabChange]:
        """Enter the waiting results that are known by a time."""
        count, changes = bisect_right(self.waiting, time, key=usable_at), []
        period = rows.period if timed else None
        for lab in self.waiting[:count]:
            changes += self.enter(self._joined(lab, rows), test, period)
        del self.waiting[:count]
        return changes

    def enter(self, entry: LabEntry, test: OutlierTest, period: float | None) -> list[LabChange]:
        """Enter the lab's word. A surprising result is suspect until a second opens a run."""
        if period and (last := self._repeated(entry, period)):
            held = replace(last, held_until=max(entry.sampled, last.held_until or -inf))
            return [self.put(held)]
        old, changes = self.find(entry.sampled), []
        censored = entry.state is LabState.CENSORED
        same = old and (old.value, old.side) == (entry.value, entry.side)
        if old and same and censored == (old.state is LabState.CENSORED):
            return []
        if entry.state is LabState.ACCEPTED:
            at = self._place(entry.sampled)
            near = self.entries[max(at - NEIGHBOURS, 0) : at + NEIGHBOURS]
            near = [other for other in near if other is not old and other.state in LEARNABLE]
            suspects = [other for other in near if other.state is LabState.SUSPECT]
            confirmed = [other for other in suspects if test.confirms(entry, other)]
            surprising = test.surprises(entry)
            if surprising and not any(test.confirms(other, entry) for other in near):
                confirmed = self._insisting(entry, test)
                entry = replace(entry, state=LabState.SUSPECT)
            run = self.run()
            in_run = run and run[0].sampled < entry.sampled
            if confirmed or (entry.state is LabState.ACCEPTED and (surprising or in_run)):
                entry = replace(entry, state=LabState.PROVISIONAL)
            changes = [
                self.put(replace(other, state=LabState.PROVISIONAL, used_from=entry.used_from))
                for other in confirmed
            ]
        return [*changes, self.put(entry)]

    def _insisting(self, entry: LabEntry, test: OutlierTest) -> list[LabEntry]:
        """The suspect results just before this one, if with it they are too many to ignore.

        Equal values are a code for "no result" rather than measurements.
        """
        row = [*islice(self.before(entry.sampled, *LEARNABLE), INSISTENT - 1), entry]
        alike = all(other.state is LabState.SUSPECT for other in row[:-1])
        values = {other.value for other in row if test.allows(other)}
        return row[:-1] if alike and len(values) == INSISTENT else []

    def put(self, entry: LabEntry) -> LabChange:
        """Store an entry as it is, with none of the tests that `enter` makes."""
        at, old = self._place(entry.sampled), self.find(entry.sampled)
        self.entries[at : at + (old is not None)] = [entry]
        self.counts[entry.state] += 1
        if old:
            self.counts[old.state] -= 1
        learned = old if old and old.state in LEARNED else None
        if learned and entry.state in LEARNED and entry.value == learned.value:
            return LabChange(entry)
        return LabChange(entry, entry.state in LEARNED, learned)

    def overrule(self, sampled: float, state: LabState, rows: RowHistory) -> list[LabChange]:
        """Accept or withdraw a result on the user's word. A provisional run is accepted whole."""
        entry = self.find(sampled)
        if entry is None:
            raise SoftSensorError("no lab result was sampled at that time; see `labs list`")
        if state is LabState.ACCEPTED and entry.value is None:
            raise SoftSensorError("the lab withdrew that result, so it has no value to accept")
        if state is LabState.ACCEPTED and not rows.is_usable(sampled):
            raise SoftSensorError(
                "that sample was taken in a stop, an excluded period or a gap in the readings"
            )
        if entry.state is state:
            return []
        if (entry.state, state) == (LabState.PROVISIONAL, LabState.ACCEPTED):
            return [self.put(replace(e, state=state)) for e in self.run() if e.state in LEARNED]
        return [self.put(replace(entry, state=state, used_from=rows.now))]

    def close_run(self, states: Sequence[LabState], now: float) -> list[LabChange]:
        """Give each result of the run its new state."""
        return [
            self.put(
                replace(
                    entry, state=state, used_from=entry.used_from if entry.state in LEARNED else now
                )
            )
            for entry, state in zip(self.run(), states, strict=True)
            if entry.state is not state
        ]

    def rejoin(self, rows: RowHistory, test: OutlierTest, since: float, until: float) -> None:
        """Judge again which results have inputs to go with them, since those have changed."""
        for entry in self.entries[self._place(since) : self._place(nextafter(until, inf))]:
            usable = rows.is_usable(entry.sampled)
            if entry.state in LEARNABLE and not usable:
                self.put(replace(entry, state=LabState.UNUSABLE, was=entry.state))
            elif entry.state is LabState.UNUSABLE and usable:
                odd = test.surprises(replace(entry, estimate=None))
                state = entry.was or (LabState.SUSPECT if odd else LabState.ACCEPTED)
                self.put(replace(entry, state=state, was=None))

    def suspect_outliers(self, since: float) -> list[LabChange]:
        """With no estimate to judge by, suspect the results that are far from the rest."""
        entries = sorted(self.accepted(since), key=_sampled)
        odd = np.flatnonzero(outliers(np.array([entry.value for entry in entries], float)))
        return [self.put(replace(entries[at], state=LabState.SUSPECT)) for at in odd]

    def clear_suspects(
        self, since: float, explained: Callable[[float, float], bool], now: float
    ) -> list[LabChange]:
        """Accept each suspect result that a model explains, given its sampling time and value."""
        return [
            self.put(replace(entry, state=LabState.ACCEPTED, used_from=now))
            for entry in list(self.before(inf, LabState.SUSPECT))
            if entry.value is not None and entry.sampled >= since
            if explained(entry.sampled, entry.value)
        ]

    def prune(self, keep: int, since: float) -> None:
        """Forget all but the latest entries and those sampled since a time."""
        count = min(max(len(self.entries) - keep, 0), self._place(since))
        self.counts.subtract(entry.state for entry in self.entries[:count])
        del self.entries[:count]

    def _place(self, sampled: float) -> int:
        return bisect_left(self.entries, sampled, key=_sampled)

    def _joined(self, lab: LabResult, rows: RowHistory) -> LabEntry:
        """A lab result, with what was published when its sample was taken."""
        times, published = rows.cleaned.times, rows.cleaned.published
        value = lab.value if lab.value is not None and abs(lab.value) < OVERFLOW else None
        if value is None:
            state = LabState.WITHDRAWN
        elif lab.censored:
            state = LabState.CENSORED
        else:
            state = LabState.ACCEPTED if rows.is_usable(lab.sampled) else LabState.UNUSABLE
        # Rows that were scored while it was on its way did without it, whatever its stamp says.
        missed = len(times) if rows.state.rows_seen else times.searchsorted(usable_at(lab))
        used_from = nextafter(max(lab.sampled, times[missed - 1] if missed else -inf), inf)
        known = max(lab.known, lab.sampled)
        entry = LabEntry(lab.sampled, known, value, state, used_from=used_from, side=lab.side)
        row = rows.row_at(lab.sampled)
        if row is None or isnan(published[row, 0]):
            return entry
        estimate, lower, upper, scale, usual = published[row].tolist()
        last = self.last_known(float(times[row]))
        entry = replace(entry, estimate=estimate, lower=lower, upper=upper, scale=scale)
        held = last.value if last else None
        return replace(entry, last_lab=held, usual=None if isnan(usual) else usual)

    def _repeated(self, entry: LabEntry, period: float) -> LabEntry | None:
        """The entry of an analyser's last cycle, if this only repeats its value.

        A lab with few decimals repeats itself too, but it also gives many values just once, or
        comes back to the same few with several rows between its samples.
        """
        last = next(self.before(entry.sampled), None)
        if not last or entry.value is None or last.value != entry.value or self.find(entry.sampled):
            return None
        if last.side != entry.side:
            return None
        if last.held_until is None:
            recent = list(islice(self.before(entry.sampled), 22))
            once = sum(
                middle.held_until is None and middle.value not in (later.value, earlier.value)
                for later, middle, earlier in zip(recent, recent[1:], recent[2:], strict=False)
            )
            sparse = entry.sampled - last.sampled > 3 * period
            returned = any(earlier.value == entry.value for earlier in recent[1:])
            if once > len(recent) // 20 or (sparse and returned):
                return None
        return last
