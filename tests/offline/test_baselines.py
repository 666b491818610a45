import numpy as np
import pytest
from scipy.signal import lfilter
from sklearn.cross_decomposition import PLSRegression

from softsensor.arrays import Rows
from softsensor.models.metrics import rmse
from softsensor.offline.baselines import (
    Samples,
    last_lab,
    mean_lab,
    no_inputs,
    pls,
    pls_coefficients,
)
from softsensor.sensor.records import BAD, SILENT

EVERY, LATE = 4, 2


def plant(seed=0, drift=0.0):
    """A linear plant with a dead time of three rows. Results come two samples late."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(1600, 4))
    y = 2 * np.roll(x[:, 0], 2) + 2 * np.roll(x[:, 0], 3) - x[:, 1] + 0.1 * rng.normal(size=len(x))
    y += drift * np.cumsum(rng.normal(size=len(x)))
    row = np.arange(EVERY, len(x), EVERY)
    samples = Samples(60.0 * row, np.maximum(np.arange(len(row)) - LATE, 0), y[row])
    return Rows(60.0 * np.arange(len(x)), x), samples


def error(samples, estimates):
    return rmse(samples.values[200:], estimates[200:])


@pytest.mark.parametrize("shape", [(60, 8), (12, 40)])
def test_coefficients_are_scikit_learns(shape):
    rng = np.random.default_rng(0)
    x = rng.normal(size=shape) @ rng.normal(size=(shape[1], shape[1]))
    y = x[:, 0] + rng.normal(size=len(x))
    ours = pls_coefficients(x - x.mean(axis=0), y - y.mean(), 7)
    for components in (1, 2, 4, 7):
        theirs = PLSRegression(components, scale=False).fit(x, y).coef_.ravel()
        np.testing.assert_allclose(ours[:, components - 1], theirs, rtol=1e-6, atol=1e-9)


def test_components_beyond_the_rank_give_least_squares():
    rng = np.random.default_rng(0)
    x = np.tile(rng.normal(size=(50, 2)), 3)
    y = rng.normal(size=50)
    np.testing.assert_allclose(pls_coefficients(x, y, 20)[:, -1], np.linalg.pinv(x) @ y)


def test_pls_finds_a_dead_time_and_comes_near_the_noise():
    rows, samples = plant()
    assert error(samples, pls(rows, samples, 200, 60.0)) < 0.12
    assert error(samples, pls(rows, samples, 200, None)) > 2


def test_the_bias_update_follows_what_no_input_shows():
    rows, samples = plant(drift=0.1)
    without = error(samples, pls(rows, samples, 200, 60.0, gains=[0.0]))
    assert error(samples, pls(rows, samples, 200, 60.0)) < 0.6 * without


@pytest.mark.parametrize("cut", [200, 219, 220, 221, 333])
def test_nothing_unknown_at_a_sample_changes_its_estimate(cut):
    rows, samples = plant(drift=0.1)
    values, results = rows.values.copy(), samples.values.copy()
    values[rows.times > samples.sampled[cut]] += 3
    results[samples.seen[cut] :] += 3
    altered = Samples(samples.sampled, samples.seen, results)
    before, after = pls(rows, samples, 198, 60.0), pls(Rows(rows.times, values), altered, 198, 60.0)
    np.testing.assert_allclose(after[: cut + 1], before[: cut + 1], rtol=1e-9)
    assert abs(after[cut + 1] - before[cut + 1]) > 0.1


def test_pls_is_not_wrecked_by_gaps_dead_tags_or_a_wild_reading():
    rows, samples = plant()
    rows.values[:, 3] = SILENT
    rows.values[::7, 2] = BAD
    rows.values[101 * EVERY, 1] = 1e6
    samples.values[120] = 1e4
    assert error(samples, pls(rows, samples, 200, 60.0)) < 0.5 * samples.values[200:].std()


def test_a_mistyped_result_among_few_costs_pls_little():
    rows, samples = plant()
    few = samples.only(np.arange(len(samples.values)) < 120)
    before = rmse(few.values[80:], pls(rows, few, 78, None)[80:])
    few.values[40] = 100
    assert rmse(few.values[80:], pls(rows, few, 78, None)[80:]) < 1.05 * before


def test_a_late_result_does_not_displace_a_newer_sample():
    samples = Samples(np.array([10, 30, 20, 40]), np.array([0, 1, 1, 3]), np.array([1, 3, 2, 4.0]))
    np.testing.assert_array_equal(last_lab(samples), [np.nan, 1, 1, 3])
    np.testing.assert_array_equal(mean_lab(samples), [np.nan, 1, 1, 2])


def wandering(count=900):
    """Noisy results of a level that keeps 95% of itself from one to the next. They come late."""
    rng, number = np.random.default_rng(0), np.arange(count)
    level = lfilter([np.sqrt(1 - 0.95**2)], [1, -0.95], rng.normal(size=count))
    values = 20 + level + 0.5 * rng.normal(size=count)
    return Samples(3600.0 * number, np.maximum(number - LATE, 0), values)


def test_with_no_inputs_the_sensor_comes_near_the_best_filter():
    samples, gain = wandering(), 0.44  # Kalman's, for these variances
    level = lfilter([gain], [1, -0.95 * (1 - gain)], samples.values - 20)
    best = error(samples, 20 + 0.95 ** (LATE + 1) * level[samples.seen - 1])
    assert 0.97 * best < error(samples, no_inputs(samples, 198)) < 1.03 * best
    assert best < 0.93 * error(samples, last_lab(samples))


@pytest.mark.parametrize("cut", [200, 248, 249, 250, 333])
def test_with_no_inputs_nothing_unknown_at_a_sample_changes_its_estimate(cut):
    samples = wandering(400)
    results = samples.values.copy()
    results[samples.seen[cut] :] += 2
    before = no_inputs(samples, 198)
    after = no_inputs(Samples(samples.sampled, samples.seen, results), 198)
    np.testing.assert_allclose(after[: cut + 1], before[: cut + 1], rtol=1e-9)
    assert abs(after[cut + 1] - before[cut + 1]) > 0.01


def test_with_no_inputs_a_run_of_mistyped_results_costs_little():
    samples, slipped = wandering(400), wandering(400)
    slipped.values[[10, 150, 151, 260, 261, 262]] *= 10
    assert error(samples, no_inputs(slipped, 198)) < 1.05 * error(samples, no_inputs(samples, 198))


@pytest.mark.parametrize("count", [5, 11, 1200])
def test_with_no_inputs_a_constant_is_held_however_few_results_are_known(count):
    number = np.arange(count)
    samples = Samples(60.0 * number, np.minimum(number, 9), np.full(count, 7.0))
    np.testing.assert_allclose(no_inputs(samples, 1)[1:], 7, rtol=1e-5)
