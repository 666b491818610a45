"""A KELM's held-out error at every C, for the price of about one solve.

k Lanczos steps from y give K ≈ VᵀTV, with T tridiagonal. Adding I/C to K adds it to T and leaves V
alone, so the same steps solve (K + I/C) β = y for every C, the small ones first.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import solve_banded

from softsensor.arrays import Floats
from softsensor.models.kernels import rbf
from softsensor.models.linalg import cholesky_solve, multiplier, ridge_factor

LOG_C_STEP = 0.5
LOG_C = np.arange(-15, 30 + LOG_C_STEP, LOG_C_STEP)
_RESIDUAL = 0.05  # of the held-out error. With less left unsolved, a solution counts as exact
# The error can rise with C and then fall again. So the path goes well past the best C so far, and
# on few rows, where it is cheap, to the end.
_LOOK_PAST = 10  # places in LOG_C
_FEW_ROWS = 500
_RUNG = 4  # places in LOG_C between direct solves


@dataclass(frozen=True)
class RidgePath:
    """From log₂ γ to the held-out RMSE at each LOG_C, which is infinite well past the best C."""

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
