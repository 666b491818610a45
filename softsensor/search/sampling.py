"""A search's first generation."""

import numpy as np

from softsensor.arrays import Floats


def scatter(
    lower: Floats, upper: Floats, count: int, rng: np.random.Generator, start: Floats | None
) -> Floats:
    """A Latin hypercube of `count` points in the box, the first replaced by the rows of `start`."""
    strata = rng.permuted(np.tile(np.arange(count)[:, None], len(lower)), axis=0)
    points: Floats = lower + (upper - lower) * (strata + rng.random(strata.shape)) / count
    if start is not None:
        given = np.atleast_2d(start)[:count]
        points[: len(given)] = np.clip(given, lower, upper)
    return points
