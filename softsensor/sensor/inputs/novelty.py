"""How the inputs move together, and whether a row is unlike those that were trained on."""

from dataclasses import dataclass

import numpy as np

from softsensor.arrays import Bools, Floats
from softsensor.sensor.inputs.imputation import conditional_means

_FOLDS = 5
_EXPLAINED = 0.9
_SHRINKAGES = np.array([0.001, 0.003, 0.01, 0.03, 0.1, 0.2, 0.4, 0.7, 0.95])
_HEADROOM = 2.0
_MOST_BLAMED = 3


@dataclass(frozen=True)
class NoveltyModel:
    """Each array has an entry for each input, unless it says otherwise."""

    known: Bools  # it had readings to learn from
    mean: Floats
    scale: Floats
    low: Floats  # its familiar range
    high: Floats
    precision: Floats  # (inputs, inputs) the inverse of the correlation matrix
    axes: Floats  # (inputs, inputs) the principal components, in columns
    weights: Floats  # (inputs, 2) turn squared scores into T² and SPE, each over its limit

    def standardise(self, values: Floats) -> Floats:
        return (values - self.mean) / self.scale * self.known

    def outside(self, values: Floats) -> Bools:
        return (values < self.low) | (values > self.high)

    def shares(self, moves: Floats) -> Bools:
        """Whether the other tags' moves account for at least half of each tag's."""
        z = moves / self.scale * self.known
        shared: Bools = np.abs(self._unexplained(z)) < 0.5 * np.abs(z)
        return shared

    def discord(self, values: Floats) -> Floats:
        """Each row's SPE over its limit: how far its readings are from moving together."""
        scores = np.nan_to_num(self.standardise(values)) @ self.axes
        spe: Floats = scores**2 @ self.weights[:, 1]
        return spe

    def oddness(self, values: Floats) -> Floats:
        """How far each reading is from what the others suggest, or beyond its range, squared.

        It is in standard deviations.
        """
        z = self.standardise(values)
        return np.maximum(self._unexplained(z) ** 2, self.outside(values) * z**2 / 4)

    def _unexplained(self, z: Floats) -> Floats:
        """The part of each standardised value that the other tags do not account for."""
        own: Floats = z @ self.precision / self.precision.diagonal()
        return own

    def blame(self, values: Floats, measured: Bools) -> Bools:
        """The `measured` tags that make each row unfamiliar.

        A tag's part in T² and SPE is how far they would fall if it alone were put right, which
        spreads less blame to its neighbours than its plain contribution does.
        """
        blamed = self.outside(values) & measured
        scores = self.standardise(values) @ self.axes
        odd = (scores**2 @ self.weights > 1).any(axis=1)
        if odd.any():
            weights = self.weights.sum(axis=1)
            parts = (scores[odd] * weights @ self.axes.T) ** 2 / (self.axes**2 @ weights)
            parts *= measured[odd]
            top = np.sort(parts, axis=1)[:, -_MOST_BLAMED:]
            blamed[odd] |= (parts >= top[:, :1] * (1 - 1e-9)) & (parts > 0.6 * top[:, -1:])
        return blamed


def learn_novelty(
    values: Floats, independent: Floats, latest: Floats | None = None
) -> NoveltyModel:
    """From rows (n, inputs) in time order, with NaN for readings that are not to be used.

    Neighbouring rows are alike, so the shrinkage and the limits are set on held-out blocks, and
    widened where the rows are worth few `independent` (inputs,) ones. Most of the `latest` rows
    will be familiar, however few they are among the rest.
    """
    known = np.isfinite(values).sum(axis=0) > 0
    values = np.where(known, values if len(values) else np.zeros((1, len(known))), 0.0)
    mean, spread = np.nanmean(values, axis=0), np.nanstd(values, axis=0)
    low, high = np.nanmin(values, axis=0), np.nanmax(values, axis=0)
    scale = np.where(spread > 1e-9 * np.abs(mean), spread, np.where(mean, 0.01 * np.abs(mean), 1.0))
    margin = np.where(
        known, np.where(high > low, (2 + 6 / independent) * scale, 0.1 * scale), np.inf
    )
    z = _complete((values - mean) / scale)

    folds = []
    for block in np.array_split(np.arange(len(z)), _FOLDS) if len(z) >= 4 * _FOLDS else ():
        rest = np.delete(z, block, axis=0)
        variances, axes = _components(rest)
        folds.append((variances, ((z[block] - rest.mean(axis=0)) @ axes) ** 2))
    shrinkage = min(_SHRINKAGES[::-1], key=lambda s: sum(_surprise(*fold, s) for fold in folds))
    variances, axes = _components(z)
    kept = int(np.searchsorted(np.cumsum(variances), _EXPLAINED * variances.sum())) + 1
    peaks = [np.quantile(s @ _weights(v, kept, shrinkage), 0.99, axis=0) for v, s in folds]
    # The worst block is left out, since it may hold a fault that no check found.
    headroom = _HEADROOM + 8 / np.median(independent)
    limits = headroom * np.sort(peaks, axis=0)[-2] if peaks else np.full(2, 1e12)
    limits = np.maximum(limits, [kept + 6 * np.sqrt(2 * kept) + 10, 0.05])
    precision = axes / _shrink(variances, shrinkage) @ axes.T
    weights = _weights(variances, kept, shrinkage)
    if latest is not None:
        lately = ((latest - mean) / scale * known @ axes) ** 2 @ weights
        limits = np.maximum(limits, _HEADROOM * np.quantile(lately, 0.75, axis=0))
    return NoveltyModel(
        known, mean, scale, low - margin, high + margin, precision, axes, weights / limits
    )


def _complete(z: Floats) -> Floats:
    """Fills the gaps in standardised rows, by turns with estimating their correlation."""
    gaps = np.isnan(z)
    z = np.where(gaps, 0.0, z)
    for _ in range(4 if gaps.any() else 0):
        precision = np.linalg.inv(z.T @ z / len(z) + np.diag(0.003 + 0.1 * gaps.mean(axis=0)))
        z = conditional_means(z, gaps, np.zeros_like(z), precision)[0]
    return z


def _components(z: Floats) -> tuple[Floats, Floats]:
    centred = z - z.mean(axis=0)
    variances, axes = np.linalg.eigh(centred.T @ centred / len(z))
    return np.maximum(variances[::-1], 0.0), np.ascontiguousarray(axes[:, ::-1])


def _shrink(variances: Floats, shrinkage: float) -> Floats:
    return (1 - shrinkage) * variances + shrinkage


def _surprise(variances: Floats, squares: Floats, shrinkage: float) -> float:
    """The negative log-likelihood of held-out rows, but for constants."""
    shrunk = _shrink(variances, shrinkage)
    return float(np.sum(np.log(shrunk) + squares.mean(axis=0) / shrunk))


def _weights(variances: Floats, kept: int, shrinkage: float) -> Floats:
    major = np.arange(len(variances)) < kept
    return np.column_stack([major / _shrink(variances, shrinkage), ~major])
