"""Where a sensor starts from: its last checkpoint, or else its history."""

import logging
from collections.abc import Callable
from contextlib import AbstractContextManager
from math import inf

from softsensor.errors import SoftSensorError
from softsensor.formats.config.schema import SensorConfig
from softsensor.formats.exports.plant_data import PlantData, read_plant_data
from softsensor.search.workers import InProcess, Progress
from softsensor.sensor.engine import Engine
from softsensor.sensor.alignment.merger import MergerState
from softsensor.sensor.lifecycle.training import train_first
from softsensor.service.state.store import Store, StreamState, restore

ProgressBar = Callable[[str], AbstractContextManager[Progress]]

log = logging.getLogger(__name__)


def read_history(config: SensorConfig) -> PlantData | None:
    if config.history is None:
        return None
    data = read_plant_data(config.history, config.settings, config.file, config.labs)
    if not data.timed:
        raise SoftSensorError(
            f"{config.history} has no times, and a live sensor's history needs them"
        )
    return data


def choose_grid(config: SensorConfig, found: float | None) -> float | None:
    """The period that readings are assembled on: the one set, or else the history's."""
    if not config.format.assemble:
        return None
    if grid := config.period or found:
        return grid
    raise SoftSensorError("its readings come by tag, so it needs a `period` to make rows on")


def start(config: SensorConfig, store: Store, bar: ProgressBar) -> tuple[Engine, StreamState]:
    timezone = config.timezone.key if config.timezone else None
    loaded = store.load()
    if loaded is None:
        return _begin(config, store, bar)
    stored, stream = loaded
    rezoned = stream.timezone != timezone
    collecting = not stored.models and stream.merger.covered == -inf
    if config.history and (collecting or (rezoned and not stream.merger.partitions)):
        return _begin(config, store, bar)  # it has learned nothing, and reads its topics again
    if rezoned and stream.zoned is False and timezone != "UTC":
        raise SoftSensorError(
            f"its state holds times without a zone, which cannot be joined with {timezone}; "
            f"move {store.path} away to start again, or leave `timezone` out"
        )
    sensor = restore(config.settings, stored)
    stream.merger = stream.merger.for_columns(sensor.settings.columns)
    stream.timezone, stream.zoned = timezone, True if timezone else stream.zoned
    stream.grid = choose_grid(config, stream.grid or sensor.period)
    if stream.target != config.target:
        stream.target, stream.merger.labs = config.target, stream.merger.labs[:0]
        labs = tuple(f"{topic}:" for topic in config.topics.labs)
        stream.offsets = {key: at for key, at in stream.offsets.items() if not key.startswith(labs)}
    log.info("%s: resumed from its checkpoint", store.name)
    return sensor, stream


def _begin(config: SensorConfig, store: Store, bar: ProgressBar) -> tuple[Engine, StreamState]:
    timezone = config.timezone.key if config.timezone else None
    zoned = True if timezone else None
    if data := read_history(config):
        for note in data.notes:
            log.info("%s: %s", store.name, note)
        sensor, zoned = Engine(data.settings), data.zoned
        sensor.load_history(data.rows, data.labs)
        with bar(f"Training the first model of {store.name}") as progress:
            decision = train_first(sensor, InProcess(), progress)
        log.info("%s: trained model 1 on %d lab results", store.name, decision.lab_results)
    else:
        sensor = Engine(config.settings)
        log.info("%s: no history, so it collects lab results until it can train", store.name)
    merger = MergerState.after(sensor.time, sensor.settings.columns)
    stream = StreamState(config.target, merger, timezone, zoned, choose_grid(config, sensor.period))
    store.save(sensor.checkpoint(), stream, afresh=True)
    return sensor, stream
