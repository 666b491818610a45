"""The kernel extreme learning machine: (K + I/C) β = y, and estimates K(x, X) β.

Inputs and targets are centred, so that far from its data the model gives the mean, not zero.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from softsensor.arrays import Floats
from softsensor.models.kernels import kernel_matrix
from softsensor.models.linalg import add_gram, cholesky_solve, ridge_factor, solve_lower
from softsensor.search.workers import Workers

_TASKS = 4  # each holds a matrix of rank² values
_STRIP = 1_000  # rows of a kernel matrix built at once, which bounds temporary arrays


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
