"""The ensemble's members: what a genome means, and how NSDE evolves a team of them."""

import zlib
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from softsensor.arrays import Floats, Ints
from softsensor.models.comparison import tempered
from softsensor.models.dynamic.data import count_seen
from softsensor.models.dynamic.features import principal_directions
from softsensor.models.dynamic.material import Material
from softsensor.models.dynamic.online_ensemble import EnsembleDesign, OnlineEnsemble
from softsensor.models.dynamic.steps import Ranks, Splits, Steps, grow_trees, random_splits
from softsensor.models.elm import Layer
from softsensor.search.nsde import NSDE, front_numbers
from softsensor.search.workers import Workers

MEMBERS, POPULATION, GENERATIONS = 6, 16, 4
_LINEAR = 24  # nodes in a member, besides its steps
_TASK = 4  # candidates that are evaluated together
_JUDGED_BY = 300  # the latest lab results
_WORST_DIVERSE = 1.5  # times the best MSE. Beyond it, a candidate is different by being bad
_NO_LINEAR = 0.25  # the `linear` below which a member has only steps
_FAR = 1.5  # spans of the middle 98% of a feature's values, beyond which it is far out
_WARY = 30.0
_BRANCHES = 0.7  # the `kind` above which the steps are those of trees


class Genes(NamedTuple):
    """Each lies between 0 and 1."""

    lags: float  # which of the views it takes
    focus: float  # 0: all tags count alike; 1: the important ones count far more
    tags: float  # above a half, some tags are left out
    kind: float  # of steps: single ones, then products of up to three, then the branches of trees
    softness: float
    steps: float  # their size
    linear: float  # the size of the linear nodes
    memory: float
    bias: float
    bias_time: float
    noise: float


@dataclass(frozen=True)
class Team:
    design: EnsembleDesign
    front: Floats  # (n, 2) the error and diversity of NSDE's Pareto front
    chosen: Ints  # the members that are on it, as positions in `front`


def evolve_team(
    material: Material,
    steps: int,
    rivals: Floats,
    rng: np.random.Generator,
    workers: Workers,
    population: int = POPULATION,
    generations: int = GENERATIONS,
) -> Team:
    """Members with low errors under the real lab delays, unlike each other's and the `rivals'`.

    `rivals` are other models' errors on the latest examples, (models, examples). The last member
    is the best candidate that has only steps, and so stays sane when features are far out.
    """
    genome, size = _Genome(material, steps, int(rng.integers(2**31))), len(Genes._fields)
    search = NSDE(np.zeros(size), np.ones(size), rng, population=population)
    errors, tried = np.empty((0, genome.judged)), list[tuple[float, Floats]]()
    with workers.share(genome.errors) as evaluate:
        # With no other model, the ensemble gets their share of the work too.
        for _ in range(generations * (1 if len(rivals) else 3) + 1):
            trials = search.ask()
            new = np.concatenate(evaluate(np.split(trials, len(trials) // _TASK)))
            tried += zip(np.sum(tempered(new) ** 2, axis=1), trials, strict=True)
            errors = np.concatenate([errors, new])
            scores = _objectives(errors, rivals[:, -genome.judged :])
            kept = search.tell(scores)
            errors, scores = errors[kept], scores[kept]

    errors, picked = tempered(errors), list[int]()
    for _ in range(MEMBERS - 1):
        together = np.mean((errors + errors[picked].sum(axis=0)) ** 2, axis=1)
        together[picked] = np.inf
        picked.append(int(together.argmin()))
    _, bounded = min(tried, key=lambda one: (Genes(*one[1]).linear > _NO_LINEAR, one[0]))
    front = np.flatnonzero(front_numbers(scores) == 0)
    front = front[np.argsort(scores[front, 0], kind="stable")]
    chosen = np.flatnonzero(np.isin(front, picked))
    design = genome.design(np.vstack([search.points[picked], bounded]))
    return Team(design, np.abs(scores[front]), chosen)


def _objectives(errors: Floats, rivals: Floats) -> Floats:
    """MSE, and the mean correlation with the other sound candidates and with the rivals, less 1."""
    both = tempered(np.concatenate([errors, rivals]))
    sizes = np.linalg.norm(both, axis=1) + 1e-100
    alike = (both @ both.T / np.outer(sizes, sizes))[: len(errors)]
    mse = sizes[: len(errors)] ** 2 / errors.shape[1]
    sound = mse <= _WORST_DIVERSE * mse.min()
    others = [alike[:, : len(errors)][:, sound], alike[:, len(errors) :]][: 1 + bool(len(rivals))]
    diversity = 1 - np.mean([part.mean(axis=1) for part in others], axis=0)
    return np.column_stack([mse, -diversity * sound])


class _Genome:
    """Turns genes into members."""

    def __init__(self, material: Material, steps: int, seed: int) -> None:
        self._steps = steps  # nodes of that kind in each member
        self._material, self._latest = material, material.examples[-_JUDGED_BY:]
        self.judged = len(self._latest) * 3 // 4
        x = material.examples.x
        self._centre, spread = x.mean(axis=0), x.std(axis=0)
        self._spread = np.where(spread > 1e-7 * np.abs(self._centre) + 1e-100, spread, np.inf)
        # A switch that is seldom on has no middle range, and gets its whole one.
        self._usual: Floats = np.quantile(x - self._centre, [0.01, 0.99], axis=0)
        rare = self._usual[0] == self._usual[1]
        self._usual[:, rare] = np.quantile(x - self._centre, [0, 1], axis=0)[:, rare]
        sample = np.linspace(0, len(x) - 1, min(len(x), 500)).astype(int)
        self._ranks = Ranks((x[sample] - self._centre) * np.isfinite(self._spread))
        importance, self._branches = grow_trees(self._ranks.ranks, material.steady[sample], seed)
        self._weights = np.sqrt(material.weights * (importance + 1e-9)) + 1e-30

    def errors(self, genes: Floats) -> Floats:
        """(candidates, judged), each made knowing only the results that had been reported."""
        latest, ensemble = self._latest, OnlineEnsemble(self.design(genes))
        ensemble.fit(latest.sampled, latest.x, latest.y, count_seen(latest.sampled, latest.known))
        return ensemble.unseen(self.judged) - latest.y[-self.judged :]

    def design(self, genes: Floats) -> EnsembleDesign:
        material, s = self._material, self._material.fit.scales
        g = dict(zip(Genes._fields, genes.T, strict=True))
        linear, steps = zip(*(self._nodes(one) for one in genes), strict=True)
        noise = (s.noise + 0.05 * s.short + 0.003) * np.exp(2 * g["noise"] - 0.5)
        bias = s.short + s.long
        times = np.log([2 * s.short_time, s.long_time])
        lasts = np.exp(np.average(times, weights=[s.short, s.long] if bias else None))
        forgets = material.timed & (g["memory"] < 0.75)
        main = material.weights * material.views[-1]
        return EnsembleDesign(
            centre=self._centre,
            reach=self._usual + _FAR * np.outer([-1, 1], np.ptp(self._usual, axis=0)),
            wariness=_WARY * main / (main.sum() or 1) / self._spread**2,
            layer=Layer(np.hstack(linear), np.zeros(len(genes) * _LINEAR), "identity"),
            steps=Steps.join(steps),
            c=1 / (noise * _LINEAR),
            bias=bias * np.exp(4 * g["bias"] - 2) / noise,
            bias_time=lasts * np.exp(4 * g["bias_time"] - 2),
            memory=np.where(forgets, 60 * 200 ** g["memory"], np.inf),
            changes=material.changes,
            step=s.step,
            warp=material.fit.warp,
            variance=s.noise,
        )

    def _nodes(self, genes: Floats) -> tuple[Floats, Steps]:
        """The weights of a member's linear nodes, and its steps."""
        material, g = self._material, Genes(*genes.tolist())
        rng = np.random.default_rng(zlib.crc32(genes.tobytes()))
        view = material.views[min(int(g.lags * len(material.views)), len(material.views) - 1)]
        left_out = rng.random(material.tag.max() + 1)[material.tag] < 0.3 * (g.tags > 0.5)
        weights = view * self._weights ** (1.3 * g.focus) * np.where(left_out, 0.01, 1)
        weights /= weights.sum()
        if g.kind > _BRANCHES:
            some = rng.integers(self._branches.rank.shape[1], size=self._steps)
            splits = Splits(*(column[:, some] for column in vars(self._branches).values()))
        else:
            splits = random_splits(weights, g.kind / _BRANCHES, self._steps, rng)
        steps = self._ranks.steps(splits, 0.04 * 8**g.softness, _LINEAR * np.exp(5 * g.steps - 4))
        z = self._ranks.x.clip(*self._usual)[:, view] / self._spread[view]
        directions = principal_directions(z, weights[view], _LINEAR, 1e-6)
        linear = np.zeros((len(view), _LINEAR))
        linear[view, : directions.shape[1]] = directions / self._spread[view, None]
        size = np.exp(7 * g.linear - 5) if g.linear > _NO_LINEAR else 0.0
        return linear * np.sqrt(_LINEAR * size), steps
