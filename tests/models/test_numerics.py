"""Each solver against NumPy, SciPy or scikit-learn."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from scipy.optimize import approx_fprime
from scipy.special import expit
from scipy.stats import multivariate_normal
from sklearn.gaussian_process.kernels import RBF, DotProduct, Matern
from sklearn.kernel_approximation import Nystroem
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge
from sklearn.model_selection import PredefinedSplit, cross_val_score

from benchmarks.tasks import task_a
from softsensor import ELM, KELM
from softsensor.models import linalg
from softsensor.models.elm import fit_network
from softsensor.models.ensemble import evolve, member_weights
from softsensor.models.kernels import rbf
from softsensor.models.likelihood import evidence
from softsensor.models.metrics import rmse
from softsensor.models.static.kelm import LOG_C, RidgePath, fit_kelm
from softsensor.models.static.kelm_search import Candidate, _block_likelihood, _cross_validate
from softsensor.search.workers import InProcess

X, Y = task_a(300, np.random.default_rng(0))
FRESH, TRUTH = task_a(100, np.random.default_rng(1))
TWO = np.column_stack([Y, 95 + X[:, 0]])


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-3), (np.float64, 1e-10)])
def test_cholesky_routines(dtype, tolerance):
    matrix = rbf(X, X, 0.5) + np.eye(len(X))
    lower = np.linalg.cholesky(matrix)
    factor = linalg.cholesky(matrix.astype(dtype))
    for ours, expected in [
        (np.tril(factor), lower),
        (linalg.cholesky_solve(factor, TWO), np.linalg.solve(matrix, TWO)),
        (linalg.solve_lower(factor, Y), np.linalg.solve(lower, Y)),
        (np.tril(linalg.invert_factor(factor.copy())), np.linalg.inv(lower)),
        (linalg.cholesky_inverse(factor.copy()), np.linalg.inv(matrix)),
        (linalg.multiplier(np.tril(matrix).astype(dtype))(Y), matrix @ Y),
    ]:
        assert ours.dtype == dtype
        np.testing.assert_allclose(ours, expected, atol=tolerance)


def test_matrices_that_lapack_would_misread_are_refused():
    frozen = np.eye(3)
    frozen.flags.writeable = False
    for matrix in (np.eye(4)[::2, ::2], np.ones((3, 2)), frozen, -np.eye(3), np.eye(3) * np.nan):
        with pytest.raises(ValueError, match=r"C order|read-only|positive definite"):
            linalg.cholesky(matrix)
    with pytest.raises(ValueError, match="do not fit"):
        linalg.solve_lower(frozen, np.ones(4))


def test_a_ridge_is_raised_until_it_outweighs_rounding():
    matrix = np.ones((200, 200)) - 1e-9 * np.eye(200)
    lower = np.tril(linalg.ridge_factor(matrix.copy(), 0.0))
    np.testing.assert_allclose(lower @ lower.T, matrix, atol=1e-6)


@pytest.mark.parametrize(
    ("name", "peer"),
    [
        ("rbf", RBF(2.0)),
        ("matern32", Matern(2.0, nu=1.5)),
        ("matern52", Matern(2.0, nu=2.5)),
        ("linear", DotProduct(0)),
        ("rbf + linear", RBF(2.0) + DotProduct(0)),
    ],
)
def test_kelm_is_kernel_ridge_on_centred_data(name, peer):
    origin, level = X.mean(axis=0), TWO.mean(axis=0)
    ridge = KernelRidge(alpha=0.02, kernel="precomputed").fit(peer(X - origin), TWO - level)
    expected = ridge.predict(peer(FRESH - origin, X - origin)) + level
    ours = KELM(C=50, gamma=1 / 8, kernel=name).fit(X + 1e6, TWO).predict(FRESH + 1e6)
    np.testing.assert_allclose(ours, expected, atol=1e-6)


def test_a_kernel_built_in_strips_is_the_whole_one():
    x, y = task_a(1100, np.random.default_rng(2))
    expected = KernelRidge(alpha=0.02, kernel="rbf", gamma=0.1).fit(x, y - y.mean()).predict(x)
    np.testing.assert_allclose(KELM(50, 0.1).fit(x, y).predict(x), expected + y.mean(), atol=1e-7)


def test_low_rank_kelm_is_nystroem_and_is_chosen_for_many_rows():
    x, y = task_a(4400, np.random.default_rng(2))  # more than a strip for each task
    two = np.column_stack([y, 95 + x[:, 0]])
    ours = fit_kelm(x, two, 50, 0.1, "rbf", None, InProcess(), exact_rows=4399, automatic_rank=80)
    assert len(ours.centres) == 80
    features = Nystroem(gamma=0.1, n_components=80).fit(ours.centres + x.mean(axis=0))
    ridge = Ridge(0.02, fit_intercept=False).fit(features.transform(x), two - two.mean(axis=0))
    expected = ridge.predict(features.transform(x)) + two.mean(axis=0)
    np.testing.assert_allclose(ours.predict(x), expected, atol=1e-7)
    np.testing.assert_allclose(KELM(50, 0.1, rank=80).fit(x, two).predict(x), expected, atol=1e-7)


def test_low_rank_kelm_holds_up_at_a_huge_c():
    x, y = task_a(2500, np.random.default_rng(2))
    low, exact = (KELM(2.0**28, 2.0**-9, rank=rank).fit(x, y) for rank in (700, None))
    assert rmse(TRUTH, low.predict(FRESH)) <= 1.03 * rmse(TRUTH, exact.predict(FRESH))


@pytest.mark.parametrize("hidden", [20, 400])
@pytest.mark.parametrize(
    ("name", "function"),
    [
        ("sigmoid", expit),
        ("tanh", np.tanh),
        ("relu", lambda z: z * (z > 0)),
        ("leaky_relu", lambda z: np.where(z > 0, z, z / 100)),
    ],
)
def test_elm_is_ridge_on_its_hidden_layer(name, function, hidden):
    ours = ELM(hidden, name, C=10, random_state=0).fit(X, TWO)
    weights, biases = ours.model_.layer.weights, ours.model_.layer.biases
    ridge = Ridge(0.1).fit(function(X @ weights + biases), TWO)
    expected = ridge.predict(function(FRESH @ weights + biases))
    np.testing.assert_allclose(ours.predict(FRESH), expected, atol=1e-8)


@pytest.mark.parametrize("log_gamma", [-9.0, -3.0, 3.0])
def test_the_ridge_path_finds_what_direct_solves_find(log_gamma):
    y, truth = Y - Y.mean(), TRUTH - Y.mean()
    path = RidgePath(X, y, FRESH, truth)(log_gamma)
    values, vectors = np.linalg.eigh(rbf(X, X, 2**log_gamma))
    cross = rbf(FRESH, X, 2**log_gamma) @ vectors
    direct = np.array([rmse(truth, cross @ (y @ vectors / (values + 2**-c))) for c in LOG_C])
    reached = np.isfinite(path)
    np.testing.assert_allclose(path[reached], direct[reached], rtol=0.02)
    assert direct[path.argmin()] <= 1.01 * direct.min()


def test_direct_solves_carry_the_path_on_when_lanczos_runs_out():
    path = RidgePath(X, Y - Y.mean(), FRESH, TRUTH - Y.mean())
    assert replace(path, checks=(5,))(-6.0).min() == pytest.approx(path(-6.0).min(), rel=0.03)


@pytest.mark.parametrize("rows", [300, 100])
def test_k_fold_error_from_one_factorisation_equals_refitting(rows):
    error, model = _cross_validate(X, Y, Candidate(100.0, 0.1, np.ones(10)), fold_rows=rows)
    peer = KernelRidge(alpha=0.01, kernel="rbf", gamma=0.1)
    y = Y - Y.mean()
    folds = PredefinedSplit(np.append(np.full(300 - rows, -1), np.arange(rows) * 5 // rows))
    scores = cross_val_score(peer, X, y, cv=folds, scoring="neg_mean_squared_error")
    assert error**2 == pytest.approx(-scores.mean())
    np.testing.assert_allclose(model.predict(FRESH), peer.fit(X, y).predict(FRESH) + Y.mean())


def test_the_likelihood_and_its_gradient():
    kernel = rbf(X[:50], X[:50], 0.2) + 0.1 * np.eye(50)
    density = multivariate_normal(cov=kernel).logpdf(TWO[:50].T).sum()
    loss, _, alpha = evidence(kernel.copy(), TWO[:50])
    np.testing.assert_allclose(kernel @ alpha, TWO[:50])
    assert loss == pytest.approx(-density - 50 * np.log(2 * np.pi))
    objective = partial(_block_likelihood, X, Y, 3)
    point = np.random.default_rng(0).normal(-1, 1, 12)
    numeric = approx_fprime(point, lambda p: objective((1, p))[0], 1e-6)
    np.testing.assert_allclose(objective((1, point))[1], numeric, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("activation", ["sigmoid", "relu"])
def test_the_front_shows_the_members_true_held_out_errors(activation):
    rng = np.random.default_rng(0)
    sizes = {"hidden": 32, "population": 30, "generations": 9}
    found = evolve(X, Y, FRESH, TRUTH, rng, InProcess(), activation=activation, **sizes)
    members = [fit_network(layer, X, Y, c) for layer, c in zip(found.layers, found.c, strict=True)]
    errors = np.array([rmse(TRUTH, member.predict(FRESH)) ** 2 for member in members])
    assert len(found.chosen)
    for error in found.front[found.chosen, 0]:
        assert np.isclose(errors, error, rtol=0.02).any()
    assert (np.diff(found.front, axis=0) >= 0).all()  # more error only for more diversity


def test_member_weights_mix_accuracy_and_diversity_and_drop_the_bad():
    errors = np.array([[1, 1], [1, -1], [-1, 1.5], [9, 9]])
    accuracy, diversity = 1 / np.array([1, 1, 1.625]), np.array([8.25, 14.25, 14.5])
    expected = 0.6 * accuracy / accuracy.sum() + 0.4 * diversity / diversity.sum()
    np.testing.assert_allclose(member_weights(errors, 0.6), [*expected, 0])
    np.testing.assert_allclose(member_weights(np.zeros((4, 3))), 0.25)
