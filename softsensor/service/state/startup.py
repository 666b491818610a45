"""Where a sensor starts from: its last checkpoint, or else its history."""

import logging
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from math import inf

from softsensor.arrays import typical_gap
from softsensor.errors import SoftSensorError
from softsensor.formats.config.schema import SensorConfig
from softsensor.formats.exports.plant_data import PlantData, read_plant_data
from softsensor.formats.times import zone_clash
from softsensor.search.workers import InProcess, Progress
from softsensor.sensor.alignment.state import MergerState
from softsensor.sensor.amendments import with_past
from softsensor.sensor.engine import Engine
from softsensor.sensor.events import Events
from softsensor.sensor.reconfigure import AFRESH, reconfigure
from softsensor.sensor.settings import MIN_LAB_RESULTS
from softsensor.sensor.starting import after_history, train_first, with_history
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
    """Raises, with the state untouched, if the settings cannot be carried over."""
    stored = store.load()
    if stored and not is_outdated(config, stored):
        stored = resumed(config, stored, store.name)
        if stored.snapshot.models or not config.history:
            log.info("%s: resumed from its checkpoint", store.name)
            return Engine(stored.snapshot), stored.stream
        return _begin(config, store, bar, stored)
    return _begin(config, store, bar, None)


def resumed(config: SensorConfig, stored: Checkpoint, name: str) -> Checkpoint:
    """A checkpoint, carried over to the present configuration."""
    stream, timezone = stored.stream, _zone(config)
    if timezone not in (stream.timezone, "UTC") and stream.zoned is False:
        raise SoftSensorError(
            f"its state holds times without a zone, which cannot be joined with {timezone}; "
            f"leave `timezone` out. {AFRESH}"
        )
    snapshot = reconfigure(stored.snapshot, config.settings)
    state = snapshot.state
    known = {tag for model in snapshot.models for tag in model.settings.inputs}
    if state.schedule.awaits_inputs and (added := [t for t in state.wanted if t not in known]):
        snapshot = _with_history_of(added, snapshot, config, name)
    period = state.found_period or stream.grid or state.history.period
    stream = replace(
        stream,
        merger=stream.merger.for_columns(state.settings.columns),
        timezone=timezone,
        zoned=True if timezone else stream.zoned,
        grid=choose_grid(config, period or typical_gap(snapshot.raw.times)),
    )
    if stream.target != config.target:
        # It had no result for the old target, and has passed over those for this one.
        stream.target, stream.merger.labs = config.target, stream.merger.labs[:0]
        labs = tuple(f"{topic}:" for topic in config.topics.labs)
        stream.offsets = {key: at for key, at in stream.offsets.items() if not key.startswith(labs)}
    return Checkpoint(snapshot, stream)


def _zone(config: SensorConfig) -> str | None:
    return config.timezone.key if config.timezone else None


def is_outdated(config: SensorConfig, stored: Checkpoint) -> bool:
    """Whether the state holds nothing but what came from the history, read in another zone."""
    snapshot, stream = stored.snapshot, stored.stream
    state = snapshot.state
    if not config.history or stream.timezone == _zone(config) or stream.merger.partitions:
        return False
    if len(snapshot.models) > 1 or state.registry.frozen or state.inputs.off:
        return False
    try:
        data = read_history(config)
    except SoftSensorError:
        return False
    labs = [*(entry.result for entry in snapshot.labs), *state.waiting_labs]
    if data is None or data.rows.times[-1] == snapshot.rows.times[-1:].max(initial=-inf):
        return False  # its times carry their zone
    return {lab.value for lab in labs} <= {lab.value for lab in data.labs}


def _with_history_of(
    tags: list[str], snapshot: Snapshot, config: SensorConfig, name: str
) -> Snapshot:
    """With whatever the history file knows of some new inputs."""
    settings = config.settings.with_inputs(tags).model_copy(update={"running": None})
    try:
        if config.history is None:
            raise SoftSensorError("it has no history")
        data = read_plant_data(config.history, settings, config.file, need_target=False)
    except SoftSensorError as error:
        if len(tags) > 1:
            halves = tags[: len(tags) // 2], tags[len(tags) // 2 :]
            for half in halves:
                snapshot = _with_history_of(half, snapshot, config, name)
            return snapshot
        text = "%s: the new input %r will be used once it has come with %d lab results (%s)"
        log.warning(text, name, tags[0], MIN_LAB_RESULTS, error)
        return snapshot
    return with_past(snapshot, tags, data.rows)


def _begin(
    config: SensorConfig, store: Store, bar: ProgressBar, collected: Checkpoint | None
) -> tuple[Engine, StreamState]:
    """From the history, and from all that the sensor has `collected` without one."""
    zoned, events = True if config.timezone else None, Events()
    if data := read_history(config):
        for note in data.notes:
            log.info("%s: %s", store.name, note)
        rows, labs, zoned = data.rows, data.labs, data.zoned
        if collected:
            theirs = collected.stream.zoned
            if theirs is not None and (
                clash := zone_clash("its history", zoned, "its state", theirs)
            ):
                raise SoftSensorError(clash)
            rows, labs = after_history(collected.snapshot, data.settings, rows, labs)
        engine = with_history(data.settings, rows, labs)
        with bar(f"Training the first model of {store.name}") as progress:
            events.decisions.append(decision := train_first(engine, InProcess(), progress))
        log.info("%s: trained model 1 on %d lab results", store.name, decision.lab_results)
    else:
        engine = Engine(Snapshot.blank(config.settings))
        log.info("%s: no history, so it collects lab results until it can train", store.name)
    snapshot, columns = engine.snapshot(), engine.settings.columns
    state = replace(
        snapshot.state,
        found_inputs=() if config.inputs else snapshot.state.wanted,
        found_period=None if config.period else engine.period,
    )
    merger, grid = MergerState.after(engine.time, columns), choose_grid(config, engine.period)
    stream = StreamState(config.target, merger, _zone(config), zoned, grid)
    if collected:
        state.inputs.off += [tag for tag in collected.snapshot.state.inputs.off if tag in columns]
        old = collected.stream.merger.for_columns(columns)
        merger = replace(old, covered=merger.covered, closed=merger.closed)
        stream = replace(collected.stream, merger=merger, zoned=zoned, grid=grid)
    snapshot = replace(snapshot, state=state)
    store.save(Checkpoint(snapshot, stream), events, afresh=collected is None)
    return Engine(snapshot, engine.champion.blend if engine.champion else None), stream
