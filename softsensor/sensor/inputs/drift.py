"""Drift of the inputs, with alarm levels that allow for autocorrelation."""

from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from softsensor.arrays import Bools, Floats

HORIZONS = 2.0 ** np.arange(5, 17)
"""The time constants, in rows, of the moving means that are kept of each input."""
_STEP = 8  # the horizon over which a step fades
_FALSE_ALARMS = 0.005
_LEAST_SHIFT = 1.0  # in standard deviations: a smaller one is no alarm, however certain


@dataclass(frozen=True)
class Reference:
    """What the inputs' drift is judged against, besides their means and spreads."""

    levels: Floats  # (horizons, inputs) see `alarm_levels`
    span: tuple[float, float]  # the first and last time of the rows they come from


@dataclass
class MovingMeans:
    """Exponentially weighted sums over the rows in which the plant ran."""

    sums: Floats  # (horizons, inputs) of the good readings
    weights: Floats  # (horizons, inputs) their weights, which approach 1
    stepped: Floats  # (inputs,) the fading sum of lasting steps that the history had no match for
    step_time: Floats  # (inputs,) of the latest

    def add(self, times: Floats, values: Floats, good: Bools, steps: Floats) -> None:
        decay = np.exp(-1 / HORIZONS)[:, None]
        shares = (1 - decay) * np.exp(np.arange(1 - len(values), 1) / HORIZONS[:, None])
        kept = decay ** len(values)
        self.sums = kept * self.sums + shares @ np.where(good, values, 0.0)
        self.weights = kept * self.weights + shares @ good
        self.stepped = kept[_STEP] * self.stepped
        if steps.any():
            self.stepped += shares[_STEP] / shares[_STEP, -1] @ steps
            self.step_time = np.where(steps, times[:, None], self.step_time).max(axis=0)

    def scores(self, mean: Floats, scale: Floats, reference: Reference) -> Floats:
        """Each input's largest shift over its alarm level; NaN without recent readings.

        A shift that began with a step is no chance wander, so it need only be large enough.
        The step counts for less as the rows since then become part of the reference.
        """
        shifts = (self.sums - self.weights * mean) / scale
        wandered = np.max(np.abs(shifts) / reference.levels, axis=0)
        followed = np.max(shifts * np.sign(self.stepped), axis=0)
        new = np.interp(self.step_time, reference.span, [0.0, 1.0])
        stepped = np.minimum(followed, new * np.abs(self.stepped) / scale) / _LEAST_SHIFT
        return np.where(self.weights[0] > 0.1, np.maximum(wandered, stepped), np.nan)


def start_means(inputs: int) -> MovingMeans:
    sums, weights = np.zeros((2, len(HORIZONS), inputs))
    return MovingMeans(sums, weights, np.zeros(inputs), np.full(inputs, -np.inf))


def correlation_times(periods: Floats, values: Floats) -> Floats:
    """How many periods each input takes to forget its past, from the means of blocks of rows.

    Means over b periods keep about τ / (τ + b/2) of the variance. The largest τ that any block
    length implies is taken, so that a slow wander under fast noise counts.
    """
    longest = np.full(values.shape[1], 0.5)
    z = np.ma.masked_invalid(values).anom(axis=0).filled(0.0) if len(values) else values
    total = np.maximum(z.var(axis=0), 1e-200) if len(z) else 1.0
    length = 4.0
    while len(starts := np.flatnonzero(np.diff(periods // length, prepend=-np.inf))) >= 8:
        counts = np.diff(starts, append=len(z))
        if len(starts) <= len(z) / 2:
            between = (np.add.reduceat(z, starts) ** 2).T @ (1 / counts) / len(z)
            kept = np.minimum(between / total, 0.99)
            longest = np.maximum(longest, length / 2 * kept / (1 - kept))
        length *= 2
    return longest


def independent_rows(correlation: Floats, periods: float) -> Floats:
    """How many independent readings of each input a history of `periods` is worth; at least 3."""
    return np.maximum(periods / (2 * correlation), 3.0)


def alarm_levels(correlation: Floats, periods: float) -> Floats:
    """(horizons, inputs): the shift of each moving mean, in standard deviations, that is an alarm.

    It allows for the mean's own wander, and for how little a history of `periods` says about the
    true mean and spread.
    """
    # A tag that happened to be calm has too short a correlation time, and its variance is too
    # small by as much. So both are raised toward the other tags', as far as chance could explain.
    chance = np.exp(2 / np.sqrt(independent_rows(correlation, periods)))
    calm = np.clip(np.median(correlation) / correlation, 1.0, chance)
    correlation = calm * correlation
    independent = independent_rows(correlation, periods)
    wander = calm * (correlation / (correlation + HORIZONS[:, None]) + 1 / independent)
    sigmas = -stdtrit(4 * independent, _FALSE_ALARMS / (2 * len(correlation)))
    levels: Floats = np.maximum(sigmas * np.sqrt(wander), _LEAST_SHIFT)
    levels[1:][periods < HORIZONS[1:]] = np.inf  # these remember what the history has dropped
    return levels
