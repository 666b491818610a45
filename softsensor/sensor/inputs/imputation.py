"""What stands in for a lost reading."""

import numpy as np

from softsensor.arrays import Bools, Floats

_MOST_CELLS = 2**21


def conditional_means(
    z: Floats, gaps: Bools, trust: Floats, precision: Floats
) -> tuple[Floats, Floats]:
    """Standardised rows (n, inputs) with the likeliest values in their `gaps`, and their variances.

    In a gap, `z` holds the tag's last good reading, and `trust` how well the tag still correlates
    with that, as ρ in [0, 1). With P the precision matrix, M the gaps and O the rest, this solves

        (P_MM + diag(ρ² / (1 - ρ²))) z_M = ρ z_last / (1 - ρ²) - P_MO z_O

    So a short gap is bridged by holding, and a long one by regression on the other tags.
    """
    z, variances = z.copy(), np.zeros_like(z)
    counts = gaps.sum(axis=1)
    for count in np.unique(counts[counts > 0]):
        alike = np.flatnonzero(counts == count)
        step = max(_MOST_CELLS // count**2, 1)
        for start in range(0, len(alike), step):
            rows = alike[start : start + step]
            lost = np.nonzero(gaps[rows])[1].reshape(len(rows), count)
            cells = rows[:, None], lost
            rho = trust[cells]
            if count == z.shape[1]:
                z[cells] *= rho
                variances[cells] = 1 - rho**2
                continue
            pull = np.where(gaps[rows], 0.0, z[rows]) @ precision
            right = rho * z[cells] / (1 - rho**2) - pull[np.arange(len(rows))[:, None], lost]
            left = precision[lost[:, :, None], lost[:, None, :]]
            left.reshape(len(rows), -1)[:, :: count + 1] += rho**2 / (1 - rho**2)
            covariance = np.linalg.inv(left)
            z[cells] = (covariance @ right[:, :, None])[:, :, 0]
            variances[cells] = covariance.diagonal(axis1=1, axis2=2)
    return z, variances
