"""Estimates beside the lab's results and the baselines: the figures, and a plain verdict."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from softsensor.arrays import Floats, Ints
from softsensor.errors import SoftSensorError
from softsensor.models import metrics
from softsensor.offline.baselines import Samples, last_lab, mean_lab, pls
from softsensor.offline.scoring import quality_shares
from softsensor.sensor.engine import SoftSensor
from softsensor.sensor.model import Model
from softsensor.sensor.records import Estimates, LabEntry, LabState, Rows

SENSOR = "Soft sensor"
ENOUGH = 20
"""Lab results below which no comparison is called."""
_BLOCKS = 10


@dataclass(frozen=True)
class Table:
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
    withheld: int  # further lab results, sampled when there was no estimate
    suspect: int  # how many of `actual` the sensor holds to be mistyped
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

    def table(self) -> Table:
        hits = [f"Hit rate ±{tolerance:g}" for tolerance in self.tolerances]
        return Table(
            ["Method", "RMSE", "MAE", "MAPE", "R²", "Bias", *hits],
            [
                [
                    name,
                    number(metrics.rmse(self.actual, values)),
                    number(metrics.mae(self.actual, values)),
                    number(metrics.mape(self.actual, values) / 100, ".1%"),
                    number(metrics.r2(self.actual, values), ".3f"),
                    number(float(np.mean(values - self.actual)), "+.2g"),
                    *(f"{metrics.hit_rate(self.actual, values, t):.0%}" for t in self.tolerances),
                ]
                for name, values in ({SENSOR: self.estimate} | self.baselines).items()
            ],
        )

    def verdict(self) -> list[str]:
        """A sentence for each baseline."""
        sentences = []
        for name in self.baselines:
            gain, called = (
                self._gain(name),
                name if name.startswith("PLS") else f"the {name.lower()}",
            )
            if gain <= 0:
                size = f"{-gain:.0%} higher" if np.isfinite(gain) else "higher"
                sentence = f"The sensor does not beat {called}: its RMSE is {size}"
            else:
                sentence = f"The sensor beats {called}: its RMSE is {gain:.0%} lower"
            sentences.append(sentence + ("." if self._clear(name) else ", which may be chance."))
        return sentences

    def remarks(self) -> list[str]:
        """What else a reader needs, to know what the figures are worth."""
        remarks = [
            f"The 90% interval held {self.coverage:.0%} of {len(self.actual):,} lab results.",
            f"Estimates were {self.shares}.",
        ]
        if self.withheld:
            remarks.append(
                f"Lab results that had no estimate, and are left out for every method: "
                f"{self.withheld:,}."
            )
        if self.suspect:
            remarks.append(
                f"Lab results that look mistyped, and still count against every method: "
                f"{self.suspect:,}."
            )
        return remarks

    def _gain(self, name: str) -> float:
        ours, theirs = (metrics.rmse(self.actual, v) for v in (self.estimate, self.baselines[name]))
        return 1 - ours / theirs if theirs else -np.inf if ours else 0.0

    def _clear(self, name: str) -> bool:
        """A paired t-test at 5%, on blocks of time, since neighbouring errors go together."""
        if len(self.actual) < ENOUGH:
            return False
        ahead = (self.baselines[name] - self.actual) ** 2 - (self.estimate - self.actual) ** 2
        blocks = np.array([block.mean() for block in np.array_split(ahead, _BLOCKS)])
        noise = stdtrit(_BLOCKS - 1, 0.975) * blocks.std(ddof=1) / np.sqrt(_BLOCKS)
        return bool(abs(blocks.mean()) > noise)


def assess(
    estimates: Estimates,
    rows: Rows,
    entries: Sequence[LabEntry],
    sensor: SoftSensor,
    tolerances: Sequence[float] = (),
    learned_until: float | None = None,
) -> Assessment:
    """`compare`, with a sensor's period. Hits default to its tolerance, and twice that."""
    model, usual = champion_of(sensor), sensor.status().tolerance or 0.0
    usual = sensor.settings.tolerance or float(f"{usual:.2g}")
    period = model.period if model.timed else None
    return compare(
        estimates, rows, entries, period, tolerances or (usual, 2 * usual), learned_until
    )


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
    labs = [e for e in entries if e.state in (LabState.ACCEPTED, LabState.SUSPECT)]
    labs = sorted((e for e in labs if e.sampled >= rows.times[0]), key=_usable_from)
    sampled = np.array([e.sampled for e in labs], float)
    actual = np.array([e.value for e in labs], float)
    at = _last(estimates.times, sampled)
    due = np.flatnonzero(at >= 0)
    due = due[np.argsort(sampled[due], kind="stable")]

    row = _last(rows.times, sampled)
    # Stored rows may be merged, so the estimate's own time says what had arrived.
    now = np.where(at >= 0, estimates.times[at], rows.times[row])
    usable = np.array([_usable_from(e) for e in labs])
    seen = np.searchsorted(usable, now, "right")
    if learned_until is None:
        samples = Samples(row, seen, actual)
        start = int(seen[due].min(initial=len(labs)))
        baselines = {
            "Last lab value": last_lab(samples),
            "PLS with a bias update": pls(rows, samples, start, period),
        }
    else:
        learned = int(np.sum(usable <= learned_until))
        samples = Samples(row, np.minimum(seen, learned), actual)
        baselines = {
            "Training mean": mean_lab(samples),
            "PLS": pls(rows, samples, learned, period, gains=[0.0]),
        }

    stood = np.isfinite(estimates.estimate[at[due]])
    stood &= sampled[due] <= estimates.valid_until[at[due]]
    kept = due[stood]
    if not len(kept):
        raise SoftSensorError("no lab result was sampled while there was an estimate to compare")
    return Assessment(
        sampled[kept],
        actual[kept],
        estimates.estimate[at[kept]],
        estimates.lower[at[kept]],
        estimates.upper[at[kept]],
        {name: v[kept] for name, v in baselines.items() if np.isfinite(v[kept]).all()},
        len(due) - len(kept),
        sum(labs[i].state is LabState.SUSPECT for i in kept),
        quality_shares(estimates),
        tolerances,
    )


def champion_of(sensor: SoftSensor) -> Model:
    if (model := sensor.model) is None:
        raise SoftSensorError("the sensor has no model yet: it is still collecting lab results")
    return model


def number(value: float | None, form: str = ".4g") -> str:
    """A figure for people to read, or a dash where there is none."""
    return format(value, form) if value is not None and np.isfinite(value) else "-"


def _usable_from(entry: LabEntry) -> float:
    return max(entry.known, float(np.nextafter(entry.sampled, np.inf)))


def _last(times: Floats, at: Floats) -> Ints:
    return np.searchsorted(times, at, "right") - 1
