"""Finds the readings that are missing, out of range, spiking, frozen or stale.

Each check looks only at earlier readings, never at earlier verdicts. That is what lets a whole
batch be judged at once, with the same result however the rows are cut.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from softsensor.arrays import Bools, Codes, Floats, Rows
from softsensor.sensor.inputs.limits import TagLimits
from softsensor.sensor.inputs.novelty import NoveltyModel
from softsensor.sensor.records import BAD, LATE, OVERFLOW, Fault
from softsensor.sensor.settings import SensorSettings

PERSISTENCE = 3
"""A new level is believed once this many earlier rows agree with it."""
_MISSED = 4  # usual times between reports, after which a tag is missed
_GARBLED = 100.0  # times the limit on how far a row's readings may be at odds
_CHUNK_CELLS = 2**15
_RECENT = 8
_RECENT_PERIODS = 50  # a row from before a longer gap says nothing about the next
_LIVELY_PERIODS = 100
_BEFORE = _RECENT - PERSISTENCE - 1  # among the recent rows, the last before a confirmed step
_LAGS = np.arange(_RECENT)[:, None]


@dataclass
class Pace:
    """How often each tag's source repeats an unchanged value. One that does is missed if it stops.

    A report after an unusually long silence starts the count anew.
    """

    gap: Floats  # before the latest report; NaN if the next may come from another kind of source
    since: Floats
    repeats: Floats

    def overdue(self, times: Floats, last: Floats, repeated: Bools, period: float) -> Bools:
        """`last` is when each tag last reported: before these rows, and then as of each."""
        reported, gap = last[1:] != last[:-1], times[:, None] - last[:-1]
        gaps = carry(gap, reported, self.gap)
        expected = np.maximum(_MISSED * np.concatenate([self.gap[None], gaps[:-1]]), 10 * period)
        anew = reported & ~(gap <= expected)
        since = last_time(times, anew, self.since)
        repeats = self.repeats + np.cumsum(repeated & reported, axis=0)
        if anew.any():
            repeats -= carry(repeats, anew, np.zeros(len(self.gap)))
        self.gap, self.since, self.repeats = gaps[-1].copy(), since[-1].copy(), repeats[-1].copy()
        overdue = ~reported & (repeats >= PERSISTENCE)
        if overdue.any():
            usual = (last[1:][overdue] - since[overdue]) / repeats[overdue]
            overdue[overdue] = gap[overdue] > _MISSED * usual
        return np.asarray(overdue)


@dataclass
class CheckState:
    """Each array has an entry for each input, unless it says otherwise."""

    held: Floats  # the latest word: a value, BAD or LATE
    value: Floats  # the latest that was a value
    reported: Floats  # when
    changed: Floats  # when it last changed, or the plant was last down
    spiked: Floats  # when it last changed by a spike
    recent: Floats  # (_RECENT, inputs) NaN where there was no possible reading
    recent_times: Floats  # (_RECENT,)
    pace: Pace


@dataclass(frozen=True)
class Checked:
    """Each array is (n, inputs)."""

    values: Floats  # the latest reading that was a value
    faults: Codes
    moved: Bools  # it differs from the one before
    flat: Bools  # it has stood still for too long
    doubtful: Bools  # a jump that is not yet borne out, though it may be used
    steps: Floats  # the size of a step as large as a spike, in the row that confirms it; else 0
    alike: Floats | None  # readings that can stand in for a garbled row's; else NaN


def start_checks(inputs: int) -> CheckState:
    reported, changed, spiked = np.full((3, inputs), -np.inf)
    recent, times = np.full((_RECENT, inputs), np.nan), np.full(_RECENT, -np.inf)
    pace = Pace(recent[0].copy(), reported.copy(), np.zeros(inputs))
    return CheckState(
        np.full(inputs, BAD), recent[0].copy(), reported, changed, spiked, recent, times, pace
    )


def carry(values: Floats, keep: Bools, before: Floats) -> Floats:
    """`values` where `keep`, and elsewhere the last kept value in the column, or `before`."""
    if len(values) == 1 or keep.all():
        return np.where(keep, values, before)
    source = np.maximum.accumulate(keep * np.arange(1, len(values) + 1)[:, None])
    return np.vstack([before, values])[source, np.arange(values.shape[1])]


def last_time(times: Floats, happened: Bools, before: Floats) -> Floats:
    """For each row and column, the latest time at which something happened."""
    latest = np.where(happened, times[:, None], before)
    return latest if len(times) == 1 else np.maximum.accumulate(latest)


def chunks(rows: int, inputs: int) -> Iterator[slice]:
    """Runs of rows that are small enough to stay in the processor's cache."""
    step = max(_CHUNK_CELLS // max(inputs, 1), 256)
    return (slice(start, start + step) for start in range(0, rows, step))


def possible_range(limits: TagLimits, settings: SensorSettings) -> tuple[Floats, Floats]:
    """The user's range for each input, or else the learned one."""
    low, high = np.maximum(limits.low, -OVERFLOW), np.minimum(limits.high, OVERFLOW)
    for tag, given in settings.tags.items():
        if given.range:
            at = settings.inputs.index(tag)
            low[at], high[at] = given.range
    return low, high


def check(
    rows: Rows,
    down: Bools,
    limits: TagLimits,
    bounds: tuple[Floats, Floats],
    novelty: NoveltyModel | None,
    state: CheckState,
) -> Checked:
    """Judges rows of inputs. While the plant is down, a reading can only be missing."""
    times, up = rows.times, ~down[:, None]
    reported = np.isfinite(rows.values)
    values = carry(rows.values, reported, state.value)
    held = carry(rows.values, ~np.isnan(rows.values), state.held) if limits.timed else rows.values
    missing = ~np.isfinite(held)
    outside = ((values < bounds[0]) | (values > bounds[1])) & up
    moved = values != np.concatenate([state.value[None], values[:-1]])
    changed = last_time(times, moved | ~up, state.changed)
    reported_at = last_time(times, reported, state.reported)

    recent = np.concatenate([state.recent, np.where(missing | outside | ~up, np.nan, values)])
    recent_times = np.concatenate([state.recent_times, times])
    doubtful, spike, steps = _sudden(recent, recent_times, limits, novelty)
    spiked = last_time(times, spike & moved, state.spiked)
    flat = times[:, None] - changed > limits.flat
    # A transmitter that jumps and then stands still has died: that is no step that persists.
    dead = (spiked == changed) & (limits.flat <= _LIVELY_PERIODS * limits.period)

    faults = np.zeros(values.shape, np.uint8)
    if (spike | flat | dead).any():
        restless = (values != limits.rests[:, 0]) & (values != limits.rests[:, 1])
        faults[spike | (dead & restless)] = Fault.SPIKE
        flat &= restless
        faults[flat] = Fault.FROZEN
        faults[flat & (times[:, None] - reported_at > limits.flat)] = Fault.STALE
    if limits.timed:
        last = np.concatenate([state.reported[None], reported_at])
        faults[state.pace.overdue(times, last, ~moved, limits.period) & up] = Fault.STALE
    faults[outside] = Fault.RANGE
    if missing.any():
        faults[missing] = np.where(held[missing] == LATE, Fault.STALE, Fault.MISSING)

    alike = _alike(recent, faults, limits, novelty) if novelty and limits.category.any() else None

    state.held, state.value = held[-1].copy(), values[-1].copy()
    state.reported, state.changed = reported_at[-1].copy(), changed[-1].copy()
    state.spiked = spiked[-1].copy()
    state.recent, state.recent_times = recent[-_RECENT:].copy(), recent_times[-_RECENT:].copy()
    return Checked(values, faults, moved, flat, doubtful, steps, alike)


def _alike(recent: Floats, faults: Codes, limits: TagLimits, novelty: NoveltyModel) -> Floats:
    """For each garbled row, the latest sound one of the same grade, if that is recent; else NaN."""
    alike, grade = np.full(faults.shape, np.nan), recent[:, limits.category]
    garbled = 2 * np.count_nonzero(faults == Fault.SPIKE, axis=1) > novelty.known.sum()
    for row in np.flatnonzero(garbled).tolist():
        past = slice(row, row + _RECENT)
        same = (grade[past] == grade[row + _RECENT]).all(axis=1)
        if (sound := same & (novelty.discord(recent[past]) < _GARBLED)).any():
            alike[row] = recent[past][sound][-1]
    return alike


def _sudden(
    values: Floats, times: Floats, limits: TagLimits, novelty: NoveltyModel | None
) -> tuple[Bools, Bools, Floats]:
    """Jumps that recent rows do not bear out, those too large to use, and confirmed steps.

    The first rows of `values` are the recent ones from before the batch.
    """
    doubtful, spike = np.zeros((2, len(values) - _RECENT, values.shape[1]), bool)
    steps = np.zeros(spike.shape)
    jumps = np.abs(values[1:] - values[:-1])
    jumped = np.asarray((jumps[_BEFORE:] > limits.jump).any(axis=1))
    if not jumped.any():
        return doubtful, spike, steps
    at = np.flatnonzero(np.convolve(jumped, np.ones(PERSISTENCE + 1), "valid"))
    now, past = values[at + _RECENT], values[at + _LAGS]  # (m, inputs), (_RECENT, m, inputs)
    past[times[at + _RECENT] - times[at + _LAGS] > _RECENT_PERIODS * limits.period] = np.nan
    moves = now - past
    distance = np.abs(moves)
    jump = np.fmax.reduce(jumps[at + _LAGS[-PERSISTENCE:]])
    for found, limit in ((doubtful, limits.jump), (spike, limits.spike)):
        near, far = (distance <= limit).sum(axis=0), (distance > limit).sum(axis=0)
        found[at] = (jump > limit) & (near < PERSISTENCE) & (far >= PERSISTENCE)
    if novelty:
        shared = novelty.shares(np.nan_to_num(moves[-PERSISTENCE]))
        returned = novelty.outside(past[-PERSISTENCE]) & ~novelty.outside(now)
        # Where many tags leap out of all range and relation, the rest of the row is no better.
        leaps = np.count_nonzero(spike[at] & novelty.outside(now), axis=1)
        garbled = (leaps >= max(2, novelty.known.sum() / 10)) & (novelty.discord(now) > _GARBLED)
        doubtful[at] &= ~shared
        spike[at] &= ~(shared | returned)
        spike[at[garbled]] = novelty.known & (distance[-1, garbled] > 0)
    # A step is confirmed when the tag is still far from all the rows before its jump.
    step = jumps[at + _BEFORE]
    lasted = distance[: _BEFORE + 1].min(axis=0) > step / 2
    steps[at] = np.where(lasted & (step > limits.spike), moves[_BEFORE], 0.0)
    return doubtful, spike, steps
