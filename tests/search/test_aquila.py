import numpy as np
import pytest
from scipy.optimize import rosen

from softsensor.search.aquila import Aquila


def sphere(z):
    return np.sum(z**2, axis=1)


def rastrigin(z):
    return np.sum(z**2 + 10 - 10 * np.cos(2 * np.pi * z), axis=1)


def rosenbrock(z):
    return rosen(z.T + 1)


def fly(fitness, lower, upper, seed=0, **options):
    search = Aquila(np.array(lower), np.array(upper), np.random.default_rng(seed), **options)
    asked = []
    while not search.done:
        asked.append(search.ask())
        search.tell(fitness(asked[-1]))
    return search, np.concatenate(asked)


@pytest.mark.parametrize("dimensions", [2, 10])
@pytest.mark.parametrize("function", [sphere, rastrigin, rosenbrock])
def test_it_beats_random_search_on_shifted_functions(function, dimensions):
    ours, random = [], []
    for seed in range(100, 120):
        rng = np.random.default_rng([seed, 1])
        shift, box = rng.uniform(-4, 4, dimensions), np.full(dimensions, 5.0)
        search, asked = fly(lambda z, s=shift: function(z - s), -box, box, seed, population=20)
        ours.append(search.history[-1])
        random.append(function(rng.uniform(-5, 5, asked.shape) - shift).min())
    assert np.median(ours) < 0.6 * np.median(random)
    assert np.mean(np.less(ours, random)) >= 0.75


def test_moving_and_stretching_the_problem_does_the_same_to_the_search():
    _, plain = fly(lambda z: sphere(z - 0.3), [-1, -1], [1, 1], iterations=9)
    _, moved = fly(lambda z: sphere((z - 700) / 50 - 0.3), [650, 650], [750, 750], iterations=9)
    np.testing.assert_allclose((moved - 700) / 50, plain, atol=1e-9)


def test_it_keeps_to_its_box_and_budget_and_never_gets_worse():
    search, asked = fly(lambda z: sphere(z - 9), [0, 2], [1, 2], population=7, iterations=11)
    assert asked.shape == (7 * 12, 2)
    assert (asked >= [0, 2]).all() and (asked <= [1, 2]).all()
    assert search.history == sorted(search.history, reverse=True)
    assert search.history[-1] == sphere(asked - 9).min() == sphere(search.best[None] - 9)[0]


@pytest.mark.parametrize("step", [None, np.array([0.5, 1.0])])
@pytest.mark.parametrize("seed", range(5))
def test_a_bound_that_is_reached_widens_as_far_as_its_limit(seed, step):
    limits = np.array([-20.0, -8.0]), np.array([20.0, 8.0])
    search, asked = fly(
        lambda z: sphere(z - [12, -30]), [-5, -5], [5, 5], seed, limits=limits, step=step
    )
    np.testing.assert_allclose(search.best, [12, -8], atol=0.6)
    assert asked[:, 1].min() == -8
    assert step is None or not (asked % step).any()


def test_a_start_is_tried_first_and_failures_are_passed_over():
    def fitness(z):
        return np.where(z[:, 0] < 0.9, np.nan, z[:, 0])

    search, asked = fly(fitness, [0], [1], start=np.array([0.95]), population=3)
    assert asked[0] == 0.95
    assert 0.9 <= search.history[-1] < 0.95
