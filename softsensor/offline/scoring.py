"""Scores a file's rows with a saved model."""

import numpy as np
from threadpoolctl import threadpool_limits

from softsensor.arrays import Rows
from softsensor.search.workers import Progress
from softsensor.sensor.engine import Engine
from softsensor.sensor.lifecycle.model import Model
from softsensor.sensor.records import Estimates, Quality

BATCH = 8192
"""Rows between reports of progress."""


def predict(model: Model, rows: Rows, progress: Progress = lambda share: None) -> Estimates:
    """One estimate for each row. The model learns nothing."""
    sensor, parts = Engine.from_model(model), []
    with threadpool_limits(1, "blas"):  # the model shares a large batch among the cores itself
        for start in range(0, len(rows), BATCH):
            parts.append(sensor.score(rows[start : start + BATCH]))
            progress(min((start + BATCH) / len(rows), 1.0))
    return Estimates.join(parts)


def quality_shares(estimates: Estimates) -> str:
    """Such as `97.0% good, 2.5% uncertain, 0.5% bad`."""
    shares = np.bincount(estimates.quality, minlength=len(Quality)) / len(estimates)
    return ", ".join(f"{shares[quality]:.1%} {quality.name.lower()}" for quality in Quality)
