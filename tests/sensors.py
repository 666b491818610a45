"""Sensors on the simulated furnace, and a plain way to drive them."""

from dataclasses import replace

import numpy as np
import pandas as pd

from softsensor.arrays import Rows
from softsensor.demo.furnace import TAGS, TARGET, blast_furnace
from softsensor.formats.storage.codec import pack, unpack
from softsensor.search.workers import InProcess
from softsensor.sensor.engine import Engine
from softsensor.sensor.history.rows import join_rows
from softsensor.sensor.lifecycle.training import retrain, train_first
from softsensor.sensor.records import Estimates, LabResult
from softsensor.sensor.settings import SensorSettings
from softsensor.sensor.state import Checkpoint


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


def trained(settings, rows, labs):
    """A sensor with its first model. Lab results that are not yet known wait in it."""
    sensor = Engine(settings)
    sensor.load_history(rows, labs)
    train_first(sensor, InProcess())
    return sensor


def play(sensor, rows):
    """Score rows, retraining whenever it is due. Returns the estimates and the decisions."""
    parts, decisions = [], []
    while rows:
        parts.append(sensor.score(rows, pause=True))
        rows = rows[len(parts[-1]) :]
        if request := sensor.request_retraining():
            decisions.append(sensor.deliver(retrain(request, InProcess())))
    return Estimates.join(parts), decisions


def add_up(checkpoints):
    """What a store makes of checkpoints, each of which goes through the stored format."""
    rows, raw, labs, models, profile = [], [], {}, {}, None
    for checkpoint in (unpack(pack(c), Checkpoint) for c in checkpoints):
        rows = ([] if checkpoint.all_rows else rows) + [checkpoint.rows]
        raw = ([] if checkpoint.all_raw else raw) + [checkpoint.raw]
        profile = checkpoint.profile or profile
        labs |= {entry.sampled: entry for entry in checkpoint.labs}
        models |= {model.version: model for model in checkpoint.models}
    return replace(
        checkpoint,
        rows=join_rows([part for part in rows if part is not None]),
        raw=join_rows([part for part in raw if part is not None]),
        profile=profile,
        labs=[entry for entry in labs.values() if entry.sampled >= checkpoint.labs_from],
        models=[models[version] for version in checkpoint.kept],
    )
