"""How the past of each input enters a model: as its means over stretches of time.

A few directions can stand for many such features. Their x is standardised, (n, features).
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from softsensor.arrays import Bools, Floats, Ints, Rows

_CACHED = 30_000  # values worked on at a time
_BEYOND = 1.0  # how far a feature may go past its tuning values, in spans of them


@dataclass(frozen=True)
class LaggedMeans:
    """Feature j is the mean of input `tag[j]` from `far[j]` to `near[j]` seconds ago."""

    tag: Ints  # (features,)
    near: Floats  # (features,)
    far: Floats  # (features,) above `near`
    bounds: Floats | None = None  # (features, 2) beyond which each is cut off
    level: Floats | None = None  # (features,) if not NaN, the input counts as 1 when it reads this

    def __getitem__(self, part: Bools | Ints) -> "LaggedMeans":
        return LaggedMeans(self.tag[part], self.near[part], self.far[part])

    def bounded(self, x: Floats) -> "LaggedMeans":
        """Kept near the values in `x`, so that no input can do much more than it was seen to do."""
        low, high = x.min(axis=0), x.max(axis=0)
        margin = _BEYOND * (high - low)
        return replace(self, bounds=np.column_stack([low - margin, high + margin]))

    @cached_property
    def reach(self) -> float:
        """How far back features look."""
        return float(self.far.max())

    def at(self, rows: Rows, times: Floats) -> Floats:
        """(times, features), as of the last row at or before each time.

        Each is a difference of the input's running integral, so its cost does not depend on its
        length, and rows may be irregular. Before the first row, that row's values hold.
        """
        x = np.empty((len(times), len(self.tag)))
        if not len(times):
            return x
        ends = self._ends
        last = np.maximum(rows.times.searchsorted(times, "right") - 1, 0)
        first = max(int(rows.times.searchsorted(rows.times[last.min()] - self.reach)) - 1, 0)
        clock = rows.times[first : last.max() + 1] - rows.times[first]
        values = rows.values[first : last.max() + 1].take(ends.tags, axis=1)
        if len(ends.coded):
            values[:, ends.coded] = values[:, ends.coded] == ends.levels
        origin = values[0].copy()
        values -= origin
        integral = values.copy()
        integral[1:] *= (clock[1:] - clock[:-1])[:, None]
        np.cumsum(integral, axis=0, out=integral)
        step = _CACHED // len(ends.lag) + 1
        for start in range(0, len(times), step):
            at = clock[last[start : start + step] - first] - ends.lags[:, None]
            row = clock.searchsorted(at)
            cell = (row * len(origin))[ends.lag] + ends.column[:, None]
            sums = integral.take(cell) - values.take(cell) * (clock[row] - at)[ends.lag]
            x[start : start + step] = (sums[ends.near] - sums[ends.far]).T
        x /= self.far - self.near
        x += origin[ends.column[ends.near]]
        return x if self.bounds is None else x.clip(self.bounds[:, 0], self.bounds[:, 1], out=x)

    @cached_property
    def _ends(self) -> "_Ends":
        level = np.full(len(self.tag), np.nan) if self.level is None else self.level
        inputs = np.tile([self.tag, np.nan_to_num(level, nan=np.inf)], 2)
        (tags, level), column = np.unique(inputs, axis=1, return_inverse=True)
        coded = np.flatnonzero(np.isfinite(level))
        lags, lag = np.unique(np.concatenate([self.near, self.far]), return_inverse=True)
        pairs, end = np.unique(lag * len(tags) + column, return_inverse=True)
        places = *np.divmod(pairs, len(tags)), *np.split(end, 2)
        return _Ends(tags.astype(np.int64), coded, level[coded], lags, *places)


@dataclass(frozen=True)
class _Ends:
    """The distinct ends of the features' stretches. Neighbouring stretches share theirs."""

    tags: Ints  # a category comes once for each of its levels
    coded: Ints  # the positions of those in `tags`
    levels: Floats  # (coded,)
    lags: Floats
    lag: Ints  # (ends,) positions in `lags`
    column: Ints  # (ends,) positions in `tags`
    near: Ints  # (features,) positions among the ends
    far: Ints


def principal_directions(x: Floats, weights: Floats, most: int, lost: float) -> Floats:
    """(features, k), keeping weighted distances but for a share `lost`, if `most` are enough."""
    z = x * np.sqrt(weights)
    variances, axes = np.linalg.eigh(z.T @ z)
    count = int(np.clip(np.sum(np.cumsum(variances) > lost * variances.sum()), 1, most))
    return _oriented(np.sqrt(weights)[:, None] * axes[:, ::-1][:, :count])


def steepest_directions(x: Floats, slopes: Floats, count: int) -> Floats:
    """(features, count), along which a function with these slopes changes most over the data.

    They are sized by that change, and the first gives a coordinate of unit variance.
    """
    covariance = x.T @ x / len(x) + 1e-6 * np.eye(x.shape[1])
    rows, sizes, _ = np.linalg.svd(slopes @ np.linalg.cholesky(covariance), full_matrices=False)
    return _oriented(slopes.T @ rows[:, :count] / (sizes[0] or 1))


def _oriented(directions: Floats) -> Floats:
    """With signs that do not depend on the linear algebra library."""
    return directions * np.where(directions.sum(axis=0) < 0, -1.0, 1.0)
