"""The marginal likelihood of a kernel, read as the covariance of the targets."""

import numpy as np

from softsensor.models.linalg import Matrix, cholesky, cholesky_inverse, cholesky_solve


def evidence(kernel: Matrix, y: Matrix) -> tuple[float, Matrix, Matrix]:
    """½ yᵀK⁻¹y + ½ log det K, summed over targets; its gradient G in K; and K⁻¹y.

    The loss changes by sum(G * dK). `kernel`, (n, n), includes the noise and is overwritten by G,
    in its own precision. `y` is (n,) or (n, targets). Raises LinAlgError if K is singular.
    """
    targets = y.size // len(y)
    factor = cholesky(kernel)
    alpha = cholesky_solve(factor, y)
    loss = np.sum(y * alpha, dtype=float) / 2 + targets * np.log(factor.diagonal()).sum(dtype=float)
    gradient = cholesky_inverse(factor)
    gradient *= targets / 2
    for column in np.atleast_2d(alpha.T):
        gradient -= np.outer(column / 2, column)
    return float(loss), gradient, alpha


def distance_gradient(z: Matrix, slope: Matrix) -> Matrix:
    """Σᵢⱼ slopeᵢⱼ (zᵢₖ - zⱼₖ)² for each column k of z, (n, columns), with a symmetric slope.

    If `slope` is the loss's gradient in the squared distances between rows of z, this is its
    gradient in the logarithm of each column's squared scale.
    """
    gradient: Matrix = 2 * (slope.sum(axis=1) @ z**2 - np.sum(z * (slope @ z), axis=0))
    return gradient
