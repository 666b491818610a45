"""Finds the tags that may have moved to a new scale, when, and what would convert them."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import inf

import numpy as np

from softsensor.arrays import Codes, Floats, Rows
from softsensor.sensor.inputs.profile import InputProfile
from softsensor.sensor.inputs.rescaling import (
    Rescaling,
    converted,
    familiar_range,
    find_rescaling,
    in_force,
)
from softsensor.sensor.records import Fault
from softsensor.sensor.settings import SensorSettings

_LASTS = 24  # rows on either side of a step, which a burst of spikes does not fill
_LAG = 8  # over so many rows, a wandering tag moves much further than in one


@dataclass(frozen=True)
class Moves:
    """Each move that it finds had happened `by` a time. A zero reads the same on any scale."""

    raw: Rows
    cleaned: Rows
    profile: InputProfile
    settings: SensorSettings
    rescalings: Sequence[Rescaling]

    def of_refused_tags(self, faults: Codes, by: float) -> list[Rescaling]:
        """Of tags that the checks refuse in the latest rows, and of unfamiliar ones with them.

        One of the refused must keep moving, since those that stand still may all be sentinels.
        """
        refused = np.isin(faults, (Fault.RANGE, Fault.SPIKE))
        telling = refused | (self.cleaned.values[len(self.cleaned) - len(faults) :] != 0)
        far_off = refused.sum(axis=0) > np.maximum(telling.sum(axis=0) / 2, len(faults) / 20)
        found, alive = [], False
        for column in np.flatnonzero(self.profile.novelty.known & far_off.any()).tolist():
            if (since := self._left_at(column)) <= by and (one := self._conversion(column, since)):
                found.append(one)
                alive |= bool(far_off[column]) and self._keeps_moving(column, since)
        return found if alive else []

    def of_used_tags(self, matter: Collection[str], after: float, by: float) -> list[Rescaling]:
        """Of tags that pass the checks, and are unfamiliar or `matter`.

        Each has left its familiar range, made a step unlike any before, or moved with others.
        """
        found, together = [], max((one.since for one in self.rescalings), default=-inf)
        unfamiliar = self.profile.novelty.outside(self.cleaned.values[-1])
        for column, tag in enumerate(self.settings.inputs):
            if (tag in matter or unfamiliar[column]) and self.profile.novelty.known[column]:
                step, last = self._stepped_at(column, after), in_force(self.rescalings, tag, inf)
                times = self._left_at(column), step, together
                since = next((at for at in times if max(after, last.since) < at <= by), None)
                found.append(since and self._conversion(column, since, stepped=since == step))
        return [one for one in found if one]

    @cached_property
    def _known(self) -> Floats:
        return converted(self.raw, self.rescalings, self.settings.inputs).values

    def _left_at(self, column: int) -> float:
        """The time of the first reading after the last three in a row that were familiar."""
        values, (low, high) = self._known[:, column], familiar_range(self.profile, column)
        familiar = (values >= low) & (values <= high)
        read = np.isfinite(values) & (~familiar | (self.raw.values[:, column] != 0))
        stayed = np.flatnonzero(
            np.convolve([*familiar[read], False], np.ones(3))[: read.sum()] == 3
        )
        return float(np.append(self.raw.times[read], inf)[stayed[-1] + 1 if len(stayed) else 0])

    def _stepped_at(self, column: int, after: float) -> float:
        """The time of the largest step that lasts, if it is as large as a spike."""
        read = np.isfinite(self._known[:, column]) & (self.raw.times >= after)
        times, values = self.raw.times[read], self._known[read, column]
        jumps, largest, time = np.abs(np.diff(values)), self.profile.limits.spike[column], inf
        for at in (np.flatnonzero(jumps > largest) + 1).tolist():
            before, later = values[max(at - _LASTS, 0) : at], values[at : at + _LASTS]
            if (step := min(jumps[at - 1], abs(np.median(later) - np.median(before)))) > largest:
                largest, time = step, float(times[at])
        return time

    def _readings(self, column: int, since: float) -> Floats:
        readings: Floats = self.raw.values[self.raw.times >= since, column]
        return readings[np.isfinite(readings)]

    def _keeps_moving(self, column: int, since: float) -> bool:
        readings, lively = self._readings(column, since), self.profile.limits.flat[column] < inf
        return bool(np.count_nonzero(np.diff(readings[len(readings) // 2 :])) >= 1 + 2 * lively)

    def _conversion(self, column: int, since: float, stepped: bool = False) -> Rescaling | None:
        """None if the tag needs none, has a range of the user's, or seems to be dead."""
        tag, readings = self.settings.inputs[column], self._readings(column, since)
        end = max(int(self.cleaned.times.searchsorted(since)), 1)
        past = self.cleaned.values[:end, column][-1000:].astype(float)
        if not len(readings) or (tag in self.settings.tags and self.settings.tags[tag].range):
            return None
        lively = self.profile.limits.flat[column] < inf
        if lively and (not self._keeps_moving(column, since) or is_only_noise(readings, past)):
            return None
        now = in_force(self.rescalings, tag, inf)
        earlier = [Rescaling(tag, -inf), *(one for one in self.rescalings if one.tag == tag)]
        earlier = [one for one in earlier if not (stepped and one == now)]
        found = find_rescaling(readings, past, column, self.profile, Rescaling(tag, since), earlier)
        return found if found and (found.scale, found.offset) != (now.scale, now.offset) else None


def is_only_noise(readings: Floats, past: Floats) -> bool:
    """Whether a tag that used to wander now only jitters, as one does that is disconnected."""

    def smoothness(values: Floats) -> float:
        steps = np.mean(np.diff(values) ** 2) if len(values) > 2 * _LAG else 0.0
        return float(np.mean((values[_LAG:] - values[:-_LAG]) ** 2) / steps) if steps else np.nan

    return smoothness(readings) < 1.4 and smoothness(past) > 3
