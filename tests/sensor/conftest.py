import pytest

from softsensor.sensor.engine import Engine
from tests.sensors import add_up, furnace_events, furnace_settings, trained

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
    checkpoint = trained(furnace_settings(), rows[:HISTORY], known).checkpoint()

    def make(**settings):
        return Engine.restore(furnace_settings(**settings), add_up([checkpoint]))

    make.checkpoint = checkpoint
    return make
