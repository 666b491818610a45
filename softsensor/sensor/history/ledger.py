"""The lab ledger: one entry for each sample, with the lab's latest word on it."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice
from operator import attrgetter

import numpy as np

from softsensor.sensor.history.outliers import OutlierTest, outliers
from softsensor.sensor.records import LabEntry, LabState

NEIGHBOURS = 3
"""How many results on either side can confirm a surprising one."""
LEARNABLE = (LabState.ACCEPTED, LabState.SUSPECT)
_sampled = attrgetter("sampled")


class Ledger:
    def __init__(self, entries: Iterable[LabEntry] = ()) -> None:
        self.entries = sorted(entries, key=_sampled)
        self.counts = Counter(entry.state for entry in self.entries)
        self._unstored: dict[float, LabEntry] = {}
        self._learnable: list[LabEntry] | None = []

    def find(self, sampled: float) -> LabEntry | None:
        at = self._place(sampled)
        found = at < len(self.entries) and self.entries[at].sampled == sampled
        return self.entries[at] if found else None

    def before(self, time: float = np.inf, *states: LabState) -> Iterator[LabEntry]:
        """Entries sampled before a time, latest first: all, or those in the given states."""
        earlier = (self.entries[at] for at in range(self._place(time) - 1, -1, -1))
        return (entry for entry in earlier if entry.state in states) if states else earlier

    def last_known(self, time: float) -> LabEntry | None:
        """The result that holding the last lab value would have shown at a time."""
        earlier = self.before(time, LabState.ACCEPTED, LabState.UNUSABLE)
        return next((entry for entry in earlier if entry.used_from <= time), None)

    def accepted(self, since: float) -> list[LabEntry]:
        """The results to learn from, in the order they became known."""
        entries = (e for e in self.entries[self._place(since) :] if e.state is LabState.ACCEPTED)
        return sorted(entries, key=attrgetter("used_from"))

    def file(self, entry: LabEntry, doubt: OutlierTest) -> None:
        """Enter the lab's word. A surprising result waits until one near it bears it out."""
        old = self.find(entry.sampled)
        censored = entry.state is LabState.CENSORED
        if old and old.value == entry.value and censored == (old.state is LabState.CENSORED):
            return
        if entry.state is LabState.ACCEPTED:
            at = self._place(entry.sampled)
            near = self.entries[max(at - NEIGHBOURS, 0) : at + NEIGHBOURS]
            near = [other for other in near if other is not old and other.state in LEARNABLE]
            if doubt.surprises(entry) and not any(doubt.confirms(o, entry) for o in near):
                entry = replace(entry, state=LabState.SUSPECT)
            for other in near:
                if other.state is LabState.SUSPECT and doubt.confirms(entry, other):
                    self.put(replace(other, state=LabState.ACCEPTED, used_from=entry.used_from))
        self.put(entry)

    def put(self, entry: LabEntry) -> None:
        old = self._store(entry)
        if old and old.state is LabState.ACCEPTED:
            self._learnable = None
        elif entry.state is LabState.ACCEPTED and self._learnable is not None:
            self._learnable.append(entry)

    def news(self) -> list[LabEntry] | None:
        """The results accepted since the last call, or None if an accepted one has changed."""
        learnable, self._learnable = self._learnable, []
        return learnable and sorted(learnable, key=attrgetter("used_from", "sampled"))

    def doubt_outliers(self, since: float) -> None:
        """With no estimate to judge by, doubt the results that are far from the rest."""
        entries = sorted(self.accepted(since), key=_sampled)
        for at in np.flatnonzero(outliers(np.array([entry.value for entry in entries], float))):
            self.put(replace(entries[at], state=LabState.SUSPECT))

    def prune(self, keep: int, since: float) -> None:
        """Forget all but the latest entries and those sampled since a time."""
        count = min(max(len(self.entries) - keep, 0), self._place(since))
        self.counts.subtract(entry.state for entry in self.entries[:count])
        del self.entries[:count]

    def changes(self) -> tuple[list[LabEntry], float]:
        """The entries changed since the last call, and the time before which none is kept."""
        first = self.entries[0].sampled if self.entries else np.inf
        changed, self._unstored = self._unstored, {}
        return [entry for entry in changed.values() if entry.sampled >= first], first

    def _place(self, sampled: float) -> int:
        return bisect_left(self.entries, sampled, key=_sampled)

    def _store(self, entry: LabEntry) -> LabEntry | None:
        at, old = self._place(entry.sampled), self.find(entry.sampled)
        self.entries[at : at + (old is not None)] = [entry]
        self._unstored[entry.sampled] = entry
        self.counts[entry.state] += 1
        if old:
            self.counts[old.state] -= 1
        return old

    def note_repeat(self, entry: LabEntry, period: float) -> bool:
        """Whether this is an analyser repeating its last cycle, which is then noted on that.

        A lab with few decimals repeats itself too, but it also gives many values just once, or
        comes back to the same few with several rows between its samples.
        """
        last = next(self.before(entry.sampled), None)
        if (
            last is None
            or entry.value is None
            or last.value != entry.value
            or self.find(entry.sampled)
        ):
            return False
        if last.held_until is None:
            recent = list(islice(self.before(entry.sampled), 22))
            once = sum(
                middle.held_until is None and middle.value not in (later.value, earlier.value)
                for later, middle, earlier in zip(recent, recent[1:], recent[2:], strict=False)
            )
            sparse = entry.sampled - last.sampled > 3 * period
            returned = any(earlier.value == entry.value for earlier in recent[1:])
            if once > len(recent) // 20 or (sparse and returned):
                return False
        self._store(replace(last, held_until=max(entry.sampled, last.held_until or -np.inf)))
        return True
