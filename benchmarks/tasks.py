"""Simulated regression tasks whose noise, and so whose best possible error, is known."""

import numpy as np

from softsensor.arrays import Floats


def task_a(rows: int, rng: np.random.Generator, inputs: int = 10) -> tuple[Floats, Floats]:
    """Uniform inputs, of which the first nine matter, and noise of 0.05."""
    x = rng.uniform(-1, 1, (rows, inputs))
    v = x.T
    y = np.sin(2 * v[0]) + v[1] ** 2 + v[2] * v[3] + np.exp(v[4] / 2) + np.log(v[5] + 1.5)
    return x, y + v[6] ** 3 + v[7] - v[8] / 2 + rng.normal(0, 0.05, rows)


def task_b(rows: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Eight normal inputs, of which the first three matter, and noise of 0.1."""
    x = rng.standard_normal((rows, 8))
    return x, 0.3 * x[:, 0] + 0.2 * x[:, 1] + 0.3 * np.sin(2 * x[:, 2]) + rng.normal(0, 0.1, rows)
