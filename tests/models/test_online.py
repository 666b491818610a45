"""The online models and their likelihood, against plain dense algebra."""

import numpy as np
import pytest
from scipy.optimize import approx_fprime
from scipy.stats import multivariate_normal
from sklearn.gaussian_process.kernels import Matern, RationalQuadratic

from softsensor.models.dynamic.kernel import NOISE_FLOOR, PlantKernel, Scales
from softsensor.models.dynamic.kernel_fit import Posterior, Sample
from softsensor.models.dynamic.online_ensemble import STRIDE, EnsembleDesign, OnlineEnsemble
from softsensor.models.dynamic.online_kelm import KELMDesign, OnlineKELM
from softsensor.models.dynamic.steps import Ranks, random_splits
from softsensor.models.dynamic.warp import Warp
from softsensor.models.elm import random_layer

SCALES = Scales(0.3, 0.5, 0.8, 0.4, 0.2, 3.0, 0.1, 40.0, 0.2, 0.3, 25.0, 0.6)
CHANGES = np.array([70.5])
COUNT = 150


@pytest.fixture
def examples():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(COUNT, 4))
    y = 5 + np.sin(x[:, 0]) + x[:, 1] + 0.1 * rng.normal(size=COUNT)
    return np.arange(COUNT) + rng.random(COUNT), x, y, np.maximum(np.arange(COUNT) - 3, 0)


def dense(s, times, a, b):
    """The kernel of the docstring, from scikit-learn's parts."""

    def in_time(scale, nu):
        return Matern(scale * np.sqrt(2 * nu), nu=nu)(times[:, None])

    linear = s.linear * a @ a.T
    radial = s.radial * RationalQuadratic(np.sqrt(0.5 / s.sharpness), alpha=1)(b)
    steps = np.outer(times > CHANGES[0], times > CHANGES[0])
    drifting = (s.linear_drift * linear + s.radial_drift * radial) * in_time(s.drift_time, 0.5)
    bias = s.short * in_time(s.short_time, 1.5) + s.long * in_time(s.long_time, 0.5)
    return (1 + linear + radial) * (1 + s.step * steps) + drifting + bias


def conditioned(kernel, noise, z, row, known):
    inverse = np.linalg.inv(kernel[:known, :known] + noise * np.eye(known))
    return kernel[row, :known] @ inverse @ z[:known]


def kelm_of(y):
    metric = np.random.default_rng(1).normal(size=(4, 3))
    kernel = PlantKernel(np.full(4, 0.1), np.array([0.4, 0.3, 0.2, 0.1]), metric, SCALES, CHANGES)
    return OnlineKELM(KELMDesign(kernel, [Warp.of(y)], 0.0)), kernel


@pytest.mark.parametrize("span", [(160, 200), (-5, 70), (71, 170), (100, 100.1)])
def test_kelm_equals_the_dense_solve_at_any_time(examples, span):
    times, x, y, seen = examples
    model, kernel = kelm_of(y)
    for count in (1, 2, 70, 71, COUNT):
        model.fit(times[:count], x[:count], y[:count], seen[:count])
    when, rows = np.linspace(*span, 9), np.random.default_rng(2).normal(size=(9, 4))
    both = np.vstack([x, rows]) - kernel.centre
    full = dense(SCALES, np.r_[times, when], both * np.sqrt(kernel.weights), both @ kernel.metric)
    warp, noise = Warp.of(y), SCALES.noise + NOISE_FLOOR
    expected = conditioned(full, noise, warp(y), slice(COUNT, None), COUNT)
    np.testing.assert_allclose(model.predict(when, rows)[0], warp.mean(expected), rtol=1e-9)
    for i in (0, 10, 72, 149):
        live = warp.mean(conditioned(full, noise, warp(y), i, seen[i]))
        assert model.unseen[0, i] == pytest.approx(live, rel=1e-9)


def test_kelm_discounts_a_lone_outlier_but_follows_a_lasting_shift(examples):
    times, x, y, seen = examples

    def moved(shifted):
        model, _ = kelm_of(y)
        model.fit(times, x, y + 100 * (np.arange(COUNT) >= COUNT - shifted), seen)
        return model.predict(times[-1:], x[-1:])[0, 0] - y[-1]

    assert abs(moved(1)) < 1
    assert moved(8) > 70


@pytest.mark.parametrize("cuts", [(COUNT,), (1, 2, 69, 72, 100, COUNT)])
@pytest.mark.parametrize(("memory", "step"), [(np.inf, 0.6), (40.0, 0.0)])
def test_ensemble_equals_the_dense_solve(examples, cuts, memory, step):
    times, x, y, seen = examples
    rng = np.random.default_rng(1)
    steps = Ranks(x).steps(random_splits(np.full(4, 0.25), 1, 10, rng), 0.1, 5.0)
    c, bias, lasts = np.array([[2.0, 30.0], [0.7, 0.1], [9.0, 2.0]])
    layer, usual, warp = random_layer(4, 12, "tanh", rng), np.outer([-1, 1], np.ones(4)), Warp.of(y)
    rest = np.array([memory, 3 * memory]), CHANGES, step, warp, 0.0
    design = EnsembleDesign(np.zeros(4), usual, np.zeros(4), layer, steps, c, bias, lasts, *rest)
    model = OnlineEnsemble(design)
    for count in cuts:
        model.fit(times[:count], x[:count], y[:count], seen[:count])
    times, x = np.append(times, 153.0), np.vstack([x, np.ones(4)])
    changed = 1 + step * np.outer(times > CHANGES[0], times > CHANGES[0])
    for member, nodes in enumerate(design.nodes(x)):

        def expected(row, known, member=member, nodes=nodes):
            """The weights fade as examples are learned, and not while one waits to be."""
            stride = np.arange(COUNT + 1).clip(max=max(known - 1, 0)) // STRIDE * STRIDE
            kept = np.exp(-np.abs(stride[:, None] - stride) / design.memory[member])
            in_time = bias[member] * Matern(lasts[member], nu=0.5)(times[:, None])
            full = c[member] * (nodes @ nodes.T * kept + 6) * changed + in_time
            return pytest.approx(warp.mean(conditioned(full, 1, warp(y), row, known)), rel=1e-8)

        assert model.predict(times[-1:], x[-1:])[member, 0] == expected(COUNT, COUNT)
        for i in (0, 10, 72, 149):
            assert model.unseen(COUNT)[member, i] == expected(i, seen[i])


@pytest.mark.parametrize(("warped", "timed"), [(False, True), (True, True), (True, False)])
def test_posterior_and_its_gradient(examples, warped, timed):
    times, x, y, _ = (part[40:100] for part in examples)
    tag, lag = np.array([0, 0, 0, 1]), np.array([0, 1, 2, 0])
    sample = Sample(times, x, y, tag, lag, -0.3 * lag, CHANGES, timed)
    posterior = Posterior(sample, warped, np.float64)
    point = np.random.default_rng(3).normal(scale=0.5, size=posterior.size)
    numeric = approx_fprime(point, lambda at: posterior(at)[0], 1e-6)
    np.testing.assert_allclose(posterior(point)[1], numeric, atol=2e-3)

    plain, origin = Posterior(sample, False, np.float64), np.zeros(posterior.size)
    fit = plain.decode(origin)
    kernel = dense(fit.scales, times, x * np.sqrt(fit.linear), x * np.sqrt(fit.radial))
    normal = multivariate_normal(cov=kernel + (fit.scales.noise + NOISE_FLOOR) * np.eye(60))
    assert plain(origin)[0] == pytest.approx(-normal.logpdf(fit.warp(y)) - 30 * np.log(2 * np.pi))


def test_warp_is_undone_inside_and_outside_the_data_and_corrects_the_mean():
    rng = np.random.default_rng(0)
    warp = Warp.of(rng.lognormal(size=500), -0.5, 0.3)
    y = np.linspace(-50, 500, 99)
    np.testing.assert_allclose(warp.mean(warp(y)), y, atol=1e-9)
    drawn = warp.mean(1 + 0.3 * rng.normal(size=200_000))
    assert warp.mean(np.ones(1), 0.09)[0] == pytest.approx(drawn.mean(), rel=3e-3)
