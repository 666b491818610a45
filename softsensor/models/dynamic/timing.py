"""AO's search for the dead times and spans of the main tags, all at once.

The usual stretches are coarse far back, and the scan sees one tag at a time, and only straight
lines. This finds what they miss. A stretch's ends have no gradient.
"""

import numpy as np

from softsensor.arrays import Floats, Ints
from softsensor.models.dynamic.data import KnownLag, TrainingData, TuningOptions
from softsensor.models.dynamic.dead_times import Stretch
from softsensor.models.dynamic.features import LaggedMeans
from softsensor.models.dynamic.kernel import NOISE_FLOOR, Terms, radial, time_terms
from softsensor.models.dynamic.kernel_fit import Fit
from softsensor.models.linalg import ridge_factor, solve_lower

_TAGS, _LEAST = 4, 0.1  # the most, and the least weight beside the main one's
_COARSE = 4  # rows in a stretch that is worth sharpening
_ENDS = 60  # that are tried for each tag
_FAVOUR = 1.0


class Timing:
    """How unlikely the lab results are, if each of a few tags acts over just one stretch.

    A point gives each stretch's move, in widths of its first guess, and then the log of each one's
    change in width.
    """

    def __init__(
        self, window: TrainingData, guess: LaggedMeans, weights: Floats, fit: Fit, changes: Floats
    ) -> None:
        self.size, self._guess, self._scales = 2 * len(weights), guess, fit.scales
        self._sizes, self._z = np.sqrt(weights / weights.sum()), fit.warp(window.values)
        self._in_time = time_terms(window.sampled, window.sampled, changes, np.float32)
        # Each tag's integral back to every lag that is tried, so that a point costs little.
        widths = guess.far - guess.near
        lags = np.linspace(guess.near - 2 * widths, guess.far + 2 * widths, _ENDS).clip(0)
        self._lags = lags = window.period * np.unique(np.rint(lags / window.period))
        between = (LaggedMeans(np.full(len(lags) - 1, t), lags[:-1], lags[1:]) for t in guess.tag)
        means = np.array([one.at(window.rows, window.sampled).T for one in between])
        sums = (means - means.mean(axis=2, keepdims=True)) * np.diff(lags)[:, None]
        self._sums = np.pad(np.cumsum(sums, axis=1), ((0, 0), (1, 0), (0, 0)))

    @classmethod
    def of(
        cls,
        window: TrainingData,
        features: LaggedMeans,
        fit: Fit,
        options: TuningOptions,
        changes: Floats,
    ) -> "Timing | None":
        """From each main tag's weightiest feature. None if those are sharp, or the user's."""
        weights = fit.radial + fit.linear
        by_tag = np.bincount(features.tag, weights).astype(float)
        tags = [tag for tag in np.argsort(-by_tag)[:_TAGS] if by_tag[tag] > _LEAST * by_tag.max()]
        guess = features[np.array([np.argmax(weights * (features.tag == tag)) for tag in tags])]
        given = any(options.lags[tag] != KnownLag() for tag in tags)
        if given or (guess.far - guess.near).max() < _COARSE * window.period:
            return None
        return cls(window, guess, by_tag[tags], fit, changes)

    def stretches(self, point: Floats) -> list[Stretch]:
        near, far = (self._lags[ends].tolist() for ends in self._ends(point))
        found = zip(self._guess.tag.tolist(), near, far, strict=True)
        return [Stretch(*one, _FAVOUR) for one in found]

    def __call__(self, point: Floats) -> float:
        (near, far), tags, s = self._ends(point), np.arange(len(self._sums)), self._scales
        x = (self._sums[tags, far] - self._sums[tags, near]).T
        x = (x * self._sizes / (x.std(axis=0) + 1e-100)).astype(np.float32, order="C")
        kernel = Terms(s, x @ x.T, radial(x, x, s.sharpness), *self._in_time).total()
        factor = ridge_factor(kernel, s.noise + NOISE_FLOOR)
        z = solve_lower(factor, self._z)
        # The size of the noise is left free, since the fit may have had no way to explain much.
        return float(len(z) / 2 * np.log(z @ z + 1e-30) + np.log(factor.diagonal()).sum())

    def _ends(self, point: Floats) -> tuple[Ints, Ints]:
        """As positions among the lags."""
        (move, change), widths = np.split(point, 2), self._guess.far - self._guess.near
        middle = self._guess.near + widths * (0.5 + 0.6 * move)
        half = widths * np.exp(change - 0.5) / 2
        near, far = np.abs(self._lags[:, None, None] - [middle - half, middle + half]).argmin(0)
        near = near.clip(max=len(self._lags) - 2)
        return near, np.maximum(far, near + 1)
