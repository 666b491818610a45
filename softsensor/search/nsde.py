"""Non-dominated sorting differential evolution: DE/rand/1/bin with NSGA-II's survival.

Sorting and crowding follow Deb et al. (2002). Objectives are (n, 2), to minimise.
"""

from bisect import bisect_left

import numpy as np

from softsensor.arrays import Floats, Ints
from softsensor.search.sampling import scatter

MIN_POPULATION = 4  # a parent and its three partners


class NSDE:
    """Minimises two objectives in a box. For each generation: `ask`, then `tell`.

    The first generation is spread over the box and includes the rows of `start`.
    """

    def __init__(
        self,
        lower: Floats,
        upper: Floats,
        rng: np.random.Generator,
        *,
        population: int = 30,
        start: Floats | None = None,
        scale: float = 0.5,
        crossover: float = 0.7,
    ) -> None:
        if population < MIN_POPULATION:
            raise ValueError(f"population must be at least {MIN_POPULATION}, not {population}")
        self.lower, self.upper = np.array(lower, float), np.array(upper, float)
        self.scale, self.crossover = scale, crossover
        self._rng = rng
        self._asked = scatter(self.lower, self.upper, population, rng, start)
        self.points = self._asked[:0]  # the parents

    def ask(self) -> Floats:
        """A trial for each parent, (population, genes)."""
        if len(self.points):
            self._asked = self._vary()
        return self._asked

    def tell(self, objectives: Floats) -> Ints:
        """Take the objectives of the whole pool: the parents, then the trials just asked for.

        The parents' are given again because an objective such as diversity depends on the rest of
        the pool. Returns the positions in the pool of those that are now the parents.
        """
        pool = np.concatenate([self.points, self._asked])
        if objectives.shape != (len(pool), 2):
            raise ValueError(f"give two objectives for each of the {len(pool)} parents and trials")
        kept = select(objectives, len(self._asked))
        self.points = pool[kept]
        return kept

    def _vary(self) -> Floats:
        rng, parents = self._rng, self.points
        count, genes = parents.shape
        # Sorting random keys, with each parent's own put last, draws three distinct partners.
        partners = np.argsort(rng.random((count, count)) + np.eye(count), axis=1)[:, :3]
        base, plus, minus = parents[partners.T]
        mutants = np.clip(base + self.scale * (plus - minus), self.lower, self.upper)
        crossed = rng.random((count, genes)) < self.crossover
        crossed[np.arange(count), rng.integers(genes, size=count)] = True
        return np.where(crossed, mutants, parents)


def front_numbers(objectives: Floats) -> Ints:
    """0 for each point that none dominates, 1 for those that only these dominate, and so on."""
    numbers = [0] * len(objectives)
    # Taken by rising first aim, a point is dominated by a front only if by its latest member.
    latest: list[list[float]] = []
    points = objectives[:, ::-1].tolist()
    for index in np.lexsort(objectives.T[::-1]).tolist():
        numbers[index] = front = bisect_left(latest, points[index])
        latest[front : front + 1] = [points[index]]
    return np.array(numbers)


def crowding(objectives: Floats) -> Floats:
    """The room around each point of one front: infinite at its ends, and 0 for a repeat."""
    distance = np.zeros(len(objectives))
    order = np.lexsort(objectives.T)
    ranked = objectives[order]
    distinct = order[np.append(True, (ranked[1:] != ranked[:-1]).any(axis=1))]
    for aim in objectives.T:
        order = distinct[np.argsort(aim[distinct], kind="stable")]
        values = aim[order]
        if values[0] < values[-1] < np.inf:
            distance[order[1:-1]] += (values[2:] - values[:-2]) / (values[-1] - values[0])
            distance[order[[0, -1]]] = np.inf
    if len(distinct) == 1:
        distance[distinct] = np.inf
    return distance


def select(objectives: Floats, count: int) -> Ints:
    """The best `count` points: whole fronts first, then the least crowded of the next.

    A point with an objective that is not finite has failed, and comes after all the others.
    """
    objectives = np.where(np.isfinite(objectives).all(axis=1, keepdims=True), objectives, np.inf)
    numbers = front_numbers(objectives)
    order = np.argsort(numbers, kind="stable")
    if count >= len(order):
        return order
    last = numbers[order[count - 1]]
    whole, front = order[numbers[order] < last], np.flatnonzero(numbers == last)
    roomiest = np.argsort(-crowding(objectives[front]), kind="stable")
    return np.concatenate([whole, front[roomiest]])[:count]
