"""Sensors on the simulated furnace, and a plain way to drive them."""

import numpy as np
import pandas as pd

from softsensor.arrays import Rows
from softsensor.demo.furnace import TAGS, TARGET, blast_furnace
from softsensor.formats.storage.codec import pack, unpack
from softsensor.search.workers import InProcess
from softsensor.sensor.engine import Engine
from softsensor.sensor.lifecycle.training import retrain
from softsensor.sensor.reconfigure import reconfigure
from softsensor.sensor.records import LabResult
from softsensor.sensor.replay import replay
from softsensor.sensor.settings import SensorSettings
from softsensor.sensor.starting import train_first, with_history
from softsensor.sensor.state import Snapshot


def furnace_settings(**settings):
    return SensorSettings(**{"target": TARGET, "inputs": tuple(TAGS), "model": "kelm", **settings})


def furnace_events(rows, **options):
    table = blast_furnace(rows, **options)
    times, reported = (
        (table[name] - pd.Timestamp(0, tz="UTC")).dt.total_seconds().to_numpy()
        for name in ("time", "reported")
    )
    values = table[TARGET].to_numpy()
    labs = [
        LabResult(float(times[i]), float(reported[i]), float(values[i]))
        for i in np.flatnonzero(np.isfinite(values))
    ]
    return Rows(times, table[list(TAGS)].to_numpy(float)), labs


def blank(settings, timed=True, **options):
    return Engine(Snapshot.blank(settings, timed), **options)


def trained(settings, rows, labs):
    """A sensor with its first model. Lab results that are not yet known wait in it."""
    sensor = with_history(settings, rows, labs)
    train_first(sensor, InProcess())
    return sensor


def restarted(snapshot, settings=None, **options):
    """A sensor that has been through the stored format, and is started with these settings."""
    stored = unpack(pack(snapshot), Snapshot)
    settings = settings or stored.state.settings.with_inputs(stored.state.wanted)
    return Engine(reconfigure(stored, settings), **options)


def train(request):
    return retrain(request, InProcess())


def play(sensor, rows):
    """Score rows, retraining at once when it is due. Returns the estimates and the decisions."""
    events, _ = replay(sensor, rows, train, delay=0)
    return events.estimates, events.decisions
