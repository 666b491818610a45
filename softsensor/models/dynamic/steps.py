"""Hidden nodes that switch on where a few features are high or low among their past values.

Their steps are placed by rank, and level off. So a node's output is bounded, however far a feature
goes outside its past range.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from softsensor.arrays import Floats, Ints

DEPTH = 3
"""The most steps in one node."""
_RANKS = np.linspace(0, 1, 33)
_TREES = 30


@dataclass(frozen=True)
class Steps:
    """Node j is `height[j]` times a product of ramps from 0 to 1, less `middle[j]`.

    Ramp k is `slope[k, j] x[feature[k, j]] + offset[k, j]`, cut off at 0 and 1.
    """

    feature: Ints  # (DEPTH, nodes)
    slope: Floats  # (DEPTH, nodes)
    offset: Floats  # (DEPTH, nodes)
    height: Floats  # (nodes,)
    middle: Floats  # (nodes,)

    def __call__(self, x: Floats) -> Floats:
        """(rows, features) to (rows, nodes)."""
        nodes = np.tile(self.height, (len(x), 1))
        for feature, slope, offset in zip(self.feature, self.slope, self.offset, strict=True):
            ramp = x.take(feature, axis=1)
            ramp *= slope
            ramp += offset
            nodes *= ramp.clip(0, 1, out=ramp)
        nodes -= self.middle
        return nodes

    @classmethod
    def join(cls, parts: Sequence["Steps"]) -> "Steps":
        columns = zip(*(vars(part).values() for part in parts), strict=True)
        return cls(*(np.concatenate(column, axis=-1) for column in columns))


@dataclass(frozen=True)
class Splits:
    """Where some nodes' steps stand. Each array is (DEPTH, nodes)."""

    feature: Ints
    rank: Floats  # from 0 to 1
    side: Floats  # 1: on above that rank; -1: on below it; 0: no step


class Ranks:
    """The features' past values, x, by rank. Equal values share their middle rank."""

    def __init__(self, x: Floats) -> None:
        self.x, self._values = x, np.quantile(x, _RANKS, axis=0).T
        self.ranks = np.empty_like(x)
        for column, quantiles in enumerate(self._values):
            values, which = np.unique(quantiles, return_inverse=True)
            ranks = np.bincount(which, _RANKS) / np.bincount(which)
            self.ranks[:, column] = np.interp(x[:, column], values, ranks)
            quantiles[:] = np.interp(_RANKS, ranks, values)

    def steps(self, splits: Splits, softness: float, variance: float) -> Steps:
        """Nodes whose ramps reach `softness` in rank to each side, with this variance in all."""
        low, high = (self._at(splits.feature, splits.rank + by) for by in (-softness, softness))
        side = splits.side * (high > low)
        slope = side / np.where(high > low, high - low, 1)
        offset = np.where(side, 0.5 - slope * (low + high) / 2, 1)
        ones = np.ones(slope.shape[1])
        nodes = Steps(splits.feature, slope, offset, ones, 0 * ones)(self.x)
        height = np.sqrt(variance / (nodes.var(axis=0).sum() + 1e-9))
        return Steps(splits.feature, slope, offset, height * ones, height * nodes.mean(axis=0))

    def _at(self, feature: Ints, rank: Floats) -> Floats:
        place = rank.clip(0, 1 - 1e-9) * (len(_RANKS) - 1)
        below = place.astype(np.int64)
        low, high = self._values[feature, below], self._values[feature, below + 1]
        values: Floats = low + (place - below) * (high - low)
        return values


def random_splits(weights: Floats, depth: float, count: int, rng: np.random.Generator) -> Splits:
    """Features are drawn by weight. `depth`, from 0 to 1, is how often a node has further steps."""
    shape = DEPTH, count
    further = np.arange(DEPTH)[:, None] <= rng.random(count) * depth * DEPTH
    feature = rng.choice(len(weights), shape, p=weights)
    return Splits(feature, rng.random(shape), rng.choice([-1.0, 1.0], shape) * further)


def grow_trees(ranks: Floats, y: Floats, seed: int) -> tuple[Floats, Splits]:
    """Each feature's importance in extra trees, and the branches near those trees' roots."""
    from sklearn.ensemble import ExtraTreesRegressor  # slow to import, and scoring needs none

    forest = ExtraTreesRegressor(_TREES, min_samples_leaf=3, max_features=0.3, random_state=seed)
    branches = [[(0, 0.0, 0.0)] * DEPTH]
    for tree in (one.tree_ for one in forest.fit(ranks, y).estimators_):
        paths: list[tuple[int, list[tuple[int, float, float]]]] = [(0, [])]
        for node, path in paths:  # which grows on the way
            if tree.feature[node] >= 0 and len(path) < DEPTH:
                below, above = (
                    [*path, (tree.feature[node], tree.threshold[node], side)] for side in (-1, 1)
                )
                paths += (tree.children_left[node], below), (tree.children_right[node], above)
                branches.append((above + branches[0])[:DEPTH])
    feature, rank, side = np.array(branches).T
    return forest.feature_importances_, Splits(feature.astype(np.int64), rank, side)
