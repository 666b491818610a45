"""How large an estimate's error is likely to be, beside the usual.

    scale² = level² (a + b disagreement + c move²)

`level` is the size of the errors at this level of the target, `disagreement` the variance among the
blend's parts, and `move` how far the estimate has gone since the last lab result's sample. The last
two count against what is usual at that level.
"""

from dataclasses import dataclass, replace

import numpy as np

from softsensor.arrays import Floats, Ints

RESULTS = 300
"""The latest, from which the scale is learned."""
_SHARES = np.array([0.67, 0.25, 0.08])
_BAND, _MOST_BANDS = 20, 8  # results in each band of the target's level
_DOUBT = 5  # results' worth of belief that the level makes no difference
_LIMITS = 0.05, 20.0
# A scale is unusual if it is large, and well above a high quantile and all but one of the latest.
_MUCH, _ABOVE, _RARE, _LATELY = 2.5, 1.25, 0.96, 40


@dataclass(frozen=True)
class ErrorScale:
    levels: Floats  # rising
    sizes: Floats  # of the errors at those levels
    last: float  # the estimate for the latest result's sample
    factors: Floats  # (3,) a, b and c
    unusual: float = _MUCH

    @classmethod
    def of(cls, parts: Floats, weights: Floats, y: Floats, before: Ints) -> "ErrorScale":
        """From the parts' unseen estimates of y. Result `before[i]` was the last known at i."""
        estimates = weights @ parts
        errors = np.abs(estimates - y)
        usual = float(errors.mean()) or 1.0
        found = cls(*_by_level(estimates, errors / usual), float(estimates[-1]), _SHARES)
        level, terms = found._terms(parts, weights, estimates[before])
        # A few wild estimates must not set what is usual.
        means = np.minimum(terms, np.sort(terms)[:, [int(0.98 * len(y))]]).mean(axis=1)
        factors = _SHARES / np.maximum(means, [1, *[(0.03 * usual) ** 2] * 2])
        scales = level * np.sqrt(factors @ terms)
        rare, lately = np.sort(scales)[int(_RARE * len(y))], np.sort(scales[-_LATELY:])[-2:][0]
        return replace(found, factors=factors, unusual=max(_ABOVE * max(rare, lately), _MUCH))

    def __call__(self, parts: Floats, weights: Floats) -> Floats:
        """For each row of the parts' estimates, (parts, rows)."""
        level, terms = self._terms(parts, weights, self.last)
        scales: Floats = (level * np.sqrt(self.factors @ terms)).clip(*_LIMITS)
        return scales

    def _terms(self, parts: Floats, weights: Floats, last: Floats | float) -> tuple[Floats, Floats]:
        estimates = weights @ parts
        level, before = (np.interp(at, self.levels, self.sizes) for at in (estimates, last))
        disagreement = weights @ (parts - estimates) ** 2 / level**2
        move = (estimates - last) / np.maximum(level, before)
        return np.asarray(level), np.array([np.ones(len(move)), disagreement, move**2])


def _by_level(estimates: Floats, errors: Floats) -> tuple[Floats, Floats]:
    """The mean estimate and error in each band of the estimates."""
    count = min(max(len(errors) // _BAND, 2), _MOST_BANDS, len(errors))
    edges, order = np.arange(count + 1) * len(errors) // count, np.argsort(estimates, kind="stable")
    levels, sizes = np.add.reduceat([estimates[order], errors[order]], edges[:-1], 1) / np.diff(
        edges
    )
    sizes = np.maximum(sizes, _LIMITS[0]) ** (edges[1] / (edges[1] + _DOUBT))
    # Errors that grow toward the top go on growing beyond it.
    if count > 1 and sizes[-1] > sizes[-2] and levels[-1] > levels[-2]:
        levels, sizes = (np.append(one, 4 * one[-1] - 3 * one[-2]) for one in (levels, sizes))
    return levels, sizes
