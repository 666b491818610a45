"""Small simulated plants whose true dynamics are known, and a short way to fit a model to one."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.signal import lfilter

from softsensor.arrays import Rows
from softsensor.models.dynamic.blend import Blend
from softsensor.models.dynamic.data import Examples, TrainingData
from softsensor.models.dynamic.searches import minimise
from softsensor.models.dynamic.tuning import tune
from softsensor.search.workers import InProcess
from softsensor.sensor.lifecycle.training import tuning_options
from softsensor.sensor.settings import SensorSettings

START = 1.7e9


def wander(rng, rows, tags, memory=0.95):
    """First-order noise of unit variance, (rows, tags)."""
    shocks = rng.normal(size=(rows, tags))
    shocks[1:] *= np.sqrt(1 - memory**2)
    return lfilter([1], [1, -memory], shocks, axis=0)


def response(cause, dead, span):
    """The mean over `span` rows that end `dead` rows ago."""
    return cause[0] + lfilter(np.r_[np.zeros(dead), np.full(span, 1 / span)], 1, cause - cause[0])


def window_of(x, y, every, period=60.0, delay=0.0, times=None, **more):
    """One row in `every` has a lab result, which is `delay` rows late."""
    times = START + period * np.arange(len(x)) if times is None else times
    sampled = times[::every]
    labs = sampled, sampled + delay * period, y[::every]
    return TrainingData(Rows(times, x), *labs, period, **{"timed": True, **more})


@dataclass
class Fitted:
    """A model tuned on a window's first `count` lab results."""

    window: TrainingData
    count: int
    settings: dict | None = None
    seed: int = 0
    workers: object = None
    previous: object = None
    search: object = minimise

    def __post_init__(self):
        w, first = self.window, slice(self.count)
        names = [f"tag{i}" for i in range(w.rows.values.shape[1])]
        settings = SensorSettings(**{"target": "y", "inputs": names, **(self.settings or {})})
        early = replace(w, sampled=w.sampled[first], known=w.known[first], values=w.values[first])
        self.tuned = tune(
            early,
            tuning_options(settings),
            self.seed,
            self.workers or InProcess(),
            self.previous,
            search=self.search,
        )
        x = self.tuned.features.at(w.rows, w.sampled)
        self.examples = Examples(w.sampled, w.known, x, w.values)

    def estimates(self):
        """Of the later results, learning each as it becomes known."""
        return Blend(self.tuned, self.examples).unseen(len(self.examples) - self.count)

    def rmse(self):
        return np.sqrt(np.mean((self.estimates() - self.window.values[self.count :]) ** 2))
