"""Drift of the lab errors."""

import numpy as np

from softsensor.arrays import Floats


def residual_drift(errors: Floats, reference: Floats) -> tuple[float, int]:
    """A score whose alarm level is 1, and where in `errors` the change probably began."""
    if len(errors) == 0 or len(reference) < 10:
        return 0.0, 0
    z = np.minimum(np.abs(errors) / max(float(np.sqrt(np.mean(reference**2))), 1e-12), 4.0)
    evidence = np.cumsum((z - 1.5)[::-1])[::-1]
    return max(float(evidence.max()), 0.0) / 6.0, int(evidence.argmax())
