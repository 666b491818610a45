"""Non-dominated sorting differential evolution: DE/rand/1/bin with NSGA-II's survival."""

import numpy as np

from softsensor.arrays import Floats, Ints
from softsensor.search.pareto import select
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
