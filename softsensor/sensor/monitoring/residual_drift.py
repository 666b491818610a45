"""Drift of the errors against the lab."""

import numpy as np

from softsensor.arrays import Floats

MIN_REFERENCE = 10
_EVIDENCE_NEEDED = 6.0
_CEILING = 2.0


def residual_drift(errors: Floats, reference: Floats) -> tuple[float, int]:
    """Whether recent lab errors are larger than the reference ones, by a CUSUM.

    Returns a score whose alarm level is 1, and where in `errors` the change probably began.
    """
    reference = reference[np.isfinite(reference)]
    if len(errors) == 0 or len(reference) < MIN_REFERENCE:
        return 0.0, 0
    reference = np.clip(reference, *np.array([-2, 2]) * np.quantile(np.abs(reference), 0.9))
    power = max(float(np.mean(reference**2)), 1e-200)
    alike = np.clip(np.mean(reference[1:] * reference[:-1]) / power, 0.0, 0.98) ** 2
    repeats = (1 + alike) / (1 - alike)  # how many squared errors are worth one independent one
    doubt = np.sqrt(repeats / len(reference))  # a short reference may have been a lucky one
    power *= 1 + doubt + 8 * doubt**2
    # The log-likelihood ratio for errors of twice the size. It is capped, so that one wild
    # result is no alarm.
    evidence = 0.375 * np.minimum(np.nan_to_num(errors**2) / power, 12.0) - np.log(2)
    score, began = 0.0, 0
    for index, step in enumerate((evidence / (_EVIDENCE_NEEDED * repeats)).tolist()):
        if score == 0:
            began = index
        score = min(max(score + step, 0.0), _CEILING)  # the ceiling lets an alarm clear soon
    return score, began
