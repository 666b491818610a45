"""A simulated plant whose tags wander slowly, for trying faults and drift on a sensor."""

from dataclasses import dataclass

import numpy as np
from scipy.signal import lfilter

from softsensor.arrays import Floats, Rows
from softsensor.sensor.records import LabResult

PERIOD = 60.0
START = 1_767_225_600.0
TAGS = ("feed", "reflux", "steam", "pressure", "level", "ambient")
GAINS = np.array([0.30, -0.20, 0.12, 0.0, 0.0, 0.0])
DEAD_ROWS = (5, 0, 12, 0, 0, 0)
LAB_EVERY, LAB_DELAY, LAB_NOISE = 20, 15, 0.04


def wander(rng: np.random.Generator, rows: int, count: int, phi: float) -> Floats:
    """Independent AR(1) series of unit variance, (rows, count)."""
    shocks = rng.normal(size=(rows, count)) * np.sqrt(1 - phi**2)
    shocks[0] = rng.normal(size=count)
    return lfilter([1.0], [1.0, -phi], shocks, axis=0)


def related_tags(rng: np.random.Generator, rows: int, count: int, phi: float) -> Floats:
    """Like `wander`, but two common causes make up 85% of each series' variance."""
    angles = np.pi * np.arange(count) / count
    common = wander(rng, rows, 2, phi) @ np.array([np.cos(angles), np.sin(angles)])
    return np.sqrt(0.85) * common + np.sqrt(0.15) * wander(rng, rows, count, phi)


@dataclass
class Plant:
    """Tags have mean 50 and standard deviation 1. Alter `readings` or `target` to make a fault."""

    times: Floats
    readings: Floats
    target: Floats
    lab_errors: Floats

    @property
    def rows(self) -> Rows:
        return Rows(self.times, self.readings)

    def labs(self) -> list[LabResult]:
        times, results = self.times[::LAB_EVERY], (self.target + self.lab_errors)[::LAB_EVERY]
        return [
            LabResult(time, time + LAB_DELAY * PERIOD, result)
            for time, result in zip(times.tolist(), results.tolist(), strict=True)
        ]


def response(readings: Floats, gains: Floats = GAINS) -> Floats:
    """The target: each tag acts after its dead time, through a lag of about three rows."""
    rows = np.arange(len(readings))[:, None]
    z = readings[np.maximum(rows - DEAD_ROWS, 0), np.arange(len(TAGS))] - 50
    return 3 + lfilter([0.3], [1.0, -0.7], z @ gains + 0.03 * z[:, 0] * z[:, 1])


def simulate(seed: int, rows: int, *, related: bool = True, phi: float = 0.99) -> Plant:
    rng = np.random.default_rng(seed)
    readings = 50 + (related_tags if related else wander)(rng, rows, len(TAGS), phi)
    target = response(readings) + 0.02 * wander(rng, rows, 1, phi)[:, 0]
    times = START + PERIOD * np.arange(rows)
    return Plant(times, readings, target, LAB_NOISE * rng.normal(size=rows))
