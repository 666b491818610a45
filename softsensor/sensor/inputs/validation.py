"""Screens rows: which readings to trust, what stands in for the rest, and whether the plant is up.

The same causal code cleans the history and the live rows, however they are cut into batches.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np

from softsensor.arrays import Bools, Codes, Floats, Rows
from softsensor.sensor.inputs.downtime import RunningState, excluded, plant_down
from softsensor.sensor.inputs.drift import (
    MovingMeans,
    Reference,
    alarm_levels,
    correlation_times,
    independent_rows,
    start_means,
)
from softsensor.sensor.inputs.faults import (
    CheckState,
    carry,
    check,
    last_time,
    possible_range,
    start_checks,
)
from softsensor.sensor.inputs.imputation import conditional_means
from softsensor.sensor.inputs.limits import TagLimits, learn_limits, no_limits, spread_out
from softsensor.sensor.inputs.novelty import NoveltyModel, learn_novelty
from softsensor.sensor.inputs.recovery import Influence, Recovery
from softsensor.sensor.records import BAD, Fault
from softsensor.sensor.settings import SensorSettings

_CHUNK_CELLS = 2**15  # small enough to stay in the processor's cache
_SAMPLE_ROWS = 8192


@dataclass(frozen=True)
class InputProfile:
    """All that is learned about the inputs."""

    limits: TagLimits
    familiarity: NoveltyModel
    correlation: Floats  # (inputs,) the periods in which each forgets its past
    drift: Reference

    @property
    def typical(self) -> Floats:
        return self.familiarity.mean


@dataclass
class InputState:
    """What screening carries from one batch to the next."""

    running: RunningState
    checks: CheckState
    good: Floats  # (inputs,) the last reading that was used
    good_time: Floats  # (inputs,)
    recovery: Recovery
    means: MovingMeans


@dataclass(frozen=True)
class Screened:
    values: Floats  # (n, inputs) all finite
    faults: Codes  # (n, inputs) Fault
    unfamiliar: Bools  # (n, inputs) the tags to blame
    recovering: Bools  # (n, inputs) sound again, but the estimate still rests on filled values
    down: Bools  # (n,) the plant is down or settling
    lost: Bools  # (n,) too much is missing for an estimate


def start_inputs(settings: SensorSettings) -> InputState:
    inputs = len(settings.inputs)
    good_time, *recovery = np.full((3, inputs), -np.inf)
    return InputState(
        RunningState(),
        start_checks(inputs),
        np.zeros(inputs),
        good_time,
        Recovery(*recovery),
        start_means(inputs),
    )


def learn_profile(
    raw: Rows,
    cleaned: Rows | None,
    previous: InputProfile | None,
    settings: SensorSettings,
    period: float,
    timed: bool,
) -> InputProfile:
    """The checks' limits from `raw` rows, and what is familiar from the `cleaned` training rows.

    Without `cleaned`, the raw rows that pass the checks take their place.
    """
    inputs = len(settings.inputs)
    down = plant_down(raw, RunningState(), settings)
    usable = ~down & ~excluded(raw.times, settings)
    raw = Rows(raw.times, raw.values[:, :inputs])
    limits = learn_limits(
        raw.times,
        _held(raw.values, settings, timed),
        usable,
        previous.limits if previous else None,
        period,
        timed,
    )
    if cleaned is None or len(cleaned) == 0:
        sample = _passed(raw, down, usable, limits, settings)
        if previous and len(sample) == 0:
            return previous
        periods = float(usable.sum())
    else:
        spacing = np.diff(cleaned.times, prepend=cleaned.times[0] - period) / period
        sample = _unmerged(cleaned, spacing)
        periods = float(np.minimum(spacing, np.quantile(spacing, 0.99)).sum())
    correlation = correlation_times(sample.times / period, sample.values)
    familiarity = learn_novelty(sample.values, independent_rows(correlation, periods))
    span = (float(sample.times[0]), float(sample.times[-1])) if len(sample) else (0.0, 0.0)
    reference = Reference(alarm_levels(correlation, periods), span)
    return InputProfile(limits, familiarity, correlation, reference)


def screen(
    rows: Rows,
    profile: InputProfile | None,
    state: InputState,
    settings: SensorSettings,
    off: Collection[str] = (),
    influence: Influence | None = None,
) -> Screened:
    """Checks and fills `rows`, and moves `state` past them. Tags in `off` are never used."""
    inputs = len(settings.inputs)
    limits = profile.limits if profile else no_limits(inputs)
    familiarity = profile.familiarity if profile else None
    bounds = possible_range(limits, settings)
    switched_off = [at for at, tag in enumerate(settings.inputs) if tag in off] if off else []
    down = plant_down(rows, state.running, settings, off)
    values = np.empty((len(rows), inputs))
    faults = np.zeros(values.shape, np.uint8)
    unfamiliar, recovering = np.zeros((2, *values.shape), bool)
    for part in _chunks(len(rows), inputs):
        chunk, up = Rows(rows.times[part], rows.values[part, :inputs]), ~down[part]
        if switched_off:
            chunk = Rows(chunk.times, chunk.values.copy())
            chunk.values[:, switched_off] = BAD
            state.good_time[switched_off] = -np.inf  # its last reading is not trusted either
        checked = check(chunk, down[part], limits, bounds, familiarity, state.checks)
        read, good, faults[part] = checked.values, checked.faults == 0, checked.faults
        if familiarity and not up.all():
            # The model's lags reach back into a stop, whose readings it was never trained on.
            good &= up[:, None] | ~familiarity.outside(read)
        values[part] = _fill(chunk.times, read, good, profile, bounds, state)
        if up.any():
            state.means.add(chunk.times[up], read[up], good[up], checked.steps[up])
        if familiarity:
            good &= up[:, None]
            unfamiliar[part] = familiarity.blame(values[part], good) | (checked.doubtful & good)
        if limits.timed:
            while_up = faults[part] * up[:, None]
            recovering[part] = state.recovery.follow(
                chunk.times, while_up, limits.period, influence
            )
    if switched_off:
        faults[:, switched_off] = Fault.OFF
    lost = _lost(faults, familiarity, influence)
    return Screened(values, faults, unfamiliar, recovering, down, lost)


def input_drift(profile: InputProfile, state: InputState) -> Floats:
    """Each input's drift, where 1 is the alarm level. NaN in a stop, or for a lost input."""
    scores = state.means.scores(profile.typical, profile.familiarity.scale, profile.drift)
    return np.where(profile.familiarity.known & (not state.running.down), scores, np.nan)


def _chunks(rows: int, inputs: int) -> Iterator[slice]:
    step = max(_CHUNK_CELLS // max(inputs, 1), 256)
    return (slice(start, start + step) for start in range(0, rows, step))


def _held(readings: Floats, settings: SensorSettings, timed: bool) -> Floats:
    """Each input's latest word, which is BAD outside the user's range. Stored by column."""
    low, high = possible_range(no_limits(readings.shape[1]), settings)
    held, before = np.empty(readings.shape, order="F"), np.full(len(low), BAD)
    for part in _chunks(*readings.shape):
        words = carry(readings[part], ~np.isnan(readings[part]) | (not timed), before)
        held[part], before = np.where((words >= low) & (words <= high), words, BAD), words[-1]
    return held


def _passed(
    raw: Rows, down: Bools, usable: Bools, limits: TagLimits, settings: SensorSettings
) -> Rows:
    """A sample of the usable rows, with NaN for the readings that fail a check."""
    candidates = np.flatnonzero(usable)
    picked = np.zeros(len(raw), bool)
    picked[candidates[spread_out(len(candidates), _SAMPLE_ROWS)]] = True
    state, bounds = start_checks(len(settings.inputs)), possible_range(limits, settings)
    parts = [raw.values[:0]]
    for part in _chunks(*raw.values.shape):
        checked = check(raw[part], down[part], limits, bounds, None, state)
        parts.append(np.where(checked.faults, np.nan, checked.values)[picked[part]])
    values = np.concatenate(parts)
    present = np.isfinite(values).sum(axis=1)
    enough = present > present.max(initial=0) / 2
    return Rows(raw.times[picked][enough], values[enough])


def _unmerged(rows: Rows, spacing: Floats) -> Rows:
    """A sample of the rows. Those that are merged get back the noise that single ones show."""
    picked, single = spread_out(len(rows), _SAMPLE_ROWS), spacing < 1.5
    values, pairs = rows.values[picked], np.flatnonzero(single[1:] & single[:-1])
    if len(pairs):
        at = pairs[np.arange(len(picked)) % len(pairs)]
        averaged_away = 1 - 1 / np.maximum(spacing[picked, None].round(), 1)
        values += (rows.values[at + 1] - rows.values[at]) * np.sqrt(averaged_away / 2)
    return Rows(rows.times[picked], values)


def _fill(
    times: Floats,
    read: Floats,
    good: Bools,
    profile: InputProfile | None,
    bounds: tuple[Floats, Floats],
    state: InputState,
) -> Floats:
    """The good readings, and the likeliest values of the rest; without a profile, the last."""
    values, good_time = carry(read, good, state.good), last_time(times, good, state.good_time)
    state.good, state.good_time = values[-1].copy(), good_time[-1].copy()
    if profile is None or good.all():
        return values
    familiarity, limits = profile.familiarity, profile.limits
    rows = ~good.all(axis=1)
    gaps = ~good[rows]
    ages = np.maximum((times[rows, None] - good_time[rows]) / limits.period, 0.1)
    trust = np.exp(-ages / profile.correlation) * limits.timed
    z = familiarity.standardise(values[rows])
    z = conditional_means(z, gaps & familiarity.known, trust, familiarity.precision)
    filled = np.clip(familiarity.mean + familiarity.scale * z, *bounds)
    values[rows] = np.where(gaps, filled, values[rows])
    return values


def _lost(faults: Codes, familiarity: NoveltyModel | None, influence: Influence | None) -> Bools:
    """Whether over half of the inputs are gone, counting half by number and half by importance.

    One tag alone is never too much unless it is the only one, and a spike is bridged.
    """
    if not faults.any():
        return np.zeros(len(faults), bool)
    gone = (faults != Fault.NONE) & (faults != Fault.SPIKE)
    counted = np.ones(faults.shape[1], bool)
    if familiarity and familiarity.known.any():
        counted = familiarity.known
    shares = counted / counted.sum()
    if influence and (total := influence.importance[counted].sum()) > 0:
        shares = (shares + counted * influence.importance / total) / 2
    several = (gone & counted).sum(axis=1) >= min(2, counted.sum())
    lost: Bools = several & (gone @ shares > 0.5 + 1e-9)
    return lost
