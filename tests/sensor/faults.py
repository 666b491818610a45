"""What the tests of faults on the wandering plant share."""

from dataclasses import replace

import numpy as np

from benchmarks.wandering_plant import LAB_DELAY, LAB_EVERY
from softsensor.sensor.records import Quality
from tests.sensors import play

HISTORY, FIRST = 2000, 5
"""Rows, and the first live lab result that tests tamper with."""
ONSET = FIRST * LAB_EVERY
MANUAL = {"approval": "manual"}


def start(rig, **retrain):
    retrain = rig.stored.state.settings.retrain.model_copy(update=retrain)
    return rig.start(retrain=retrain)


def after(results):
    """The row by which so many results from the onset are known."""
    return ONSET + results * LAB_EVERY + LAB_DELAY


def slipped(plant, count, factor=10.0, offset=0.0):
    labs = plant.labs()
    for at in range(FIRST, FIRST + count):
        labs[at] = replace(labs[at], value=labs[at].value * factor + offset)
    return labs


def played(sensor, plant, rows, labs=None):
    sensor.add_labs(labs or plant.labs())
    return play(sensor, plant.rows[:rows])


def good(estimates):
    return estimates.quality == Quality.GOOD


def wrong(estimates, plant, spread=None):
    """The rows that are good, and off by more than the target's standard deviation."""
    errors = np.abs(estimates.estimate - plant.target[: len(estimates)])
    return np.flatnonzero(good(estimates) & (errors > (spread or plant.target.std()))).tolist()


def states(sensor, plant, count):
    times = plant.times[ONSET::LAB_EVERY][:count]
    return {entry.state for entry in sensor.lab_entries if entry.sampled in times}


def with_reason(estimates, reason):
    return [row for row, reasons in enumerate(estimates.reasons) if reason in reasons]
