"""How close estimates are to the truth. Both are arrays of one shape, in the target's units."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from softsensor.arrays import Floats


def rmse(actual: ArrayLike, estimate: ArrayLike) -> float:
    """The root mean squared error."""
    return float(np.sqrt(np.mean(_errors(actual, estimate) ** 2)))


def mae(actual: ArrayLike, estimate: ArrayLike) -> float:
    """The mean absolute error."""
    return float(np.mean(_errors(actual, estimate)))


def mape(actual: ArrayLike, estimate: ArrayLike) -> float:
    """The mean absolute error in per cent of the actual value.

    It means nothing where that is zero, so those rows are left out. NaN if all of them are.
    """
    errors, size = _errors(actual, estimate), np.abs(np.asarray(actual, float))
    counted = size > np.finfo(float).eps * size.max()
    return float(100 * np.mean(errors[counted] / size[counted])) if counted.any() else np.nan


def r2(actual: ArrayLike, estimate: ArrayLike) -> float:
    """The share of the variance that is explained. NaN if the actual values never vary."""
    error, values = rmse(actual, estimate), np.asarray(actual, float)
    if not np.ptp(values, axis=0).any():
        return np.nan
    return float(1 - error**2 / np.var(values, axis=0).mean())


def hit_rate(actual: ArrayLike, estimate: ArrayLike, tolerance: float) -> float:
    """The share of estimates within `tolerance` of the actual value, the edge included."""
    # In binary, 0.4 - 0.3 is a little over 0.1.
    return float(np.mean(_errors(actual, estimate) <= tolerance * (1 + 1e-9)))


def hit_rates(
    actual: ArrayLike, estimate: ArrayLike, tolerances: Iterable[float]
) -> dict[float, float]:
    """The hit rate at each tolerance."""
    return {tolerance: hit_rate(actual, estimate, tolerance) for tolerance in tolerances}


def _errors(actual: ArrayLike, estimate: ArrayLike) -> Floats:
    a, b = np.asarray(actual, float), np.asarray(estimate, float)
    if a.shape != b.shape or not a.size:
        raise ValueError(f"need an estimate for each value, but got shapes {a.shape} and {b.shape}")
    errors: Floats = np.abs(a - b)
    return errors
