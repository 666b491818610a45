"""AO's searches, which adjust a model's scales to the errors that it makes under real lab delays.

The likelihood judges each result as if the one before were already known. When results are late,
other scales can do better, and that error has no cheap gradient.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from softsensor.arrays import Floats, Ints
from softsensor.models.dynamic.kernel import (
    NOISE_FLOOR,
    PlantKernel,
    Scales,
    Terms,
    time_terms,
)
from softsensor.models.kernels import squared_distances
from softsensor.models.linalg import ridge_factor, solve_lower
from softsensor.search.aquila import Aquila
from softsensor.search.workers import Workers

SEARCHED = ("noise", "linear", "radial", "sharpness", "short", "short_time", "long", "drift_time")
POPULATION, ITERATIONS = 8, 9
EVALUATIONS = POPULATION * (ITERATIONS + 1)
REACH = 1.5
"""Each scale may move by e to this power, either way."""
_TRUST = 2.0  # results' worth of loss that a move by a factor of e has to save
_SPIKE = 4.0  # in mean squared errors; beyond it the loss grows only as the error does

Search = Callable[[Callable[[Floats], float], int, np.random.Generator, Workers], Aquila]


class DelayedError:
    """How badly rescaled kernels estimate each example from those known when it was sampled."""

    def __init__(
        self, kernel: PlantKernel, times: Floats, x: Floats, z: Floats, seen: Ints, excess: Floats
    ) -> None:
        self.scales, self.z, self.excess = kernel.scales, z, excess
        weighted = ((x - kernel.centre) * np.sqrt(kernel.weights)).astype(np.float32)
        places = kernel.place(x).astype(np.float32)
        self._linear = weighted @ weighted.T
        self._distances = np.abs(squared_distances(places, places))
        self._in_time = time_terms(times, times, kernel.changes, np.float32)
        self._judged = slice(len(z) // 4, None)
        self._known = np.arange(len(z)) < seen[self._judged, None]
        self._typical = float(np.mean(self.errors(np.zeros(len(SEARCHED))) ** 2)) + 1e-12

    def rescaled(self, point: Floats) -> Scales:
        pairs = zip(SEARCHED, np.exp(point).tolist(), strict=True)
        return replace(self.scales, **{name: getattr(self.scales, name) * by for name, by in pairs})

    def errors(self, point: Floats) -> Floats:
        s = self.rescaled(point)
        near = 1 / (1 + s.sharpness * self._distances)
        kernel = Terms(s, self._linear, near, *self._in_time).total()
        kernel[np.diag_indices(len(kernel))] += self.excess
        factor = ridge_factor(kernel, s.noise + NOISE_FLOOR)
        estimates = (factor[self._judged] * self._known) @ solve_lower(factor, self.z)
        return np.asarray(estimates - self.z[self._judged])

    def __call__(self, point: Floats) -> float:
        """Spikes count less than squared, and a move from the start has to earn its way."""
        squares = self.errors(point) ** 2 / self._typical
        loss = np.mean(2 * _SPIKE * (np.sqrt(1 + squares / _SPIKE) - 1))
        return float(loss * (1 + _TRUST * (point @ point) / len(squares)))


def minimise(
    objective: Callable[[Floats], float],
    size: int,
    rng: np.random.Generator,
    workers: Workers,
) -> Aquila:
    """AO in a cube around the origin, which is among its first points."""
    bound = np.full(size, REACH)
    start = np.zeros((1, size))
    search = Aquila(-bound, bound, rng, population=POPULATION, iterations=ITERATIONS, start=start)
    with workers.share(objective) as evaluate:
        while not search.done:
            search.tell(np.array(evaluate(list(search.ask()))))
    return search
