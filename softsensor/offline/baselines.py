"""What the sensor is held against: the last lab value, PLS, and itself with no inputs."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.signal import lfilter
from threadpoolctl import threadpool_limits

from softsensor.arrays import Bools, Floats, Ints, Rows
from softsensor.models.dynamic.no_inputs import estimate_without_inputs, tune_without_inputs
from softsensor.sensor.history.outliers import outliers
from softsensor.sensor.settings import DEFAULT_WINDOW
from softsensor.sensor.words import MOST_LEVELS, is_word

COMPONENTS = (1, 2, 3, 5, 8, 12, 20)
GAINS = (0.0, 0.03, 0.1, 0.3, 0.6, 1.0)
_EDGES = np.array([0, 1, 2, 4, 8, 12, 16, 24, 32])
LAGS = (_EDGES[:2], _EDGES[:4], _EDGES, 8 * _EDGES)
"""Each input enters as its means between these numbers of periods ago."""
FEWEST = 8
"""Lab results for a first fit."""
TUNED_ON, REMEMBERED = 500, 300
"""The latest lab results that the sensor with no inputs is tuned on, and estimates from."""


@dataclass(frozen=True)
class Samples:
    """Lab results, in the order they became known."""

    sampled: Floats
    seen: Ints  # how many of the results could be used when the sample was taken; never its own
    values: Floats

    def only(self, kept: Bools) -> "Samples":
        seen = np.append(0, np.cumsum(kept))[self.seen]
        return Samples(self.sampled[kept], seen[kept], self.values[kept])


def last_lab(samples: Samples) -> Floats:
    """For each sample, the result of the newest sample known by then. NaN before the first."""
    is_newest = samples.sampled == np.maximum.accumulate(samples.sampled)
    newest = np.maximum.accumulate(np.where(is_newest, np.arange(len(is_newest)), 0))
    return np.append(np.nan, samples.values[newest])[samples.seen]


def mean_lab(samples: Samples) -> Floats:
    """For each sample, the mean of the results known by then. NaN before the first."""
    means = np.cumsum(samples.values) / np.arange(1, len(samples.values) + 1)
    return np.append(np.nan, means)[samples.seen]


@threadpool_limits.wrap(1, "blas")  # type: ignore[untyped-decorator]
def no_inputs(samples: Samples, start: int) -> Floats:
    """For each sample, the estimate of a sensor that has only the results known by then.

    It is tuned when `start` results are known, and again whenever they have grown by a quarter.
    Until then, it is their mean.
    """
    times, values, seen = samples.sampled, _believed(samples.values), samples.seen
    estimates, size, tuned_at = mean_lab(samples), max(start, FEWEST), 0
    while size <= seen.max(initial=0):
        if size >= tuned_at + tuned_at // 4:
            latest = np.arange(size)[-TUNED_ON:]
            latest = latest[~outliers(values[latest])]
            design, tuned_at = tune_without_inputs(times[latest], values[latest]), size
        first, following = max(size - REMEMBERED, 0), size + min(size // 4, REMEMBERED)
        served = np.flatnonzero((size <= seen) & (seen < following))
        for part in np.split(served, range(TUNED_ON, len(served), TUNED_ON)):
            used = np.union1d(np.arange(first, seen[part].max(initial=size)), part)
            found = estimate_without_inputs(design, times[used], values[used], seen[used] - first)
            estimates[part] = found[used.searchsorted(part)]
        size = following
    return estimates


@threadpool_limits.wrap(1, "blas")  # type: ignore[untyped-decorator]
def pls(
    rows: Rows, samples: Samples, start: int, period: float | None, gains: Sequence[float] = GAINS
) -> Floats:
    """For each sample, PLS's estimate from the results known by then. NaN before its first fit.

    It is fitted when `start` results are known, and again whenever a tenth of its window is new.
    Every choice of lags, components and bias gain runs side by side, from before `start`, and each
    refit puts in service the one that has done best so far. Without a period there are no lags.
    """
    past = _Past(rows, period)
    lags = LAGS if period else LAGS[:1]
    values, seen = samples.values, samples.seen
    estimates = np.full(len(values), np.nan)
    squares = np.zeros((len(values), len(lags) * len(gains) * len(COMPONENTS)), np.float32)
    spread = values[:start].std() or 1.0 if start else 1.0
    sizes = _refits(start, int(seen.max(initial=0)))
    for size, following in zip(sizes, [*sizes[1:], len(values) + 1], strict=False):
        served = np.flatnonzero((size <= seen) & (seen < following))
        if not len(served):
            continue
        first = max(size - DEFAULT_WINDOW, 0)
        known = slice(first, seen[served].max())
        y = np.append(values[known], values[served])
        # A spike may be real, but a result far beyond that is taken for a typing error.
        y[_tamed(y, size - first, ranges=6) != y] = np.median(values[first:size])
        y, truth = np.split(_tamed(y, size - first), [-len(served)])
        candidates = []
        for edges in lags:
            x = past.means(np.append(samples.sampled[known], samples.sampled[served]), edges)
            raw = _fit_and_predict(_tamed(x, size - first), y[: size - first])
            errors, ahead = y[:, None] - raw[: len(y)], raw[len(y) :]
            for gain in gains:
                bias = lfilter([gain], [1, gain - 1], errors, axis=0)
                candidates.append(ahead + bias[seen[served] - first - 1])
        tried = np.hstack(candidates)
        # Recent errors count most, since early fits on few results favour the simplest choice.
        weights = np.linspace(0, 1, size - first) ** 2
        estimates[served] = tried[:, np.argmin(weights @ squares[first:size])]
        squares[served] = ((tried - truth[:, None]) / spread) ** 2
    return estimates


def pls_coefficients(x: Floats, y: Floats, most: int) -> Floats:
    """(features, most): the coefficients with 1, 2, ... components, for centred x and y.

    These are conjugate-gradient steps on the normal equations, so one pass gives them all. Once
    the inputs have nothing more to give, the last ones are repeated.
    """
    steps, loadings = np.zeros((2, x.shape[1], most))
    fits = np.zeros(most)
    left = x.T @ y
    floor = 1e-9 * np.linalg.norm(left)
    for k in range(most):
        if np.linalg.norm(left) <= floor:
            break
        step = left - steps @ (left @ loadings)
        score = x @ step
        length = np.linalg.norm(score)
        steps[:, k], loadings[:, k] = step / length, score @ x / length
        fits[k] = score @ y / length
        left = left - fits[k] * loadings[:, k]
    return np.cumsum(steps * fits, axis=1)


def _fit_and_predict(x: Floats, y: Floats) -> Floats:
    """(rows of x, COMPONENTS), fitted on the first rows, which have a `y`."""
    fitted = x[: len(y)]
    spread, centre = fitted.std(axis=0), fitted.mean(axis=0)
    z = (x - centre) / np.where(spread > 1e-9 * np.abs(fitted).max(axis=0), spread, np.inf)
    coefficients = pls_coefficients(z[: len(y)], y - y.mean(), COMPONENTS[-1])
    raw: Floats = y.mean() + z @ coefficients[:, np.subtract(COMPONENTS, 1)]
    return raw


def _tamed(values: Floats, count: int, ranges: float = 2) -> Floats:
    """Clipped far outside the usual range of the first `count`, as a careful engineer would."""
    low, high = np.quantile(values[:count], [0.02, 0.98], axis=0, method="nearest")
    tamed: Floats = np.clip(values, low - ranges * (high - low), high + ranges * (high - low))
    return tamed


def _believed(values: Floats) -> Floats:
    """The sensor doubts far results. So each counts as the median, until such ones are common."""
    recent = pd.Series(values).rolling(REMEMBERED, min_periods=1)
    low, middle, high = (recent.quantile(share).to_numpy() for share in (0.05, 0.5, 0.95))
    return np.where((np.abs(values - middle) > 3 * (high - low)) & (high > low), middle, values)


def _refits(start: int, most: int) -> list[int]:
    """The numbers of known results at which PLS is fitted."""
    start = max(start, FEWEST)
    sizes = sorted({max(start * tenths // 10, FEWEST) for tenths in range(4, 11)})
    while sizes[-1] < most:
        sizes.append(sizes[-1] + max(min(sizes[-1], DEFAULT_WINDOW) // 10, 1))
    return sizes


class _Past:
    """The inputs, with gaps bridged by the last reading."""

    def __init__(self, rows: Rows, period: float | None) -> None:
        self.times, self.period = rows.times, period or 1.0
        held = pd.DataFrame(rows.values).where(np.isfinite(rows.values)).ffill().bfill().fillna(0)
        text = np.flatnonzero(is_word(held.to_numpy()).any(axis=0)).tolist()
        for tag in text:  # a switch for each of its commonest levels
            held[tag] = held[tag].where(
                held[tag].isin(held[tag].value_counts().index[:MOST_LEVELS])
            )
        held = pd.get_dummies(held, columns=text, dtype=float)
        # Measured from its first reading, a tag is exactly zero until it has moved.
        self.sums = np.zeros((len(rows) + 1, held.shape[1]))
        np.cumsum((held - held.iloc[0]).to_numpy(), axis=0, out=self.sums[1:])

    def means(self, times: Floats, edges: Ints) -> Floats:
        """(times, stretches × tags). A stretch without a row takes the row before it."""
        row = np.searchsorted(self.times, times, "right") - 1
        ago = np.maximum(edges - 0.5, 0) * self.period
        ends = np.searchsorted(self.times, self.times[row, None] - ago, "right")
        stop = np.maximum(ends[:, :-1], 1)
        begin = np.minimum(ends[:, 1:], stop - 1)
        means: Floats = (self.sums[stop] - self.sums[begin]) / (stop - begin)[..., None]
        return means.reshape(len(row), -1)
