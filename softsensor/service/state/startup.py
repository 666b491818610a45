"""Where a sensor starts from: its last checkpoint, or else its history."""

import logging
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from math import inf

from softsensor.errors import SoftSensorError
from softsensor.formats.config.schema import SensorConfig
from softsensor.formats.exports.plant_data import PlantData, read_plant_data
from softsensor.search.workers import InProcess, Progress
from softsensor.sensor.alignment.merger import MergerState
from softsensor.sensor.engine import Engine
from softsensor.sensor.events import Events
from softsensor.sensor.reconfigure import reconfigure
from softsensor.sensor.starting import train_first, with_history
from softsensor.sensor.state import Snapshot
from softsensor.service.state.store import Checkpoint, Store, StreamState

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
    if (stored := store.load()) is None:
        return _begin(config, store, bar)
    stream, timezone = stored.stream, config.timezone.key if config.timezone else None
    rezoned = stream.timezone != timezone
    collecting = not stored.snapshot.models and stream.merger.covered == -inf
    if config.history and (collecting or (rezoned and not stream.merger.partitions)):
        return _begin(config, store, bar)  # it has learned nothing, and reads its topics again
    if rezoned and stream.zoned is False and timezone != "UTC":
        raise SoftSensorError(
            f"its state holds times without a zone, which cannot be joined with {timezone}; "
            f"move {store.database} away to start again, or leave `timezone` out"
        )
    engine = Engine(reconfigure(stored.snapshot, config.settings))
    stream = replace(
        stream,
        merger=stream.merger.for_columns(engine.settings.columns),
        timezone=timezone,
        zoned=True if timezone else stream.zoned,
        grid=choose_grid(config, stream.grid or engine.period),
    )
    if stream.target != config.target:
        stream.target, stream.merger.labs = config.target, stream.merger.labs[:0]
        labs = tuple(f"{topic}:" for topic in config.topics.labs)
        stream.offsets = {key: at for key, at in stream.offsets.items() if not key.startswith(labs)}
    log.info("%s: resumed from its checkpoint", store.name)
    return engine, stream


def _begin(config: SensorConfig, store: Store, bar: ProgressBar) -> tuple[Engine, StreamState]:
    timezone = config.timezone.key if config.timezone else None
    zoned, events = True if timezone else None, Events()
    if data := read_history(config):
        for note in data.notes:
            log.info("%s: %s", store.name, note)
        engine, zoned = with_history(data.settings, data.rows, data.labs), data.zoned
        with bar(f"Training the first model of {store.name}") as progress:
            events.decisions.append(decision := train_first(engine, InProcess(), progress))
        log.info("%s: trained model 1 on %d lab results", store.name, decision.lab_results)
    else:
        engine = Engine(Snapshot.blank(config.settings))
        log.info("%s: no history, so it collects lab results until it can train", store.name)
    merger = MergerState.after(engine.time, engine.settings.columns)
    stream = StreamState(config.target, merger, timezone, zoned, choose_grid(config, engine.period))
    store.save(Checkpoint(engine.snapshot(), stream), events, afresh=True)
    return engine, stream
