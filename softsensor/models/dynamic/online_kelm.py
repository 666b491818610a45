"""A KELM on a plant kernel that learns one example at a time."""

from dataclasses import dataclass

import numpy as np

from softsensor.arrays import Floats, Ints
from softsensor.models.dynamic.kernel import (
    NOISE_FLOOR,
    PlantKernel,
    Terms,
    decay,
    time_terms,
)
from softsensor.models.dynamic.warp import Warp
from softsensor.models.linalg import invert_factor, ridge_factor, solve_lower

_OUTLIER = 12.0  # squared error, in variances, beyond which a lone result counts less
_RUN = 3  # after so many large errors in a row, the next is no longer a surprise
_CACHED = 60_000  # kernel values worked on at a time
PANEL = 64  # rows in one piece of the factor


@dataclass(frozen=True)
class KELMDesign:
    """One kernel, and the maps of the target that share its factor. The first judges outliers."""

    kernel: PlantKernel
    warps: list[Warp]
    variance: float  # of an estimate's error, as a share of the mapped target's


class OnlineKELM:
    """With K = LLᵀ and z = L⁻¹y, example i's estimate from only the first m is L[i, :m] · z[:m].

    So the errors that it would have made live, under the real delays, come with the factor.
    """

    def __init__(self, design: KELMDesign) -> None:
        self.design, self._kernel = design, design.kernel
        self.release()

    @property
    def cache_bytes(self) -> int:
        return self.factor.nbytes

    def release(self) -> None:
        """Drop the factor. `predict` still works, and `fit` starts again."""
        self.factor = GrowingFactor()

    def fit(self, times: Floats, x: Floats, y: Floats, seen: Ints) -> None:
        """Take all examples, of which those already learned must come first.

        `seen[i]` of them were known when example i was sampled.
        """
        if not (done := len(self.factor)):
            none = np.empty((len(self.design.warps), 0))
            self._z = self._alpha = self.unseen = none  # `unseen`: each estimate at its sampling
            self._places = np.empty((self._kernel.metric.shape[1] + 2, 0))
            self._surprise = np.zeros(_RUN)
        self._times, self._x = times, x
        # One product of these with `_place` of any rows gives 1 + sharpness d².
        sharpness = self._kernel.scales.sharpness
        places, squares, ones = np.hsplit(self._place(x[done:]) * sharpness, [-2, -1])
        self._places = np.hstack([self._places, np.hstack([-2 * places, ones, squares + 1]).T])
        for start in range(done, len(y), PANEL):
            new = slice(start, min(start + PANEL, len(y)))
            self._extend(new, y[new], seen[new])
        self._live = self._fold(max([times.max(), *self._kernel.changes]), np.inf)

    def predict(self, times: Floats, x: Floats) -> Floats:
        """(warps, rows) in the target's units. No change of the plant may lie among `times`."""
        first = times.min()
        fold = self._live if first >= self._live.first else self._fold(first, times.max())
        places, sums = self._place(x), (x - self._kernel.centre) @ fold.linear
        step = _CACHED // len(self._times) + 1
        for start in range(0, len(x), step):
            kernel = places[start : start + step] @ self._places
            sums[start : start + step] += np.reciprocal(kernel, out=kernel) @ fold.radial
        s = self._kernel.scales
        sums = sums.T.reshape(-1, len(self._alpha), len(x))
        z = sums[0] + fold.level
        for side, gaps in enumerate([times - fold.first, fold.last - times][: len(fold.in_time)]):
            short = decay(gaps, s.short_time)
            in_time = np.array([short, short * gaps, decay(gaps, s.long_time)])
            z += fold.in_time[side] @ in_time + sums[side + 1] * decay(gaps, s.drift_time)
        if len(fold.among):
            z += self._alpha[:, fold.among] @ self._between(times, x, fold.among).T
        return self._in_units(z)

    def _in_units(self, z: Floats) -> Floats:
        pairs = zip(self.design.warps, z, strict=True)
        return np.array([warp.mean(row, self.design.variance) for warp, row in pairs])

    def _place(self, x: Floats) -> Floats:
        places = self._kernel.place(x)
        return np.column_stack([places, np.einsum("ij,ij->i", places, places), np.ones(len(x))])

    def _between(self, times: Floats, x: Floats, old: slice | Ints) -> Floats:
        k = self._kernel
        weighted = (x - k.centre) * k.weights
        linear = weighted @ self._x[old].T - (weighted @ k.centre)[:, None]
        radial = 1 / np.maximum(self._place(x) @ self._places[:, old], 1)
        return Terms(
            k.scales, linear, radial, *time_terms(times, self._times[old], k.changes)
        ).total()

    def _extend(self, new: slice, y: Floats, seen: Ints) -> None:
        kernel = self._between(self._times[new], self._x[new], slice(new.stop))
        left, solved = self.factor.solve(kernel[:, : new.start])
        errors = np.array([warp(y) for warp in self.design.warps]) - self._z @ left.T
        corner = self._corner(kernel[:, new] - left @ left.T, errors[0])
        inverse = invert_factor(corner.copy())
        rows, z = np.hstack([-inverse @ solved, inverse]), errors @ inverse.T
        self.factor.append(rows)
        self._z = np.hstack([self._z, z])
        self._alpha = np.hstack([self._alpha, np.zeros_like(z)]) + z @ rows
        known = np.hstack([left, corner]) * (np.arange(new.stop) < seen[:, None])
        self.unseen = np.hstack([self.unseen, self._in_units(self._z @ known.T)])

    def _corner(self, covariance: Floats, errors: Floats) -> Floats:
        """The new examples' factor, with more noise for each that is a lone outlier in its turn."""
        surprise = np.concatenate([self._surprise, errors])
        start, noise = 0, self._kernel.scales.noise + NOISE_FLOOR
        while True:
            corner = np.tril(ridge_factor(covariance.copy(), noise))
            surprise[_RUN + start :] = solve_lower(corner, errors)[start:] ** 2
            before = np.convolve(surprise[:-1], np.ones(_RUN) / _RUN, "valid")
            over = surprise[_RUN:] / (_OUTLIER * np.maximum(0.5 * before, 1))
            if not (over[start:] > 1).any():
                self._surprise = surprise[-_RUN:]
                return corner
            outlier = start + int(np.argmax(over[start:] > 1))
            covariance[outlier, outlier] += corner[outlier, outlier] ** 2 * (over[outlier] - 1)
            start = outlier + 1

    def _fold(self, first: float, last: float) -> "_Fold":
        k, s, times = self._kernel, self._kernel.scales, self._times
        before, after = times <= first, times > last
        steps = np.searchsorted(k.changes, np.minimum(times, first), "right")
        lasting = self._alpha * (before | after) * (1 + s.step * steps)
        columns, in_time = [lasting], []
        for side, gaps in [(before, first - times), (after, times - last)][: 1 + after.any()]:
            alpha, gaps = self._alpha * side, np.abs(gaps)
            columns.append(alpha * decay(gaps, s.drift_time))
            short = s.short / s.short_time * decay(gaps, s.short_time)
            factors = [short * (s.short_time + gaps), short, s.long * decay(gaps, s.long_time)]
            in_time.append(alpha @ np.transpose(factors))
        weights = np.concatenate(columns)
        drifts = np.arange(len(weights)) >= len(lasting)
        linear = (weights @ self._x - np.outer(weights.sum(axis=1), k.centre)) * k.weights
        return _Fold(
            first,
            last,
            level=lasting.sum(axis=1, keepdims=True),
            linear=linear.T * s.linear * np.where(drifts, s.linear_drift, 1),
            radial=np.ascontiguousarray(weights.T * s.radial * np.where(drifts, s.radial_drift, 1)),
            in_time=in_time,
            among=np.flatnonzero(~before & ~after),
        )


@dataclass(frozen=True)
class _Fold:
    """The output weights, summed up for rows between two times.

    An exponential decay splits at any time between a row and an example. So for the examples
    before `first`, and for those after `last`, all but the radial term collapse to a few numbers.
    """

    first: float
    last: float
    level: Floats  # (warps, 1)
    linear: Floats  # (features, columns): for each warp the lasting part, then each side's drift
    radial: Floats  # (n, columns)
    in_time: list[Floats]  # for each side, (warps, 3)
    among: Ints  # the examples between the two times, which are left out


class GrowingFactor:
    """L⁻¹ for K = LLᵀ, which grows by rows. It is kept in panels, so that growing copies little.

    With the inverse, both triangular solves are products, and one pass over memory does the two.
    That pass is most of what learning one example costs.
    """

    def __init__(self) -> None:
        self._panels: list[Floats] = []

    def __len__(self) -> int:
        return self._panels[-1].shape[1] if self._panels else 0

    @property
    def nbytes(self) -> int:
        return sum(panel.nbytes for panel in self._panels)

    def append(self, rows: Floats) -> None:
        """Add rows of L⁻¹, (count, len(self) + count)."""
        if self._panels and len(self._panels[-1]) + len(rows) <= PANEL:
            above = self._panels.pop()
            rows = np.concatenate([np.zeros((len(above), rows.shape[1])), rows])
            rows[: len(above), : above.shape[1]] = above
        self._panels.append(rows)

    def solve(self, rows: Floats) -> tuple[Floats, Floats]:
        """L⁻¹r and K⁻¹r for each row r of `rows`, (count, n)."""
        half, whole = np.zeros((2, *rows.shape))
        for panel in self._panels:
            count, end = panel.shape
            part = half[:, end - count : end] = rows[:, :end] @ panel.T
            whole[:, :end] += part @ panel
        return half, whole
