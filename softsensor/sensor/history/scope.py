"""Which lab results a model learns, when the plant or the lab's units have changed among them.

The ledger keeps each result as it was reported. Only what a model is handed is converted.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import inf, isnan, nextafter

import numpy as np

from softsensor.arrays import Floats
from softsensor.models.comparison import rms
from softsensor.models.dynamic.data import Examples
from softsensor.sensor.records import LabEntry, lab_columns

_FIRST = 3  # results after a change, which fix the new level before the plant can move on
_ALIKE = 4.0  # in log-likelihood, how much worse a plain factor or offset may fit, and be preferred


@dataclass(frozen=True)
class Stretch:
    """Results from `start` until `end`, times `scale` and plus `offset`, are in today's units."""

    start: float
    end: float
    scale: float = 1.0
    offset: float = 0.0


@dataclass(frozen=True)
class Scope:
    """A model learns the results `since` a time as they are, and the `earlier` ones converted."""

    since: float = -inf
    earlier: tuple[Stretch, ...] = ()

    @property
    def start(self) -> float:
        return self.earlier[0].start if self.earlier else self.since

    def values(self, sampled: Floats, reported: Floats) -> Floats:
        """In today's units, or NaN for those that are not to be learned."""
        values = np.where(sampled >= self.since, reported, np.nan)
        for one in self.earlier:
            inside = (sampled >= one.start) & (sampled < one.end)
            values[inside] = one.scale * reported[inside] + one.offset
        return values

    def of(self, entries: Sequence[LabEntry]) -> list[LabEntry]:
        """Those that are to be learned, with their values in today's units."""
        if self.since == -inf:
            return list(entries)
        sampled, _, reported = lab_columns(entries)
        return [
            entry if value == entry.value else replace(entry, value=value)
            for entry, value in zip(entries, self.values(sampled, reported).tolist(), strict=True)
            if not isnan(value)
        ]

    def converted(self, last: float, since: float, scale: float, offset: float) -> "Scope":
        """After a further change of units, which came between the `last` result and `since`."""
        stretches = *self.earlier, Stretch(self.since, nextafter(last, inf))
        earlier = (
            replace(one, scale=scale * one.scale, offset=scale * one.offset + offset)
            for one in stretches
        )
        return Scope(since, tuple(earlier))

    def unconverted(self) -> "Scope":
        """As it was before its last change."""
        if not self.earlier:
            return Scope()
        *rest, last = self.earlier
        earlier = (
            replace(
                one, scale=one.scale / last.scale, offset=(one.offset - last.offset) / last.scale
            )
            for one in rest
        )
        return Scope(last.start, tuple(earlier))

    def is_borne_out(self, learned: Examples) -> bool:
        """Whether the results since the change are still more like converted ones than not."""
        new, old = learned.y[learned.sampled >= self.since], learned.y[learned.sampled < self.since]
        if not (self.earlier and len(old)):
            return True
        last, level = self.earlier[-1], np.median(old)
        reported = (level - last.offset) / last.scale
        return bool(2 * (np.abs(new - level) < np.abs(new - reported)).sum() > len(new))


def find_conversion(
    before: Floats, expected: Floats, reported: Floats, noise: float
) -> tuple[float, float]:
    """The scale and offset that turn `expected` values into those `reported`, in order of time.

    The scale is the one that makes the moves from each result to the next likeliest, if those of
    `expected` are off by about `noise`. If they are much further off, as with a faulty input, only
    the size of the moves is used, beside that of the results `before`.
    """
    theirs, scale = np.diff(reported), 1.0
    blind = np.full(len(reported), np.median(before[-_FIRST:])), rms(np.diff(before))
    for guess, doubt in (expected, noise), blind:
        ours = np.diff(guess)
        power, shared = float(np.mean(theirs**2)), float(np.mean(ours * theirs))
        if not (power and doubt):
            return 1.0, 0.0
        scale = 2 * power / (shared + np.sqrt(shared**2 + 4 * power * doubt**2))
        if rms(theirs / scale - ours) < 2 * doubt:
            break

    def surprise(scale: float) -> float:
        return float(np.sum(np.log(scale) + (theirs / scale - ours) ** 2 / (2 * doubt**2)))

    known, read = guess[:_FIRST], reported[:_FIRST]
    plain = min([1.0, np.median(read / known) if (known * read > 0).all() else 1.0], key=surprise)
    scale = plain if surprise(plain) < surprise(scale) + _ALIKE else scale
    return float(scale), float(np.median(read - scale * known))
