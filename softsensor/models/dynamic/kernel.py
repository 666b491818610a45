"""A kernel over features and time, for a plant whose behaviour drifts.

    K = 1 + (linear + radial) (1 + steps) + (linear_drift linear + radial_drift radial) drift
          + short + long

`linear` is a weighted inner product of the features, and `radial` is 1 / (1 + d²) in a learned
metric. `short` (Matérn 3/2) and `long` (exponential) depend on time alone: they are the bias
update. `drift` (exponential in time) lets the relation itself wander, and `steps` lets it jump.
"""

from dataclasses import dataclass

import numpy as np

from softsensor.arrays import Floats
from softsensor.models.kernels import squared_distances
from softsensor.models.linalg import Matrix

FAR = 30.0
"""Time constants after which nothing is left. Smaller numbers would only slow the processor."""
NOISE_FLOOR = 2e-4
"""Keeps the kernel positive definite in float32."""


@dataclass(frozen=True)
class Scales:
    """The size of each term, as a share of the target's variance, and its time in seconds."""

    noise: float
    linear: float
    radial: float
    sharpness: float  # multiplies d²
    short: float
    short_time: float
    long: float
    long_time: float
    linear_drift: float  # relative to the term that drifts
    radial_drift: float
    drift_time: float
    step: float  # likewise, for each known change of the plant


@dataclass(frozen=True)
class Terms:
    """The parts of the kernel between two sets of examples, each (n, m) and of unit size."""

    scales: Scales
    linear: Matrix
    radial: Matrix
    gaps: Matrix  # in seconds
    steps: Matrix | float  # how many changes both examples come after

    def in_time(self) -> tuple[Matrix, Matrix, Matrix]:
        """The short, long and drift factors."""
        s = self.scales
        short = decay(self.gaps, s.short_time)
        short *= self.gaps * (1 / s.short_time) + 1
        return short, decay(self.gaps, s.long_time), decay(self.gaps, s.drift_time)

    def total(self, in_time: tuple[Matrix, Matrix, Matrix] | None = None) -> Matrix:
        """Their sum, without the noise."""
        s, (short, long, drift) = self.scales, in_time or self.in_time()
        lasting = 1 + s.step * self.steps
        kernel: Matrix = (s.linear * s.linear_drift * drift + s.linear * lasting) * self.linear
        kernel += (s.radial * s.radial_drift * drift + s.radial * lasting) * self.radial
        kernel += s.short * short
        kernel += s.long * long
        kernel += lasting
        return kernel


@dataclass(frozen=True)
class PlantKernel:
    centre: Floats  # (features,)
    weights: Floats  # (features,) of the inner product
    metric: Floats  # (features, k): d is the distance between (x - centre) @ metric
    scales: Scales
    changes: Floats  # times at which the plant changed, rising

    def place(self, x: Floats) -> Floats:
        """Coordinates in the radial term's metric, (n, k)."""
        return (x - self.centre) @ self.metric


def decay(gaps: Matrix, time: float) -> Matrix:
    exponent = gaps * (-1 / time)
    factor: Matrix = np.exp(np.maximum(exponent, -FAR, out=exponent), out=exponent)
    return factor


def radial(a: Matrix, b: Matrix, sharpness: float) -> Matrix:
    """1 / (1 + sharpness ‖a - b‖²): a mixture of RBF kernels of all widths."""
    kernel = np.abs(squared_distances(a, b, sharpness))
    kernel += 1
    return np.asarray(np.reciprocal(kernel, out=kernel))


def time_terms(
    a: Floats, b: Floats, changes: Floats, dtype: type = np.float64
) -> tuple[Matrix, Matrix | float]:
    """The `gaps` and `steps` between two sets of times."""
    gaps: Matrix = np.abs(a[:, None] - b).astype(dtype, copy=False)
    if not len(changes):
        return gaps, 0.0
    after: list[Matrix] = [
        np.searchsorted(changes, times, "right").astype(dtype) for times in (a, b)
    ]
    return gaps, np.minimum.outer(*after)
