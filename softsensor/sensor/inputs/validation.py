"""Screens rows: which readings to trust, what stands in for the rest, and whether the plant is up.

The same causal code cleans the history and the live rows, however they are cut into batches.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from softsensor.arrays import Bools, Codes, Floats, Rows
from softsensor.errors import SoftSensorError
from softsensor.models.dynamic.importance import TagEffect
from softsensor.sensor.inputs.downtime import RunningState, plant_down
from softsensor.sensor.inputs.drift import (
    MovingMeans,
    start_means,
)
from softsensor.sensor.inputs.faults import (
    PERSISTENCE,
    CheckState,
    carry,
    check,
    chunks,
    last_time,
    possible_range,
    start_checks,
)
from softsensor.sensor.inputs.imputation import conditional_means
from softsensor.sensor.inputs.layout import positions, with_profile
from softsensor.sensor.inputs.limits import no_limits
from softsensor.sensor.inputs.novelty import NoveltyModel
from softsensor.sensor.inputs.profile import InputProfile, learn_profile
from softsensor.sensor.inputs.rescaling import Rescaling, converted, with_known_ranges
from softsensor.sensor.records import BAD, Fault
from softsensor.sensor.settings import SensorSettings

_NEGLIGIBLE = 0.2  # of an even share of the importance


@dataclass(frozen=True)
class Influence:
    """How a model's estimates depend on each input."""

    importance: Floats  # (inputs,) shares that sum to 1
    reach: Floats  # (inputs,) how long a reading acts on the estimate
    used: Bools  # (inputs,) it is one of the model's
    lab_interval: float

    @classmethod
    def of(
        cls,
        effects: Sequence[TagEffect],
        inputs: Sequence[str],
        tags: Sequence[str],
        lab_interval: float,
    ) -> "Influence":
        """From the effects of a model's inputs, which are among the `tags`."""
        table = np.zeros((len(tags), 3))
        table[positions(inputs, tags)] = [
            (one.importance, one.dead_time + one.span, 1) for one in effects
        ]
        importance, reach, used = table.T
        return cls(importance, reach, used > 0, lab_interval if np.isfinite(lab_interval) else 0.0)

    @cached_property
    def matters(self) -> Bools:
        matters: Bools = self.importance >= _NEGLIGIBLE / self.used.sum()
        return matters

    @cached_property
    def looks_back(self) -> float:
        return float(self.reach[self.matters].max(initial=0))


@dataclass
class Recovery:
    sound: Floats  # (inputs,) when each last had no fault
    until: Floats  # (inputs,) when its last fault will have left the estimate

    def follow(
        self,
        times: Floats,
        faults: Codes,
        stepped: Bools,
        odd: Bools,
        period: float,
        influence: Influence | None,
    ) -> Bools:
        """Whether each input is sound again, but too lately for the estimate to be.

        Filled values stay in the model's lags. They also stay in its correction, until new lab
        results outweigh those that went with them. A gap of a few rows does not count. A step
        unlike any before does, since only the lab can tell whether the plant or the tag made it.
        An `odd` reading was used, though it is far from any before, and stays in the lags too.
        """
        sound = faults == 0
        sound_at = last_time(times, sound, self.sound)
        self.sound = sound_at[-1].copy()
        calm = sound.all() and not (stepped | odd).any()
        if influence is None or (calm and self.until.max() < times[0]):
            return np.zeros(faults.shape, bool)
        lasted = np.where(stepped, np.inf, times[:, None] - sound_at)
        counts = (faults >= Fault.FROZEN) | (lasted > PERSISTENCE * period) | odd
        counts &= influence.matters
        ends = times[:, None] + influence.reach + np.minimum(lasted, 2 * influence.lab_interval)
        until = np.maximum.accumulate(np.maximum(np.where(counts, ends, -np.inf), self.until))
        self.until = until[-1].copy()
        recovering: Bools = sound & ~odd & (times[:, None] <= until)
        return recovering


@dataclass
class InputState:
    """What screening carries from one batch to the next."""

    running: RunningState
    checks: CheckState
    good: Floats  # (inputs,) the last reading that was used
    good_time: Floats  # (inputs,)
    recovery: Recovery
    means: MovingMeans
    off: list[str]  # the tags that the user has taken out of use
    rescalings: list[Rescaling]  # in the order they began


@dataclass(frozen=True)
class Screened:
    values: Floats  # (n, inputs) all finite
    faults: Codes  # (n, inputs) Fault
    unfamiliar: Bools  # (n, inputs) the tags to blame
    recovering: Bools  # (n, inputs) sound again, but the estimate still rests on filled values
    down: Bools  # (n,) the plant is down or settling
    lost: Bools  # (n,) too much is missing for an estimate


def start_inputs(settings: SensorSettings, earlier: InputState | None = None) -> InputState:
    """Before any row. What has been settled about the tags is kept from an `earlier` state."""
    inputs = len(settings.inputs)
    good_time, *recovery = np.full((3, inputs), -np.inf)
    return InputState(
        RunningState(false_stop=earlier.running.false_stop if earlier else None),
        start_checks(inputs),
        np.zeros(inputs),
        good_time,
        Recovery(*recovery),
        start_means(inputs),
        [tag for tag in earlier.off if tag in settings.inputs] if earlier else [],
        list(earlier.rescalings) if earlier else [],
    )


class InputValidator:
    """Owns the input profile, and all that the checks carry from one row to the next."""

    def __init__(
        self, settings: SensorSettings, state: InputState, profile: InputProfile | None
    ) -> None:
        self._settings, self.state, self.profile = settings, state, profile

    def screen(self, rows: Rows, influence: Influence | None = None) -> Screened:
        return screen(rows, self.profile, self.state, self._settings, influence)

    def adopt(self, profile: InputProfile, tags: Sequence[str]) -> None:
        """Check by the profile of a new champion, whose inputs are `tags`."""
        self.profile = with_profile(self.profile or profile, self._settings.inputs, profile, tags)

    def doubts(self, profile: InputProfile, tags: Sequence[str], raw: Rows) -> float:
        """The share of some rows that a model's profile flags, plus 1 if the inputs drift."""
        assert self.profile is not None
        profile = with_profile(self.profile, self._settings.inputs, profile, tags)
        drifted = bool((input_drift(profile, self.state) >= 1).any())
        found = screen(raw, profile, start_inputs(self._settings, self.state), self._settings)
        flagged = ((found.faults > 0) | found.unfamiliar) & profile.novelty.known
        return drifted + float(flagged.any(axis=1).sum() / max(len(raw), 1))

    def expect_live_rows(self) -> None:
        """A history may repeat each value in every row, and the live source only changes."""
        self.state.checks.pace.gap[:] = np.nan

    def learn(self, raw: Rows, period: float, timed: bool) -> InputProfile:
        """Learn the profile from rows as they came.

        The first profile also starts the checks afresh, so that those rows can be screened by it.
        """
        if self.profile is None:
            self.state = start_inputs(self._settings, self.state)
        self.profile = learn_profile(raw, None, self.profile, self._settings, period, timed)
        return self.profile

    def switch(self, tag: str, on: bool) -> None:
        if tag not in self._settings.inputs:
            raise SoftSensorError(f"{tag!r} is not one of this sensor's inputs")
        off = {*self.state.off, tag}
        self.state.off = sorted(off - {tag} if on else off)


def screen(
    rows: Rows,
    profile: InputProfile | None,
    state: InputState,
    settings: SensorSettings,
    influence: Influence | None = None,
) -> Screened:
    """Checks and fills `rows`, and moves `state` past them."""
    inputs, off = len(settings.inputs), state.off
    limits = profile.limits if profile else no_limits(inputs)
    novelty = profile.novelty if profile else None
    bounds = possible_range(limits, with_known_ranges(settings, state.rescalings))
    switched_off = [at for at, tag in enumerate(settings.inputs) if tag in off] if off else []
    down = plant_down(rows, state.running, settings, off)
    rows = converted(rows, state.rescalings, settings.inputs)
    values = np.empty((len(rows), inputs))
    faults = np.zeros(values.shape, np.uint8)
    unfamiliar, recovering = np.zeros((2, *values.shape), bool)
    for part in chunks(len(rows), inputs):
        chunk, up = Rows(rows.times[part], rows.values[part, :inputs]), ~down[part]
        if switched_off:
            chunk = Rows(chunk.times, chunk.values.copy())
            chunk.values[:, switched_off] = BAD
            state.good_time[switched_off] = -np.inf  # its last reading is not trusted either
        checked = check(chunk, down[part], limits, bounds, novelty, state.checks)
        read, good, faults[part] = checked.values, checked.faults == 0, checked.faults
        if novelty and not up.all():
            # The model's lags reach back into a stop, whose readings it was never trained on.
            good &= up[:, None] | ~novelty.outside(read)
        values[part] = _fill(chunk.times, read, good, profile, bounds, state)
        if up.any():
            state.means.add(chunk.times[up], read[up], good[up], checked.steps[up])
        if novelty:
            good &= up[:, None]
            unfamiliar[part] = novelty.blame(values[part], good) | (checked.doubtful & good)
        if limits.timed:
            while_up = faults[part] * up[:, None]
            odd = good & novelty.outside(read) if novelty else np.zeros_like(good)
            recovering[part] = state.recovery.follow(
                chunk.times, while_up, checked.steps != 0, odd, limits.period, influence
            )
    if switched_off:
        faults[:, switched_off] = Fault.OFF
    lost = _lost(faults, novelty, influence)
    return Screened(values, faults, unfamiliar, recovering, down, lost)


def input_drift(profile: InputProfile, state: InputState) -> Floats:
    """Each input's drift, where 1 is the alarm level. NaN in a stop, or for a lost input."""
    scores = state.means.scores(profile.typical, profile.novelty.scale, profile.drift)
    return np.where(profile.novelty.known & (not state.running.down), scores, np.nan)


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
    novelty, limits = profile.novelty, profile.limits
    rows = ~good.all(axis=1)
    gaps = ~good[rows]
    ages = np.maximum((times[rows, None] - good_time[rows]) / limits.period, 0.1)
    trust = np.exp(-ages / profile.correlation) * limits.timed
    z = novelty.standardise(values[rows])
    z = conditional_means(z, gaps & novelty.known, trust, novelty.precision)
    filled = np.clip(novelty.mean + novelty.scale * z, *bounds)
    values[rows] = np.where(gaps, filled, values[rows])
    return values


def _lost(faults: Codes, novelty: NoveltyModel | None, influence: Influence | None) -> Bools:
    """Whether over half of the inputs are gone, counting half by number and half by importance.

    One tag alone is never too much unless it is the only one, and a spike is bridged.
    """
    if not faults.any():
        return np.zeros(len(faults), bool)
    gone = (faults != Fault.NONE) & (faults != Fault.SPIKE)
    counted = influence.used if influence else np.ones(faults.shape[1], bool)
    if novelty and (novelty.known & counted).any():
        counted = novelty.known & counted
    shares = counted / counted.sum()
    if influence and (total := influence.importance[counted].sum()) > 0:
        shares = (shares + counted * influence.importance / total) / 2
    several = (gone & counted).sum(axis=1) >= min(2, counted.sum())
    lost: Bools = several & (gone @ shares > 0.5 + 1e-9)
    return lost
