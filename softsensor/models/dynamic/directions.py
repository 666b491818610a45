"""Few directions that stand for many features. Features are standardised, (n, features)."""

import numpy as np

from softsensor.arrays import Floats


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
