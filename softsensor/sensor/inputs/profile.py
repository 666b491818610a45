"""What is normal for the inputs, learned from their past."""

from dataclasses import dataclass, replace

import numpy as np

from softsensor.arrays import Bools, Floats, Rows
from softsensor.sensor.inputs.downtime import RunningState, excluded, plant_down
from softsensor.sensor.inputs.drift import (
    Reference,
    alarm_levels,
    correlation_times,
    independent_rows,
)
from softsensor.sensor.inputs.faults import (
    carry,
    check,
    chunks,
    possible_range,
    start_checks,
)
from softsensor.sensor.inputs.limits import (
    TagLimits,
    find_categories,
    learn_limits,
    no_limits,
    spread_out,
)
from softsensor.sensor.inputs.novelty import NoveltyModel, learn_novelty
from softsensor.sensor.records import BAD
from softsensor.sensor.settings import SensorSettings

_SAMPLE_ROWS = 8192


@dataclass(frozen=True)
class InputProfile:
    """All that is learned about the inputs."""

    limits: TagLimits
    novelty: NoveltyModel
    correlation: Floats  # (inputs,) the periods in which each forgets its past
    drift: Reference

    @property
    def typical(self) -> Floats:
        return self.novelty.mean


def learn_profile(
    raw: Rows,
    cleaned: Rows | None,
    previous: InputProfile | None,
    settings: SensorSettings,
    period: float,
    timed: bool,
    lately: float = np.inf,
) -> InputProfile:
    """The checks' limits from `raw` rows, and what is familiar from the `cleaned` training rows.

    Without `cleaned`, the raw rows that pass the checks take their place. The cleaned rows since
    `lately` show where the plant now works.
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
        find_categories(raw.values, previous.limits if previous else no_limits(inputs), settings),
    )
    raw = Rows(raw.times, limits.numeric(raw.values))
    if cleaned is None or len(cleaned) == 0:
        sample = _passed(raw, down, usable, limits, settings)
        if previous and len(sample) == 0:
            return previous
        periods = float(usable.sum())
    else:
        spacing = np.diff(cleaned.times, prepend=cleaned.times[0] - period) / period
        sample = _unmerged(cleaned, spacing)
        periods = float(np.minimum(spacing, np.quantile(spacing, 0.99)).sum())
    values = np.where(limits.category, np.nan, sample.values)
    correlation = correlation_times(sample.times / period, values)
    latest = cleaned.values[cleaned.times >= lately] if cleaned else values[:0]
    novelty = learn_novelty(
        values, independent_rows(correlation, periods), latest if len(latest) else None
    )
    typical = np.where(limits.category, np.nan_to_num(limits.levels[0]), novelty.mean)
    novelty = replace(novelty, mean=typical)
    span = (float(sample.times[0]), float(sample.times[-1])) if len(sample) else (0.0, 0.0)
    reference = Reference(alarm_levels(correlation, periods), span)
    return InputProfile(limits, novelty, correlation, reference)


def _held(readings: Floats, settings: SensorSettings, timed: bool) -> Floats:
    """Each input's latest word, which is BAD outside the user's range. Stored by column."""
    low, high = possible_range(no_limits(readings.shape[1]), settings)
    held, before = np.empty(readings.shape, order="F"), np.full(len(low), BAD)
    for part in chunks(*readings.shape):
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
    for part in chunks(*raw.values.shape):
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
