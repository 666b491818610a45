"""Looking into a state folder."""

from softsensor.sensor.engine import Engine
from softsensor.sensor.reconfigure import reconfigure
from softsensor.service.state.sqlite import Database
from softsensor.service.state.store import Store, open_store


def store_in(folder, name="silicon", **options):
    return Store(Database(folder, name), **options)


def open_sensor(config, name):
    """A copy of a sensor, as of its last checkpoint."""
    stored = open_store(config, name).require()
    return Engine(reconfigure(stored.snapshot, config.sensors[name].settings))
