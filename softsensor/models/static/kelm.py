"""The kernel extreme learning machine: (K + I/C) β = y, and estimates K(x, X) β.

`fit_kelm` solves it for one C, and `RidgePath` for all at once. Inputs and targets are centred, so
that far from its data the model gives the mean, not zero.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.linalg import solve_banded

from softsensor.arrays import Floats
from softsensor.models.kernels import kernel_matrix, rbf
from softsensor.models.linalg import add_gram, cholesky_solve, multiplier, ridge_factor, solve_lower
from softsensor.search.workers import Workers

_TASKS = 4  # each holds a matrix of rank² values
_STRIP = 1_000  # rows of a kernel matrix built at once, which bounds temporary arrays

LOG_C_STEP = 0.5
LOG_C = np.arange(-15, 30 + LOG_C_STEP, LOG_C_STEP)
_RESIDUAL = 0.05  # of the held-out error. With less left unsolved, a solution counts as exact
# The error can rise with C and then fall again. So the path goes well past the best C so far, and
# on few rows, where it is cheap, to the end.
_LOOK_PAST = 10  # places in LOG_C
_FEW_ROWS = 500
_RUNG = 4  # places in LOG_C between direct solves


@dataclass(frozen=True)
class KernelModel:
    """A fitted KELM."""

    kernel: str
    gamma: float
    origin: Floats  # (inputs,)
    centres: Floats  # (m, inputs) measured from the origin
    beta: Floats  # (m,) or (m, targets)
    level: Floats  # () or (targets,)

    def predict(self, x: Floats) -> Floats:
        parts = [
            kernel_matrix(self.kernel, x[strip] - self.origin, self.centres, self.gamma) @ self.beta
            for strip in _strips(len(x))
        ]
        return np.concatenate(parts) + self.level


def fit_kelm(
    x: Floats,
    y: Floats,
    c: float,
    gamma: float,
    kernel: str,
    rank: int | None,
    workers: Workers,
    exact_rows: int = 10_000,  # the kernel matrix then takes 800 MB
    automatic_rank: int = 4_000,
) -> KernelModel:
    """Fit x, (n, inputs), to y, (n,) or (n, targets). All targets share one factorisation.

    With more rows than `rank`, only that many serve as centres, though all are fitted. None
    solves exactly up to `exact_rows` rows, and takes `automatic_rank` centres beyond.
    """
    origin, level = x.mean(axis=0), np.asarray(y.mean(axis=0))
    x, y = x - origin, y - level
    rank = rank or (len(x) if len(x) <= exact_rows else automatic_rank)
    # Drawn at random, since every kth row could fall in step with a daily cycle.
    chosen = np.sort(np.random.default_rng(0).permutation(len(x))[:rank])
    centres = x[chosen]
    matrix = np.empty((len(centres), len(centres)))
    for strip in _strips(len(centres)):
        matrix[strip] = kernel_matrix(kernel, centres[strip], centres, gamma)
    if len(centres) == len(x):
        beta = cholesky_solve(ridge_factor(matrix, 1 / c), y)
    else:
        basis = ridge_factor(matrix, 0.0)
        equations = partial(_normal_equations, kernel, gamma, centres, basis, x, y)
        with workers.share(equations) as evaluate:
            (gram, moment), *others = evaluate(range(_TASKS))
        gram = gram.copy()
        for more_gram, more_moment in others:
            gram += more_gram
            moment = moment + more_moment
        weights = cholesky_solve(ridge_factor(gram, 1 / c), moment)
        beta = solve_lower(basis, weights.T, transposed=True).T
    return KernelModel(kernel, gamma, origin, centres, beta, level)


def _normal_equations(
    kernel: str, gamma: float, centres: Floats, basis: Floats, x: Floats, y: Floats, task: int
) -> tuple[Floats, Floats]:
    """One task's share of FᵀF and Fᵀy, for Nyström's features F = K(X, centres) L⁻ᵀ.

    Without L, the factor of the centres' own kernel, the equations would be too ill-conditioned
    for the large C that a smooth target needs.
    """
    x, y = x[task::_TASKS], y[task::_TASKS]
    gram, moment = np.zeros(basis.shape), np.zeros((len(basis), *y.shape[1:]))
    for strip in _strips(len(x)):
        rows = kernel_matrix(kernel, x[strip], centres, gamma)
        features = solve_lower(basis, rows)
        add_gram(gram, features)
        moment += features.T @ y[strip]
    return gram, moment


def _strips(rows: int) -> list[slice]:
    return [slice(start, start + _STRIP) for start in range(0, rows, _STRIP)]


@dataclass(frozen=True)
class RidgePath:
    """From log₂ γ to the held-out RMSE at each LOG_C, which is infinite well past the best C.

    All of them cost about one solve. k Lanczos steps from y give K ≈ VᵀTV, with T tridiagonal.
    Adding I/C to K adds it to T and leaves V alone, so the same steps solve (K + I/C) β = y for
    every C, the small ones first.
    """

    x: Floats  # (n, inputs)
    y: Floats  # (n,) centred
    x_val: Floats
    y_val: Floats
    checks: tuple[int, ...] = (24, 56, 88, 120, 160, 200, 256)  # steps after which to see errors

    def __call__(self, log_gamma: float) -> Floats:
        kernel = rbf(self.x, self.x, 2.0**log_gamma)
        cross = rbf(self.x, self.x_val, 2.0**log_gamma)
        errors = self._by_lanczos(kernel, cross)
        # Nearly noiseless targets want a C so large that direct solves get there sooner.
        while not self._is_finished(errors, _RUNG):
            rung = min(_RUNG, len(LOG_C) - len(errors))
            factor = ridge_factor(kernel.copy(), 2.0 ** -LOG_C[len(errors) + rung - 1])
            error = self._rmse(cholesky_solve(factor, self.y) @ cross)
            errors = np.append(errors, np.linspace(errors[-1], error, rung + 1)[1:])
        return np.append(errors, np.full(len(LOG_C) - len(errors), np.inf))

    def _is_finished(self, errors: Floats, margin: int) -> bool:
        past_best = len(self.y) > _FEW_ROWS and np.argmin(errors) + margin < len(errors)
        return bool(past_best or len(errors) == len(LOG_C))

    def _rmse(self, estimates: Floats) -> Floats:
        errors: Floats = np.sqrt(np.mean((estimates - self.y_val) ** 2, axis=-1))
        return errors

    def _by_lanczos(self, kernel: Floats, cross: Floats) -> Floats:
        """The errors for as many of LOG_C as have converged."""
        rows, size = len(self.y), np.linalg.norm(self.y)
        steps = min(self.checks[-1], rows)
        basis, (diagonal, beside) = np.empty((steps + 1, rows)), np.empty((2, steps))
        basis[0] = self.y / (size or 1.0)
        projected, multiply = cross[:0], multiplier(kernel)
        for k in range(1, steps + 1):
            known, v = basis[:k], multiply(basis[k - 1])
            # The last two directions hold nearly all of v; the second pass removes the rounding.
            overlap = known[-2:] @ v
            v -= overlap @ known[-2:]
            v -= (known @ v) @ known
            diagonal[k - 1], beside[k - 1] = overlap[-1], np.sqrt(v @ v)
            spent = k == steps or beside[k - 1] < 1e-14 * rows
            if spent or k in self.checks:
                projected = np.concatenate([projected, known[len(projected) :] @ cross])
                solutions = size * _shifted_solves(diagonal[:k], beside[:k])
                errors = self._rmse(solutions @ projected)
                residuals = beside[k - 1] * np.abs(solutions[:, -1]) / np.sqrt(rows)
                solved = np.logical_and.accumulate(residuals <= _RESIDUAL * errors)
                errors = errors[: max(solved.sum(), 1)]
                if spent or self._is_finished(errors, _LOOK_PAST):
                    break
            np.divide(v, beside[k - 1], out=basis[k])
        return errors


def _shifted_solves(diagonal: Floats, beside: Floats) -> Floats:
    """(T + I/C)⁻¹e₁ for each of LOG_C, (Cs, k), solved as one long tridiagonal system."""
    bands = np.zeros((3, len(LOG_C), len(diagonal)))
    bands[0, :, 1:] = bands[2, :, :-1] = beside[:-1]
    bands[1] = diagonal + np.exp2(-LOG_C)[:, None]
    first = np.zeros(bands.shape[1:])
    first[:, 0] = 1
    solved: Floats = solve_banded((1, 1), bands.reshape(3, -1), first.ravel(), check_finite=False)
    return solved.reshape(first.shape)
