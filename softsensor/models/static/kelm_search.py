"""Tuning an RBF KELM: Aquila, local refinement, feature weights, and K-fold confirmation."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.optimize import minimize

from softsensor.arrays import Floats, Ints
from softsensor.models.kernels import rbf
from softsensor.models.likelihood import distance_gradient, evidence
from softsensor.models.linalg import cholesky_solve, invert_factor, ridge_factor
from softsensor.models.static.holdout import Holdout
from softsensor.models.static.kelm import LOG_C, LOG_C_STEP, KernelModel, RidgePath, fit_kelm
from softsensor.search.aquila import Aquila
from softsensor.search.workers import Workers

_FIRST_BOX = np.array([[-5.0, -6.0], [10.0, 5.0]])  # log₂ C and log₂ γ: lower, upper
_LOG_GAMMA = (-24.0, 14.0)
_STRIDE = 2.0  # octaves between the γs that Aquila tries; refinement fills in
_FOLDS = 5
_FEW_ROWS = 150  # with no more held out, their verdict is noisy, so there are more finalists

_BLOCK_ROWS = 1_200  # much smaller blocks miss an input's faint curvature
_PRIOR_SPREAD = 3.0  # of the log γs about their mean
_LN_GAMMA, _LN_C, _LN_NOISE = (-20.0, 10.0), (-8.0, 20.0), (-25.0, 2.0)  # the likelihood's bounds


@dataclass(frozen=True)
class Candidate:
    """The kernel exp(-γ‖weights ⊙ (a - b)‖²), and C."""

    c: float
    gamma: float
    weights: Floats  # (inputs,) their mean square is 1


@dataclass(frozen=True)
class TunedKELM:
    best: Candidate
    model: KernelModel  # takes inputs times `best.weights`
    history: Floats  # the best held-out RMSE after each of Aquila's generations
    error: float  # K-fold RMSE


def tune_kelm(
    x: Floats,
    y: Floats,
    split: Holdout,
    rng: np.random.Generator,
    workers: Workers,
    *,
    population: int,
    iterations: int,
    feature_weights: bool,
    sample_rows: int = 1_200,  # the most that Aquila fits
    block_rows: int = _BLOCK_ROWS,
) -> TunedKELM:
    """Tune on x, (n, inputs), and y, (n,), both standardised. The model is fitted on all rows."""
    fitted, held_out = split.fitted, split.held_out

    @contextmanager
    def surface_of(rows: Ints, weights: Floats) -> Iterator[_Surface]:
        level = y[rows].mean()
        z, z_val = x[rows] * weights, x[held_out] * weights
        with workers.share(RidgePath(z, y[rows] - level, z_val, y[held_out] - level)) as evaluate:
            yield _Surface(evaluate, weights)

    def walk(gamma: float, weights: Floats) -> list[tuple[float, Candidate]]:
        with surface_of(fitted, weights) as surface:
            around = np.rint(np.log2(gamma)) + np.array([-1, 0, 0.5, 1])
            surface.explore(np.clip(around, *_LOG_GAMMA))
            return surface.refine([1.0])

    # A sample shows the lie of the land. Only the last steps need all the rows.
    sample, equal = rng.permutation(fitted)[:sample_rows], np.ones(x.shape[1])
    with surface_of(sample, equal) as surface:
        history = _fly(surface, rng, population, iterations)
        ranked = surface.refine([1.0, 0.5])
    if len(sample) < len(fitted):
        ranked = walk(ranked[0][1].gamma, equal)
    finalists = []
    if feature_weights and x.shape[1] > 1:
        start = ranked[0][1].gamma
        gammas, c = _refine_weights(x[split.rows], y[split.rows], start, workers, block_rows)
        gamma, weights = float(gammas.mean()), np.sqrt(gammas / gammas.mean())
        finalists.append(Candidate(c, gamma, weights))
        ranked = sorted(ranked + walk(gamma, weights), key=lambda pair: pair[0])
    finalists += [candidate for _, candidate in ranked]
    del finalists[4 if len(held_out) <= _FEW_ROWS else 2 :]

    with workers.share(partial(_cross_validate, x[split.rows], y[split.rows])) as confirm:
        verdicts = confirm(finalists)
    winner = int(np.argmin([error for error, _ in verdicts]))
    best, (error, model) = finalists[winner], verdicts[winner]
    if len(split.rows) < len(y):
        model = fit_kelm(x * best.weights, y, best.c, best.gamma, "rbf", None, workers)
    return TunedKELM(best, model, history, error)


class _Surface:
    """Held-out RMSE over log₂ C and log₂ γ. Each γ is evaluated once, for every C."""

    def __init__(
        self, evaluate: Callable[[Sequence[float]], list[Floats]], weights: Floats
    ) -> None:
        self.evaluate, self.weights = evaluate, weights
        self.paths: dict[float, Floats] = {}

    def __call__(self, points: Floats) -> Floats:
        self.explore(points[:, 1])
        places = np.searchsorted(LOG_C, points[:, 0])
        return np.array([self.paths[g][c] for c, g in zip(places, points[:, 1], strict=True)])

    def explore(self, log_gammas: Iterable[float]) -> None:
        new = set(log_gammas) - self.paths.keys()
        if len(new) % 2:
            # Rather than leave a worker idle, take the neighbour most likely to be asked for next.
            near = self._ranked()[0] if self.paths else min(new)
            unseen = set(np.arange(*_LOG_GAMMA)) - new - self.paths.keys()
            new.update(sorted(unseen, key=lambda g: (abs(g - near), g))[:1])
        # Large γs take more steps, and workers finish together if the longest tasks go first.
        if tasks := sorted(map(float, new), reverse=True):
            self.paths.update(zip(tasks, self.evaluate(tasks), strict=True))

    def refine(self, steps: list[float]) -> list[tuple[float, Candidate]]:
        """Walk γ downhill by each step in turn. Each γ's error at its best C, the best first."""
        for step in steps:
            best = None
            while best != (best := self._ranked()[0]):
                offsets = np.array(list(self.paths)) - best
                untried = [
                    s for s in (-step, step) if not any((offsets / s > 0) & (offsets / s <= 1))
                ]
                self.explore(np.clip(best + np.array(untried), *_LOG_GAMMA))
        return [
            (path.min(), Candidate(float(2 ** LOG_C[path.argmin()]), 2.0**g, self.weights))
            for g, path in ((g, self.paths[g]) for g in self._ranked())
        ]

    def _ranked(self) -> list[float]:
        return sorted(self.paths, key=lambda log_gamma: self.paths[log_gamma].min())


def _fly(surface: _Surface, rng: np.random.Generator, population: int, iterations: int) -> Floats:
    """Let Aquila search the surface, and return its convergence curve."""
    lower, upper = _FIRST_BOX.copy()
    # With many inputs, rows are so far apart that the whole first box would be flat.
    usual = np.array([0.0, -np.ceil(np.log2(len(surface.weights)))])
    search = Aquila(
        np.minimum(lower, usual),
        upper,
        rng,
        population=population,
        iterations=iterations,
        start=usual,
        limits=(np.array([LOG_C[0], _LOG_GAMMA[0]]), np.array([LOG_C[-1], _LOG_GAMMA[1]])),
        step=np.array([LOG_C_STEP, _STRIDE]),
    )
    while not search.done:
        search.tell(surface(search.ask()))
    return np.array(search.history)


def _cross_validate(
    x: Floats, y: Floats, candidate: Candidate, fold_rows: int = 2_000
) -> tuple[float, KernelModel]:
    """A candidate's K-fold RMSE over consecutive blocks, and its model of all the rows.

    One factorisation gives both: with A = K + I/C, the errors on a fold F that is left out
    are ((A⁻¹)_FF)⁻¹ β_F. Of many rows only the last `fold_rows` are left out in turn, which needs
    no more than a corner of the factor to be inverted.
    """
    z, level = x * candidate.weights, np.asarray(y.mean())
    factor = ridge_factor(rbf(z, z, candidate.gamma), 1 / candidate.c)
    beta = cholesky_solve(factor, y - level)
    rows, squares = min(len(z), fold_rows), 0.0
    inverse = invert_factor(np.ascontiguousarray(factor[-rows:, -rows:]))
    for fold in np.array_split(np.arange(rows), min(_FOLDS, rows)):
        columns = np.tril(inverse[fold[0] :, fold[0] : fold[-1] + 1])
        errors = cholesky_solve(ridge_factor(columns.T @ columns, 0.0), beta[-rows:][fold])
        squares += errors @ errors
    model = KernelModel("rbf", candidate.gamma, np.zeros(z.shape[1]), z, beta, level)
    return float(np.sqrt(squares / rows)), model


def _refine_weights(
    x: Floats, y: Floats, gamma: float, workers: Workers, block_rows: int
) -> tuple[Floats, float]:
    """Each input's own γ, and C, by gradient on the marginal likelihood, from a common γ.

    Both x and y are standardised. Over many rows, the likelihood is summed over blocks. That costs
    a fraction of the whole one, has nearly the same optimum, and makes even tasks.
    """
    inputs = x.shape[1]
    blocks = 1 if len(y) <= block_rows else 2 * -(-len(y) // (2 * block_rows))
    bounds = [_LN_GAMMA] * inputs + [_LN_C, _LN_NOISE]
    # An input that starts with a tiny γ acts as linear, and the gradient never leads it back.
    start = np.log([max(gamma, 0.3 / inputs)] * inputs + [30.0, 0.03])
    with workers.share(partial(_block_likelihood, x, y, blocks)) as evaluate:

        def loss(point: Floats) -> tuple[float, Floats]:
            values, gradients = zip(*evaluate([(b, point) for b in range(blocks)]), strict=True)
            apart = np.append(point[:-2] - point[:-2].mean(), [0, 0]) / _PRIOR_SPREAD
            total = (sum(values) + apart @ apart / 2) / len(y)
            return total, (np.sum(gradients, axis=0) + apart / _PRIOR_SPREAD) / len(y)

        options = {"maxfun": 60, "ftol": 2e-4, "maxcor": 30}
        best = minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options).x
    return np.exp(best[:-2]), float(np.exp(best[-2]))


def _block_likelihood(
    x: Floats, y: Floats, blocks: int, task: tuple[int, Floats]
) -> tuple[float, Floats]:
    """The loss for covariance noise (C K + I), and its gradient in log γs, log C and log noise."""
    block, point = task
    c, noise = np.exp(point[-2:])
    z = x[block::blocks] * np.exp(point[:-2] / 2)
    kernel = rbf(z, z, 1.0)
    covariance = kernel * (c * noise)
    np.fill_diagonal(covariance, (c + 1) * noise)
    loss, slope, _ = evidence(covariance, y[block::blocks])
    by_noise = noise * slope.trace()
    slope *= kernel
    by_c = c * noise * slope.sum()
    return loss, np.append(-c * noise * distance_gradient(z, slope), [by_c, by_c + by_noise])
