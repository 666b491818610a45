"""Estimates beside the lab's results and the baselines: the figures, and a plain verdict."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import fdtri, stdtrit

from softsensor.arrays import Bools, Floats, Rows
from softsensor.errors import SoftSensorError
from softsensor.models import metrics
from softsensor.models.comparison import FEWEST, beats, rms
from softsensor.offline.baselines import Samples, last_lab, mean_lab, no_inputs, pls
from softsensor.sensor.records import LEARNABLE, Estimates, LabEntry, LabState, Quality, usable_at

SENSOR, NO_INPUTS = "Soft sensor", "Sensor with no inputs"
_BLOCKS = 10
_STANDARD_ERRORS = 2.26  # Student's t at 5%, for that many blocks
_LEAST_GAIN = 0.03  # in RMSE; tuning alone can make a smaller difference
_SURE_GAIN = 0.75  # needs no test, as when the inputs explain a new level
_NOTHING = "As far as these lab results show, the inputs add nothing, so no tag's effect is given."


class Table(NamedTuple):
    """Text for a terminal or a page."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]


@dataclass(frozen=True)
class Assessment:
    """Each lab result that had an estimate, in the order of sampling."""

    sampled: Floats
    actual: Floats
    estimate: Floats
    lower: Floats
    upper: Floats
    baselines: dict[str, Floats]  # by name, for the same lab results
    left_out: int  # further lab results, with no estimate to meet or in an excluded period
    suspect: Bools  # which of `actual` the sensor holds to be mistyped
    shares: str  # of all estimates, by quality
    tolerances: Sequence[float]

    @property
    def coverage(self) -> float:
        """The share of lab results inside the 90% interval."""
        return float(np.mean((self.lower <= self.actual) & (self.actual <= self.upper)))

    @property
    def standing(self) -> str:
        """`ahead` of every baseline beyond chance, `behind` one of them, or else `level`."""
        if any(self._gain(name) <= 0 for name in self.baselines):
            return "behind"
        return "ahead" if self.baselines and all(map(self._clear, self.baselines)) else "level"

    @property
    def inputs_help(self) -> bool:
        """Whether the sensor is clearly better than itself with no inputs, if that was tried.

        It must win the blocks of time evenly, by a paired t-test in which no block can outweigh the
        others. Or it must win most of them and by far, by an F-test, which needs fewer results.
        Each method's mean error is taken out, since a lucky level would win every block at once.
        """
        if NO_INPUTS not in self.baselines:
            return True
        methods = self.estimate, self.baselines[NO_INPUTS]
        own, other = ((values - self.actual)[~self.suspect] for values in methods)
        count, share = min(len(own), _BLOCKS), 1 - _LEAST_GAIN
        if count >= FEWEST and rms(own) < (1 - _SURE_GAIN) * rms(other):
            return True
        if count < FEWEST or rms(own) >= share * rms(other) or own.std() >= share * other.std():
            return False
        ours, theirs = (_by_block(errors - errors.mean(), count) for errors in (own, other))
        sizes = ours + theirs + np.median(ours + theirs)
        gains = (theirs - ours) / np.where(sizes, sizes, 1)
        evenly = gains.mean() > stdtrit(count - 1, 0.975) * gains.std(ddof=1) / np.sqrt(count)
        by_far = other.var() > fdtri(count - 1, count - 1, 0.95) * own.var()
        return bool(evenly or (by_far and np.mean(gains > 0) > 0.5))

    def scores(self) -> pd.DataFrame:
        """The figures of the sensor and of each baseline. MAPE is in per cent."""

        def figures(values: Floats) -> dict[str, float]:
            hits = metrics.hit_rate
            return {
                "rmse": metrics.rmse(self.actual, values),
                "mae": metrics.mae(self.actual, values),
                "mape": metrics.mape(self.actual, values),
                "r2": metrics.r2(self.actual, values),
                "bias": float(np.mean(values - self.actual)),
                **{f"hit_rate_{t:g}": hits(self.actual, values, t) for t in self.tolerances},
            }

        methods = {SENSOR: self.estimate} | self.baselines
        return pd.DataFrame(map(figures, methods.values()), pd.Index(methods, name="method"))

    def table(self) -> Table:
        scores = self.scores()
        scores["mape"] /= 100
        hits = [name.replace("hit_rate_", "Hit rate ±") for name in scores.columns[5:]]
        forms = [".4g", ".4g", ".1%", ".3f", "+.2g", *[".0%"] * len(hits)]
        return Table(
            ["Method", "RMSE", "MAE", "MAPE", "R²", "Bias", *hits],
            [[name, *map(number, figures, forms)] for name, *figures in scores.itertuples()],
        )

    def verdict(self) -> list[str]:
        """A sentence for each baseline, after a warning if the inputs are of no clear use."""
        sentences = [] if self.inputs_help else [_NOTHING]
        for name in self.baselines:
            called = name if name.startswith("PLS") else f"the {name.lower()}"
            gain, called = (
                self._gain(name),
                "itself with no inputs" if name == NO_INPUTS else called,
            )
            if gain <= 0:
                size = f"{-gain:.0%} higher" if -np.inf < gain < 0 else "no lower"
                sentence = f"The sensor does not beat {called}: its RMSE is {size}"
            else:
                sentence = f"The sensor beats {called}: its RMSE is {gain:.0%} lower"
            sentences.append(
                sentence + ("." if not gain or self._clear(name) else ", which may be chance.")
            )
        return sentences

    def remarks(self) -> list[str]:
        """What else a reader needs, to know what the figures are worth."""
        remarks = [
            f"The 90% interval held {self.coverage:.0%} of {len(self.actual):,} lab results.",
            f"Estimates were {self.shares}.",
        ]
        if self.left_out:
            remarks.append(
                "Lab results left out for every method, as they had no estimate or fell in an "
                f"excluded period: {self.left_out:,}."
            )
        if not any(name.startswith("PLS") for name in self.baselines):
            remarks.append("PLS is missing: the rows that it would learn from are no longer kept.")
        if self.suspect.any():
            rest = (self.estimate - self.actual)[~self.suspect]
            remarks.append(
                "Lab results that look mistyped, and still count against every method: "
                f"{self.suspect.sum():,}."
                + (f" Without them the sensor's RMSE is {number(rms(rest))}." if len(rest) else "")
            )
        return remarks

    def _gain(self, name: str) -> float:
        """The share of a baseline's RMSE that the sensor saves, in whole per cent."""
        ours, theirs = (metrics.rmse(self.actual, v) for v in (self.estimate, self.baselines[name]))
        return round(1 - ours / theirs, 2) if theirs else -np.inf if ours else 0.0

    def _clear(self, name: str) -> bool:
        """A paired t-test at 5%, on blocks of time, since neighbouring errors go together."""
        if name == NO_INPUTS and self._gain(name) > 0:
            return self.inputs_help
        if len(self.actual) < _BLOCKS:
            return False
        ours, theirs = (
            _by_block(values - self.actual, _BLOCKS)
            for values in (self.estimate, self.baselines[name])
        )
        better, worse = (ours, theirs) if self._gain(name) > 0 else (theirs, ours)
        return beats(better, worse, margin=0, standard_errors=_STANDARD_ERRORS)


def _by_block(errors: Floats, count: int) -> Floats:
    return np.array([rms(block) for block in np.array_split(errors, count)])


def compare(
    estimates: Estimates,
    rows: Rows,
    entries: Sequence[LabEntry],
    period: float | None,
    tolerances: Sequence[float],
    learned_until: float | None = None,
) -> Assessment:
    """Compares each lab result with the estimate that stood when its sample was taken.

    `rows` and `entries` reach back before the estimates, for the baselines to learn from. These get
    each result when the sensor did. If it stopped learning at `learned_until`, so do they.
    """
    reported = *LEARNABLE, LabState.UNUSABLE
    labs = sorted((e for e in entries if e.state in reported), key=usable_at)
    sampled = np.array([e.sampled for e in labs], float)
    actual = np.array([e.value for e in labs], float)
    usable = np.array([e.state is not LabState.UNUSABLE for e in labs], bool)
    at = np.searchsorted(estimates.times, sampled, "right") - 1
    # Nothing that came after the estimate was made, even if before the sample was taken.
    now = np.where(at >= 0, estimates.times[at], sampled)
    now = now if learned_until is None else np.minimum(now, learned_until)
    samples = Samples(sampled, np.searchsorted([*map(usable_at, labs)], now, "right"), actual)

    stood = np.isfinite(estimates.estimate[at]) & (sampled <= estimates.valid_until[at])
    kept = np.flatnonzero((at >= 0) & stood & usable & (samples.seen > 0))
    kept = kept[np.argsort(sampled[kept])]
    if not len(kept):
        raise SoftSensorError("no lab result was sampled while there was an estimate to compare")
    fits = usable & (sampled >= rows.times[0])
    start, linear = int(fits[: samples.seen[kept[0]]].sum()), np.full(len(labs), np.nan)
    if learned_until is None:
        linear[fits] = pls(rows, samples.only(fits), start, period)
        baselines = {"Last lab value": last_lab(samples), "PLS with a bias update": linear}
    else:
        linear[fits] = pls(rows, samples.only(fits), start, period, gains=[0.0])
        baselines = {"Training mean": mean_lab(samples), "PLS": linear}
    baselines[NO_INPUTS] = alone = mean_lab(samples)
    if period:  # without times, the earlier results say no more than their mean does
        alone[usable] = no_inputs(samples.only(usable), int(usable[: samples.seen[kept[0]]].sum()))
    return Assessment(
        sampled[kept],
        actual[kept],
        estimates.estimate[at[kept]],
        estimates.lower[at[kept]],
        estimates.upper[at[kept]],
        {name: v[kept] for name, v in baselines.items() if np.isfinite(v[kept]).all()},
        int(np.sum(at >= 0)) - len(kept),
        np.array([labs[i].state is LabState.SUSPECT for i in kept]),
        quality_shares({q.name.lower(): int(np.sum(estimates.quality == q)) for q in Quality}),
        tolerances,
    )


def quality_shares(counts: Mapping[Any, int]) -> str:
    """Such as `97.0% good, 2.5% uncertain, 0.5% bad`, from the counts by those words."""
    words, total = (quality.name.lower() for quality in Quality), sum(counts.values())
    return ", ".join(f"{counts.get(word, 0) / total:.1%} {word}" for word in words)


def number(value: float | None, form: str = ".4g") -> str:
    """A figure for people to read, or a dash where there is none."""
    return format(value, form) if value is not None and np.isfinite(value) else "-"
