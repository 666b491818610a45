"""Screens rows: which readings to trust, what stands in for the rest, and whether the plant is up.

The same causal code cleans the history and the live rows, however they are cut into batches.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from softsensor.arrays import Bools, Codes, Floats, Rows
from softsensor.errors import SoftSensorError
from softsensor.sensor.inputs.doubt import judge
from softsensor.sensor.inputs.downtime import RunningState, plant_down
from softsensor.sensor.inputs.drift import (
    MovingMeans,
    start_means,
)
from softsensor.sensor.inputs.faults import (
    Checked,
    CheckState,
    carry,
    check,
    chunks,
    last_time,
    possible_range,
    start_checks,
)
from softsensor.sensor.inputs.imputation import conditional_means
from softsensor.sensor.inputs.influence import Influence, Recovery
from softsensor.sensor.inputs.layout import with_profile
from softsensor.sensor.inputs.limits import no_limits
from softsensor.sensor.inputs.novelty import NoveltyModel
from softsensor.sensor.inputs.profile import InputProfile, learn_profile
from softsensor.sensor.inputs.rescaling import Rescaling, converted, with_known_ranges
from softsensor.sensor.records import BAD, Fault
from softsensor.sensor.settings import SensorSettings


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
    doubt: Floats  # (n, inputs) the likely squared error of any of those, in the tag's variances
    new_grade: Bools  # (n,) a category that may matter has a value that was not learned
    down: Bools  # (n,) the plant is down or settling
    lost: Bools  # (n,) too much is missing for an estimate

    def of_only(self, tags: Bools) -> "Screened":
        """With nothing amiss in the other tags."""
        return replace(
            self,
            faults=self.faults * tags,
            unfamiliar=self.unfamiliar & tags,
            doubt=np.where(tags, self.doubt, 0),
        )


def start_inputs(settings: SensorSettings, earlier: InputState | None = None) -> InputState:
    """Before any row. What has been settled about the tags is kept from an `earlier` state."""
    inputs = len(settings.inputs)
    good_time, sound, until = np.full((3, inputs), -np.inf)
    return InputState(
        RunningState(false_stop=earlier.running.false_stop if earlier else None),
        start_checks(inputs),
        np.zeros(inputs),
        good_time,
        Recovery(sound, until, np.zeros(inputs)),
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
        """How many tags a model's profile flags in a mean row, plus 1 if the inputs drift."""
        assert self.profile is not None
        profile = with_profile(self.profile, self._settings.inputs, profile, tags)
        drifted = bool((input_drift(profile, self.state) >= 1).any())
        found = screen(raw, profile, start_inputs(self._settings, self.state), self._settings)
        flagged = ((found.faults > 0) | found.unfamiliar) & (
            profile.novelty.known | profile.limits.category
        )
        return drifted + float(flagged.sum() / max(len(raw), 1))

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
    values, doubt = np.empty((len(rows), inputs)), np.zeros((len(rows), inputs))
    faults = np.zeros(values.shape, np.uint8)
    unfamiliar, recovering = np.zeros((2, *values.shape), bool)
    for part in chunks(len(rows), inputs):
        chunk, up = Rows(rows.times[part], limits.numeric(rows.values[part, :inputs])), ~down[part]
        if switched_off:
            chunk = Rows(chunk.times, chunk.values.copy())
            chunk.values[:, switched_off] = BAD
            state.good_time[switched_off] = -np.inf  # its last reading is not trusted either
        checked = check(chunk, down[part], limits, bounds, novelty, state.checks)
        read, good, faults[part] = checked.values, checked.faults == 0, checked.faults
        if novelty and not up.all():
            # The model's lags reach back into a stop, whose readings it was never trained on.
            good &= up[:, None] | ~novelty.outside(read)
        values[part], doubt[part] = _fill(chunk.times, checked, good, profile, bounds, state)
        if up.any():
            state.means.add(chunk.times[up], read[up], good[up], checked.steps[up])
        good &= up[:, None]
        if profile:
            matters = influence.matters if influence else True
            unfamiliar[part], doubt[part] = judge(
                values[part], doubt[part], good, checked, profile, matters
            )
        if limits.timed:
            faulty = faults[part] * up[:, None]
            odd = good & novelty.outside(read) if novelty else np.zeros_like(good)
            left = state.recovery.follow(
                chunk.times, faulty, checked.steps != 0, odd, doubt[part], limits.period, influence
            )
            recovering[part], doubt[part] = left > 0, np.maximum(doubt[part], left)
    if switched_off:
        faults[:, switched_off] = Fault.OFF
    doubt[(faults == 0) & ~unfamiliar & ~recovering] = 0
    lost = _lost(faults, novelty, influence)
    new_grade = (unfamiliar & limits.category & (doubt > 0)).any(axis=1)
    return Screened(
        values, faults, unfamiliar, recovering, doubt, np.asarray(new_grade), down, lost
    )


def input_drift(profile: InputProfile, state: InputState) -> Floats:
    """Each input's drift, where 1 is the alarm level. NaN in a stop, or for a lost input."""
    scores = state.means.scores(profile.typical, profile.novelty.scale, profile.drift)
    return np.where(profile.novelty.known & (not state.running.down), scores, np.nan)


def _fill(
    times: Floats,
    checked: Checked,
    good: Bools,
    profile: InputProfile | None,
    bounds: tuple[Floats, Floats],
    state: InputState,
) -> tuple[Floats, Floats]:
    """The good readings and the likeliest values of the rest, and the doubt about those.

    A category keeps its last reading, and so does any tag while there is no profile.
    """
    values = carry(checked.values, good, state.good)
    good_time = last_time(times, good, state.good_time)
    state.good, state.good_time = values[-1].copy(), good_time[-1].copy()
    if profile is None or good.all():
        return values, np.where(good, 0.0, 1.0)
    novelty, limits = profile.novelty, profile.limits
    rows = ~good.all(axis=1)
    gaps = ~good[rows] & ~limits.category
    # A tag had stood still for some time before it was found to be frozen.
    unnoticed = np.where(checked.flat[rows], limits.flat, 0)
    ages = np.maximum((times[rows, None] - good_time[rows] + unnoticed) / limits.period, 0.1)
    trust = np.exp(-ages / profile.correlation) * limits.timed
    doubt, z = np.where(good, 0.0, 1.0), novelty.standardise(values[rows])
    z, variances = conditional_means(z, gaps & novelty.known, trust, novelty.precision)
    filled = np.clip(novelty.mean + novelty.scale * z, *bounds)
    values[rows] = np.where(gaps, filled, values[rows])
    if checked.alike is not None:
        values = np.where(good | np.isnan(checked.alike), values, checked.alike)
    doubt[rows] = np.where(gaps, variances, doubt[rows])
    return values, doubt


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
