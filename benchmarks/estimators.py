"""The tuned estimators beside the usual ways to the same models. Errors are on fresh rows."""

import multiprocessing
import resource
import sys
import time
import warnings
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import optuna
from scipy.linalg import LinAlgWarning
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel
from sklearn.kernel_ridge import KernelRidge

from benchmarks.line import Line
from benchmarks.tasks import task_a, task_b
from softsensor import KELM, AquilaKELM, NSDEEnsemble
from softsensor.models.metrics import rmse
from softsensor.search.aquila import Aquila

FRESH_ROWS = 5000


class Draw:
    """Task A, split 60/20 and standardised. Fresh rows stand in for its last fifth."""

    def __init__(self, rows: int, seed: int):
        rng = np.random.default_rng(seed)
        x, y = task_a(rows * 4 // 5, rng)
        fresh, truth = task_a(FRESH_ROWS, rng)
        cut, self.seed = rows * 3 // 5, seed
        mean, scale, level = x[:cut].mean(axis=0), x[:cut].std(axis=0), y[:cut].mean()
        self.both = x, y = (x - mean) / scale, y - level
        self.train, self.val = (x[:cut], y[:cut]), (x[cut:], y[cut:])
        self.fresh, self.truth = (fresh - mean) / scale, truth - level


class Run(NamedTuple):
    seconds: float
    error: float

    def __str__(self) -> str:
        return f"{self.seconds:.3g} s, RMSE {self.error:.4f}"


def median(runs: list[Run]) -> Run:
    return Run(*np.median(runs, axis=0))


def timed(fit, fresh, truth) -> Run:
    start = time.perf_counter()
    model = fit()
    return Run(time.perf_counter() - start, rmse(truth, model.predict(fresh)))


def ours(draw: Draw, feature_weights: bool) -> Run:
    model = AquilaKELM(feature_weights=feature_weights, random_state=draw.seed)
    return timed(lambda: model.fit(*draw.train, *draw.val), draw.fresh, draw.truth)


def kernel_ridge(log_c: float, log_gamma: float) -> KernelRidge:
    return KernelRidge(alpha=2.0**-log_c, kernel="rbf", gamma=2.0**log_gamma)


def textbook(draw: Draw) -> Run:
    """390 points one after another, each rebuilding both kernel matrices and calling solve."""
    (x, y), (x_val, y_val) = draw.train, draw.val

    def kernel(a, gamma):
        return np.exp(-gamma * ((a**2).sum(axis=1)[:, None] + (x**2).sum(axis=1) - 2 * a @ x.T))

    def error(c, gamma):
        beta = np.linalg.solve(kernel(x, gamma) + np.eye(len(x)) / c, y)
        return rmse(y_val, kernel(x_val, gamma) @ beta)

    def fit():
        search = Aquila(np.array([-5, -6]), np.array([10, 5]), np.random.default_rng(draw.seed))
        while not search.done:
            search.tell(np.array([error(*point) for point in np.exp2(search.ask())]))
        return kernel_ridge(*search.best).fit(*draw.both)

    return timed(fit, draw.fresh, draw.truth)


def by_optuna(draw: Draw, goal: float, trials: int) -> Run:
    """Until its best trial, refitted, is within 1% of the goal. Only the last refit is timed.

    It is given a box that holds the optimum. If the trials run out, its time is understated.
    """
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=draw.seed))

    def objective(trial):
        point = trial.suggest_float("c", -5, 30), trial.suggest_float("gamma", -14, 5)
        return rmse(draw.val[1], kernel_ridge(*point).fit(*draw.train).predict(draw.val[0]))

    def refit():
        return kernel_ridge(study.best_params["c"], study.best_params["gamma"]).fit(*draw.both)

    spent = 0.0
    for trial in range(trials):
        start = time.perf_counter()
        study.optimize(objective, n_trials=1)
        spent += time.perf_counter() - start
        if study.best_trial.number == trial:
            last = timed(refit, draw.fresh, draw.truth)
            if last.error <= 1.01 * goal:
                break
    return Run(spent + last.seconds, last.error)


def gaussian_process(draw: Draw) -> Run:
    kernel = ConstantKernel() * RBF(np.ones(draw.fresh.shape[1])) + WhiteKernel()
    model = GaussianProcessRegressor(kernel, normalize_y=True)
    return timed(lambda: model.fit(*draw.both), draw.fresh, draw.truth)


class PinvLoop:
    """Workers that run the same search on the same rows, but fit each ELM alone with pinv."""

    @contextmanager
    def share(self, batch):
        x, x_val = batch.fitted.T.astype(float), batch.held_out.T.astype(float)

        def errors(layer, c):
            nodes = 1 / (1 + np.exp(-x @ layer.T))
            means = nodes.mean(axis=0)
            inverse = np.linalg.pinv(np.vstack([nodes - means, np.eye(len(layer)) / np.sqrt(c)]))
            output = inverse[:, : len(x)] @ batch.y
            return (1 / (1 + np.exp(-x_val @ layer.T)) - means) @ output - batch.y_val

        yield lambda tasks: [np.array(list(map(errors, *batch.genome.decode(t)))) for t in tasks]


def ensemble(seed: int, generations: int, workers) -> Run:
    rng = np.random.default_rng(seed)
    x, y = task_b(800, rng)
    model = NSDEEnsemble(generations=generations, random_state=seed, workers=workers)
    return timed(lambda: model.fit(x, y), *task_b(FRESH_ROWS, rng))


def large_window(rows: int) -> tuple[Run, float]:
    """A default fit on task A with 50 inputs, and this process's peak memory in GB."""
    rng = np.random.default_rng(0)
    x, y = task_a(rows, rng, 50)
    run = timed(lambda: AquilaKELM(random_state=0).fit(x, y), *task_a(FRESH_ROWS, rng, 50))
    unit = 1 if sys.platform == "darwin" else 1024
    return run, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9


def low_rank(rows: int, feature_weights: bool) -> Line:
    rng = np.random.default_rng(0)
    (x, y), (fresh, truth) = task_a(rows, rng, 50), task_a(FRESH_ROWS, rng, 50)
    tuned = AquilaKELM(feature_weights=feature_weights, random_state=0).fit(x, y)
    scale = tuned.feature_weights_ / tuned.x_scale_
    exact = KELM(tuned.C_, tuned.gamma_, rank=rows).fit(x * scale, y)
    error, best = rmse(truth, tuned.predict(fresh)), rmse(truth, exact.predict(fresh * scale))
    return Line(
        f"Low-rank KELM, {rows:,} rows of 50 tags, with{'out' * (not feature_weights)} weights",
        f"RMSE {error:.4f}",
        f"exact solve, RMSE {best:.4f}",
        f"{error / best - 1:+.1%} error",
        "within 3%",
        error <= 1.03 * best,
    )


def race(item: str, we: list[Run], peer: str, they: list[Run], goal: int, slack: float) -> Line:
    """Met if the median time is `goal` times shorter, at a median error within `slack`."""
    us, them = median(we), median(they)
    return Line(
        f"{item} (median of {len(we)})",
        str(us),
        f"{peer}, {them}",
        f"{them.seconds / us.seconds:.1f} times",
        f"{goal} times",
        bool(them.seconds >= goal * us.seconds and us.error <= (1 + slack) * them.error),
    )


def measure(quick: bool) -> Iterator[Line]:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    for category in (ConvergenceWarning, LinAlgWarning):  # the peers' complaints
        warnings.simplefilter("ignore", category)

    # First, since a child's peak memory starts from its parent's.
    rows = 500 if quick else 100_000
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        run, memory = pool.submit(large_window, rows).result()
    yield Line(
        f"AquilaKELM, {rows:,} rows of 50 tags",
        str(run),
        "none",
        f"{run.seconds:.0f} s, {memory:.2f} GB",
        "120 s, 2 GB",
        run.seconds < 120 and memory < 2,
    )
    for feature_weights in (True, False):
        yield low_rank(300 if quick else 15_000, feature_weights)

    # The textbook loop takes minutes on 5,000 rows, so there it runs on one draw.
    for rows, count, slow, goal in (
        [(150, 1, 1, 10)] if quick else [(1200, 7, 3, 10), (5000, 3, 1, 20)]
    ):
        draws = [Draw(rows, seed) for seed in range(count)]
        item, runs = f"AquilaKELM, task A, {rows:,} rows", [ours(d, False) for d in draws]
        yield race(item, runs[:slow], "textbook loop", list(map(textbook, draws[:slow])), goal, 0)
        tuned = [by_optuna(d, r.error, 200) for d, r in zip(draws, runs, strict=True)]
        yield race(item, runs, "Optuna and KernelRidge", tuned, 2, 0.02)

    rows, count = (150, 1) if quick else (1200, 3)
    draws = [Draw(rows, seed) for seed in range(count)]
    item, runs = f"With feature weights, {rows:,} rows", [ours(d, True) for d in draws]
    yield race(item, runs, "Gaussian process", list(map(gaussian_process, draws)), 5, 0.02)

    seeds, generations = (range(1), 3) if quick else (range(9), 50)
    runs = [ensemble(seed, generations, None) for seed in seeds]
    loops = [ensemble(seed, generations, PinvLoop()) for seed in seeds]
    yield race("NSDEEnsemble, task B", runs, "pinv loop", loops, 10, 0.02)
