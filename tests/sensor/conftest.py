import numpy as np
import pytest

from benchmarks.quality import Rig, run
from benchmarks.wandering_plant import simulate
from softsensor.sensor.settings import Capacity
from tests.sensor import faults
from tests.sensors import furnace_events, furnace_settings, restarted, trained

HISTORY = 1200


@pytest.fixture(scope="session")
def furnace():
    """The rows after the history, and all lab results, of a simulated furnace."""
    rows, labs = furnace_events(7000)
    return rows[HISTORY:], labs


@pytest.fixture(scope="session")
def new_sensor():
    """Makes copies of one sensor, trained on that furnace's history, with any changed settings."""
    rows, labs = furnace_events(7000)
    known = [lab for lab in labs if lab.sampled <= rows.times[HISTORY - 1]]
    snapshot = trained(furnace_settings(), rows[:HISTORY], known).snapshot()

    def make(capacity=None, **settings):
        return restarted(snapshot, furnace_settings(**settings), capacity=capacity or Capacity())

    return make


@pytest.fixture(scope="session")
def rig():
    """The tag `level` is a setpoint, and `ambient` moves only in its last digit."""
    plant = simulate(4, faults.HISTORY + 2000, related=False, phi=0.95)
    plant.readings[:, 4] = np.resize(np.repeat([40.0, 45, 42], 170), len(plant.times))
    plant.readings[:, 5] = 1e-4 * (np.random.default_rng(0).random(len(plant.times)) < 0.1)
    return Rig.build(plant, faults.HISTORY, model="kelm")


@pytest.fixture(scope="session")
def healthy(rig):
    return run(*rig.start(), 1000)
