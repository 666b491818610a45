"""Whether one estimator has done better than another, on the same lab results."""

import numpy as np

from softsensor.arrays import Floats
from softsensor.models.metrics import rmse

FEWEST = 5
_RELATED = 4.5  # standard errors


def rms(errors: Floats) -> float:
    return rmse(errors, np.zeros_like(errors))


def tempered(errors: Floats) -> Floats:
    """Several models' errors, (models, n), so that a spike in all counts less than its square."""
    typical = np.mean(errors**2, axis=0)
    usual = typical.mean() or 1.0
    lessened: Floats = errors * ((typical + 3 * usual) / (4 * usual)) ** -0.25
    return lessened


def beats(errors: Floats, rival: Floats, margin: float, standard_errors: float) -> bool:
    """Whether `errors` are smaller than `rival` by a share `margin`, and by more than chance.

    A paired test on squared errors. Its standard error allows for errors that come in runs.
    """
    if len(errors) < FEWEST or not rms(errors) < (1 - margin) * rms(rival):
        return False
    gain = rival**2 - errors**2
    noise = gain - gain.mean()
    runs = np.clip(noise[1:] @ noise[:-1] / (noise @ noise or 1), 0, 0.8)
    variance = gain.var(ddof=1) / len(gain) * (1 + runs) / (1 - runs)
    return bool(gain.mean() > standard_errors * np.sqrt(variance))


def related(one: Floats, other: Floats) -> bool:
    """Whether two series around zero are correlated, either way, far beyond chance."""
    shared, whole = (one @ other) ** 2, (one @ one) * (other @ other)
    return bool(shared * (len(one) - 1) > _RELATED**2 * (whole - shared))
