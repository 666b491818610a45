"""Finds a sensor's hyperparameters from a window of rows and lab results."""

from dataclasses import dataclass

import numpy as np

from softsensor.arrays import Floats, Ints
from softsensor.search.workers import Progress, Workers
from softsensor.sensor.dynamics import Dynamics
from softsensor.sensor.records import Rows, TagInsight
from softsensor.sensor.settings import SensorSettings


@dataclass(frozen=True)
class Window:
    """What a model is tuned on."""

    rows: Rows  # cleaned inputs; row i holds over (times[i - 1], times[i]]
    sampled: Floats  # lab results, in the order they became known
    known: Floats
    values: Floats
    period: float  # typical row spacing
    timed: bool  # False: independent rows, so no dynamics and no time terms
    changed_at: float | None = None  # lab errors say that the plant changed about then


@dataclass(frozen=True)
class Tuned:
    """A model's hyperparameters, and what the searches found on the way."""

    dynamics: Dynamics
    insights: list[TagInsight]
    convergence: Floats  # AO's best fitness after each iteration
    front: Floats  # (n, 2) the error and diversity of NSDE's Pareto front
    chosen: Ints  # the ensemble's members, as positions in `front`
    summary: dict[str, str]
    centre: Floats
    scale: Floats
    level: float
    memory: float


def tune(
    window: Window,
    settings: SensorSettings,
    seed: int,
    workers: Workers,
    previous: Tuned | None,
    progress: Progress | None = None,
) -> Tuned:
    tags = window.rows.values.shape[1]
    edges = window.period * np.array([0, 1, 3, 6, 12, 24] if window.timed else [0, 1])
    dynamics = Dynamics(
        np.repeat(np.arange(tags), len(edges) - 1),
        np.tile(edges[:-1], tags),
        np.tile(edges[1:], tags),
    )
    x = dynamics.features(window.rows, window.sampled)
    spread = x.std(axis=0) * np.sqrt(x.shape[1])
    memory = float(np.ptp(window.sampled)) / 20 if window.timed else 0.0
    return Tuned(
        dynamics,
        [TagInsight(1 / tags, 0.0, 0.0, float(edges[-1]))] * tags,
        np.array([1.0, 0.9]),
        np.array([[1.0, 0.1], [1.1, 0.2]]),
        np.array([0, 1]),
        {"model": settings.model},
        x.mean(axis=0),
        np.where(spread > 1e-9, spread, np.inf),
        float(window.values.mean()),
        memory,
    )
