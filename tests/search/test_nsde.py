import numpy as np
import pytest
from pymoo.algorithms.moo.nsde import NSDE as PeerNSDE
from pymoo.indicators.hv import HV
from pymoo.optimize import minimize
from pymoo.problems import get_problem
from pymoo.util.nds.non_dominated_sorting import NonDominatedSorting

from softsensor.search.nsde import NSDE, crowding, front_numbers, select


@pytest.mark.parametrize("name", ["zdt1", "zdt2"])
def test_hypervolume_is_as_good_as_pymoo_s_at_equal_budget(name):
    problem, volume = get_problem(name), HV(ref_point=np.array([1.1, 1.1]))
    ours, peers = [], []
    for seed in range(3):
        search = NSDE(problem.xl, problem.xu, np.random.default_rng(seed), population=100)
        scores = np.empty((0, 2))
        for _ in range(150):
            scores = np.concatenate([scores, problem.evaluate(search.ask())])
            scores = scores[search.tell(scores)]
        np.testing.assert_array_equal(scores, problem.evaluate(search.points))
        ours.append(volume(scores))
        peers.append(volume(minimize(problem, PeerNSDE(), ("n_eval", 15_000), seed=seed).F))
    assert np.mean(ours) >= 0.98 * np.mean(peers)
    assert min(ours) >= 0.97 * volume(problem.pareto_front())


@pytest.mark.parametrize("levels", [1, 3, 10, 1000])
def test_fronts_match_pymoo_s_with_ties_and_repeats(levels):
    for seed in range(20):
        points = np.random.default_rng(seed).integers(levels, size=(40, 2)).astype(float)
        _, expected = NonDominatedSorting().do(points, return_rank=True)
        np.testing.assert_array_equal(front_numbers(points), expected)


def test_crowding_keeps_the_ends_and_gives_repeats_nothing():
    points = np.array([[0, 4], [1, 2], [1, 2], [3, 1], [4, 0], [4, 0]], float)
    np.testing.assert_array_equal(crowding(points), [np.inf, 1.5, 0, 1.25, np.inf, 0])
    assert set(select(points, 3)) == {0, 1, 4}
    np.testing.assert_array_equal(crowding(np.ones((3, 2))), [np.inf, 0, 0])


def test_failed_points_are_selected_last():
    points = np.array([[np.nan, 0], [5, 5], [-np.inf, 1], [6, 6]])
    assert list(select(points, 3)[:2]) == [1, 3]


def test_a_trial_always_crosses_one_gene_from_three_other_parents():
    rng = np.random.default_rng(0)
    parents = rng.uniform(-1, 1, (4, 6))
    search = NSDE(np.full(6, -9), np.full(6, 9), rng, population=4, start=parents, crossover=0)
    search.tell(np.zeros((4, 2)))
    for _ in range(20):
        for index, trial in enumerate(search.ask()):
            [gene] = np.flatnonzero(trial != parents[index])
            a, b, c = np.delete(parents[:, gene], index)
            steps = np.abs(trial[gene] - [a, b, c])
            assert np.isclose(steps, 0.5 * np.abs([b - c, a - c, a - b])).any()


def test_misuse_is_explained():
    box, rng = (np.zeros(2), np.ones(2)), np.random.default_rng(0)
    with pytest.raises(ValueError, match="at least 4"):
        NSDE(*box, rng, population=3)
    with pytest.raises(ValueError, match="30 parents and trials"):
        NSDE(*box, rng).tell(np.zeros((30, 3)))
