"""The Aquila Optimizer (Abualigah et al., 2021), in a frame that follows the best point.

As published, the four moves mix positions with steps, which draws the search to the origin. Here
they act on coordinates centred on the best point, scaled by the population's spread around it and
mirrored at random, so that no place and no direction is favoured.
"""

import numpy as np

from softsensor.arrays import Floats
from softsensor.search.sampling import scatter

_LEVY_BETA, _LEVY_SIGMA = 1.5, 0.6966
_AT_BOUND = 0.02  # of the box's width


class Aquila:
    """Minimises in a box. Until `done`: `ask` for a generation, and `tell` its fitness.

    There are `iterations + 1` generations. The first is spread over the box and includes the rows
    of `start`. Given `limits`, a wider (lower, upper) box, a bound that the best point reaches is
    moved outward, as far as the limit. Given `step`, points are rounded to its multiples, so that
    a costly fitness can be remembered.
    """

    def __init__(
        self,
        lower: Floats,
        upper: Floats,
        rng: np.random.Generator,
        *,
        population: int = 15,
        iterations: int = 25,
        start: Floats | None = None,
        limits: tuple[Floats, Floats] | None = None,
        step: Floats | None = None,
    ) -> None:
        self.lower, self.upper = np.array(lower, float), np.array(upper, float)
        self.iterations = iterations
        self.history: list[float] = []  # the best fitness after each generation
        self._limits = limits or (self.lower, self.upper)
        self._rng, self._step = rng, step
        self.points = self._asked = scatter(self.lower, self.upper, population, rng, start)
        self.fitness = np.full(population, np.inf)

    @property
    def done(self) -> bool:
        return len(self.history) > self.iterations

    @property
    def best(self) -> Floats:
        point: Floats = self.points[np.argmin(self.fitness)]
        return point

    def ask(self) -> Floats:
        """The next generation, (population, dimensions)."""
        if self.history:
            self._asked = np.clip(self._widen(self._fly()), self.lower, self.upper)
        if self._step is not None:
            self._asked = np.rint(self._asked / self._step) * self._step
        return self._asked

    def tell(self, fitness: Floats) -> None:
        """Each agent keeps its new point only if it is better. NaN counts as a failure."""
        better = fitness < self.fitness
        self.points = np.where(better[:, None], self._asked, self.points)
        self.fitness = np.where(better, fitness, self.fitness)
        self.history.append(float(self.fitness.min()))

    def _fly(self) -> Floats:
        rng, shape, best = self._rng, self.points.shape, self.best
        elapsed = len(self.history) / self.iterations
        spread = np.sqrt(np.mean((self.points - best) ** 2, axis=0))
        # Without a floor the agents gather early, and their steps shrink to nothing with them.
        floor = (0.15 * (1 - elapsed) ** 3 + 1e-4) * (self.upper - self.lower)
        unit = np.maximum(spread, floor + np.finfo(float).tiny)
        agents = (self.points - best) / unit
        mean = agents.mean(axis=0)
        mirror = rng.choice([-1.0, 1.0], shape)
        u, v = rng.random((2, *shape))
        levy = _LEVY_SIGMA * rng.standard_normal(shape)
        levy /= np.abs(rng.standard_normal(shape)) ** (1 / _LEVY_BETA)

        if elapsed <= 2 / 3:
            angle = 1.5 * np.pi - 0.005 * np.arange(1, shape[1] + 1)
            spiral = mirror * (np.cos(angle) - np.sin(angle))
            high_soar = (1 - elapsed) * mirror * v + u * mean
            contour_glide = agents[rng.integers(shape[0], size=shape[0])] + u * spiral
            moves = high_soar, contour_glide
        else:
            motion, slope = 2 * v - 1, 2 * (1 - elapsed)
            low_flight = 0.1 * (2 * v - 1 - mean) - mirror * u
            swoop = motion * u * (1 - agents) - slope * levy
            moves = low_flight, swoop
        points: Floats = best + unit * np.where(rng.random((shape[0], 1)) < 0.5, *moves)
        return points

    def _widen(self, points: Floats) -> Floats:
        """Move the bounds that the best point has reached, and send half the agents there."""
        width, best = self.upper - self.lower, self.best
        near = np.maximum(_AT_BOUND * width, 0 if self._step is None else self._step)
        lower = self.lower - width / 2 * (best - self.lower < near)
        upper = self.upper + width / 2 * (self.upper - best < near)
        lower, upper = np.maximum(lower, self._limits[0]), np.minimum(upper, self._limits[1])
        gained = (upper - self.upper) - (self.lower - lower)
        self.lower, self.upper = lower, upper
        scouts = best + gained * self._rng.random(points.shape)
        sent = (gained != 0) & (np.arange(len(points)) % 2 == 0)[:, None]
        return np.where(sent, scouts, points)
