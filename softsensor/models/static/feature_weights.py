"""A length scale for each input of an RBF kernel, by gradient on the marginal likelihood."""

from functools import partial

import numpy as np
from scipy.optimize import minimize

from softsensor.arrays import Floats
from softsensor.models.kernels import rbf
from softsensor.models.likelihood import distance_gradient, evidence
from softsensor.search.workers import Workers

BLOCK_ROWS = 1_200  # much smaller blocks miss an input's faint curvature
_PRIOR_SPREAD = 3.0  # of the log γs about their mean
_LOG_GAMMA, _LOG_C, _LOG_NOISE = (-20.0, 10.0), (-8.0, 20.0), (-25.0, 2.0)  # natural logarithms


def refine_weights(
    x: Floats, y: Floats, gamma: float, workers: Workers, block_rows: int
) -> tuple[Floats, float]:
    """Each input's own γ, and C, starting from a common γ. Both x and y are standardised.

    Over many rows, the likelihood is summed over blocks of them. That costs a fraction of the
    whole one, has nearly the same optimum, and makes even tasks.
    """
    inputs = x.shape[1]
    blocks = 1 if len(y) <= block_rows else 2 * -(-len(y) // (2 * block_rows))
    bounds = [_LOG_GAMMA] * inputs + [_LOG_C, _LOG_NOISE]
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
