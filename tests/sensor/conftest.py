import pytest

from softsensor.sensor.settings import Capacity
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
