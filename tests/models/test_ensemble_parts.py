"""Steps, the weighing of a blend's parts, and the scale of its errors."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.stats import rankdata
from sklearn.ensemble import ExtraTreesRegressor

from softsensor.models.dynamic.error_scale import ErrorScale
from softsensor.models.dynamic.steps import Ranks, Splits, grow_trees, random_splits
from softsensor.models.dynamic.weighing import Weighing


@pytest.fixture
def x():
    rng = np.random.default_rng(0)
    return np.column_stack([rng.normal(size=900), rng.lognormal(size=900), rng.random(900) < 0.3])


def test_ranks_agree_with_scipy(x):
    np.testing.assert_allclose(Ranks(x).ranks, rankdata(x, axis=0) / len(x), atol=0.03)


def test_steps_have_the_variance_asked_for_and_level_off(x):
    splits = random_splits(np.full(3, 1 / 3), 1, 50, np.random.default_rng(1))
    steps = Ranks(x).steps(splits, 0.1, 7.0)
    assert steps(x).var(axis=0).sum() == pytest.approx(7)
    np.testing.assert_allclose(steps(x).mean(axis=0), 0, atol=1e-12)
    np.testing.assert_array_equal(steps(x.max(axis=0)[None] + 1), steps(np.full((1, 3), 1e12)))


def test_a_step_stands_at_its_rank_whatever_the_units(x):
    splits = Splits(np.ones((3, 1), int), np.full((3, 1), 0.8), np.array([[1.0], [0], [0]]))
    for column in x, np.log(x.clip(1e-9)):
        nodes = Ranks(column).steps(splits, 0.02, 1.0)(column)
        assert (nodes > nodes.min()).mean() == pytest.approx(0.22, abs=0.02)


def test_branches_are_nodes_of_scikit_learns_trees(x):
    ranks = Ranks(x).ranks
    y = (ranks[:, 0] > 0.5) * x[:, 2]
    importance, splits = grow_trees(ranks, y, 3)
    forest = ExtraTreesRegressor(30, min_samples_leaf=3, max_features=0.3, random_state=3)
    nodes = {row.tobytes() for row in forest.fit(ranks, y).decision_path(ranks)[0].T.toarray() > 0}
    above = ranks.astype(np.float32)[:, splits.feature] > splits.rank
    branches = ((above == (splits.side > 0)) | (splits.side == 0)).all(axis=1)
    assert branches.shape[1] > 100 and all(one.tobytes() in nodes for one in branches.T)
    assert importance[1] < 0.05


def errors_of(seed, sizes, count=1000):
    rng = np.random.default_rng(seed)
    return rng.normal(size=count) * 0.3 + np.array(sizes)[:, None] * rng.normal(
        size=(len(sizes), count)
    )


@pytest.mark.parametrize("seed", range(3))
def test_with_many_results_the_weights_are_nearly_the_best_mix(seed):
    errors = errors_of(seed, [0.5, 0.6, 0.55, 0.7, 0.5, 0.6, 0.7])
    errors[:4] = errors[0] + 0.1 * errors[:4]  # the KELMs are alike, so together count once

    def mse(weights):
        return np.mean((weights @ errors) ** 2)

    whole = {"type": "eq", "fun": lambda weights: weights.sum() - 1}
    best = minimize(mse, np.full(7, 1 / 7), bounds=[(0, 1)] * 7, constraints=whole).fun
    weights = Weighing().weights(errors, 2, np.zeros(1000))
    assert weights.min() >= 0 and weights.sum() == pytest.approx(1)
    assert mse(weights) < 1.02 * best


@pytest.mark.parametrize("ahead", [slice(4), slice(4, None)])
def test_blending_costs_nothing_where_one_part_is_far_ahead(ahead):
    errors = errors_of(0, [3.0] * 8, 60)
    errors[ahead] = errors_of(0, [0.05] * 4, 60)
    assert Weighing().weights(errors, 2, np.zeros(60))[ahead].sum() > 0.99


def test_the_scale_grows_with_the_level_the_disagreement_and_the_move():
    rng, weights = np.random.default_rng(0), np.full(2, 0.5)
    y = np.exp(np.sin(np.arange(300) / 9) * 2)
    parts = y * (1 + 0.1 * rng.normal(size=300)) + 0.02 * rng.normal(size=(2, 300))
    scale = ErrorScale.of(parts, weights, y, np.maximum(np.arange(300) - 1, 0))
    calm, split, moved = replace(scale, last=0.3)(np.array([[0.3, 0.2, 3], [0.3, 0.4, 3]]), weights)
    middle, high = (replace(scale, last=at)(np.full((2, 1), at), weights)[0] for at in (3.0, 6.0))
    assert split > 2 * calm and moved > 1.5 * middle and high > middle > 3 * calm
