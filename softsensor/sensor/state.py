"""What a sensor stores, and how that is carried over to changed settings."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from softsensor.arrays import Codes, Rows
from softsensor.sensor.history.ledger import Ledger
from softsensor.sensor.history.rows import History, Tape
from softsensor.sensor.inputs.validation import InputProfile, start_inputs
from softsensor.sensor.lifecycle.model import Model
from softsensor.sensor.lifecycle.registry import RosterState
from softsensor.sensor.lifecycle.schedule import Schedule
from softsensor.sensor.memory import MIN_LAB_RESULTS, Memory, MemoryState
from softsensor.sensor.monitoring.performance import TrackState
from softsensor.sensor.monitoring.restart import Uptime
from softsensor.sensor.records import Decision, LabEntry, LabState, Quality
from softsensor.sensor.settings import SensorSettings


@dataclass
class Latest:
    """The last estimate's quality, and the counts of all so far."""

    quality: Quality | None = None
    reasons: tuple[str, ...] = ()
    running: bool | None = None
    counts: list[int] = field(default_factory=lambda: [0] * len(Quality))

    def note(self, qualities: Codes, reasons: tuple[str, ...], running: bool) -> None:
        self.quality, self.reasons, self.running = Quality(qualities[-1]), reasons, running
        self.counts = (self.counts + np.bincount(qualities, minlength=len(Quality))).tolist()


@dataclass
class SensorState:
    settings: SensorSettings
    memory: MemoryState
    roster: RosterState = field(default_factory=RosterState)
    track: TrackState = field(default_factory=TrackState)
    schedule: Schedule = field(default_factory=Schedule)
    uptime: Uptime = field(default_factory=Uptime)
    latest: Latest = field(default_factory=Latest)


@dataclass(frozen=True)
class Checkpoint:
    """What has changed since the last checkpoint. Added up, checkpoints restore a sensor."""

    state: SensorState  # replaces the last one
    rows: History | None  # to append, or with `all_rows` to replace all
    all_rows: bool
    raw: Rows | None  # likewise
    all_raw: bool
    profile: InputProfile | None  # None if unchanged
    labs: list[LabEntry]  # each replaces the entry with its sampling time
    labs_from: float  # earlier entries are forgotten
    models: list[Model]  # each replaces the model with its version
    kept: list[int]  # other versions are forgotten
    decisions: list[Decision]  # to append


def recall(settings: SensorSettings, stored: Checkpoint) -> tuple[Memory, SensorState]:
    """The stored memory and state, less whatever the present settings make void."""
    state, memory = stored.state, Memory(settings, timed=True)
    old, state.settings, schedule = state.settings, settings, state.schedule
    memory.state = state.memory
    if stored.rows is not None and stored.raw is not None:
        memory.tape, memory.raw = Tape(stored.rows, stored=True), Tape(stored.raw, stored=True)
    if not state.memory.profile_void:
        memory.profile = stored.profile
    if schedule.running:  # it died with the process
        schedule.asked = None if schedule.running == "first" else schedule.running
        schedule.running, schedule.in_hand = None, 0

    if settings.target == old.target:
        memory.ledger = Ledger(stored.labs)
    else:
        state.memory.waiting, state.memory.window_from = [], None
        memory.tape = Tape(replace(memory.history, published=memory.history.published * np.nan))
    if settings.columns != old.columns and len(memory.history):
        raw = memory.raw.rows
        values = _rearranged(raw.values, old.columns, settings.columns, np.nan)
        memory.raw = Tape(Rows(raw.times, values))
    if settings.inputs != old.inputs:
        _change_inputs(memory, old)
        if memory.time is not None and not set(settings.inputs) <= set(old.inputs):
            schedule.not_before = memory.time + MIN_LAB_RESULTS * memory.measure_period()
    if settings.excluded != old.excluded:
        _exclude_again(memory)
    windowed = (settings.retrain.window, settings.excluded) != (old.retrain.window, old.excluded)
    if windowed and len(memory.history):
        memory.move_window()
    other_task = (settings.target, settings.inputs) != (old.target, old.inputs)
    if other_task or not memory.ledger.accepted(memory.window_from):
        state.roster = RosterState(latest=state.roster.latest, outcomes=state.roster.outcomes)
        state.track, schedule.asked = TrackState(), None
    elif any(getattr(settings, key) != getattr(old, key) for key in ("model", "tags", "excluded")):
        schedule.asked = "settings"
    return memory, state


def _rearranged(
    table: NDArray[Any], old: tuple[str, ...], new: tuple[str, ...], blank: float
) -> NDArray[Any]:
    """A table with a column for each old tag, as one for the new tags."""
    columns = [old.index(tag) if tag in old else -1 for tag in new]
    return np.pad(table, ((0, 0), (0, 1)), constant_values=blank)[:, columns]


def _change_inputs(memory: Memory, old: SensorSettings) -> None:
    """Keep the past of the inputs that stay. The checks are learned again from the raw rows."""
    settings, history = memory.settings, memory.history
    if len(history):
        values = _rearranged(history.values, old.inputs, settings.inputs, np.nan)
        faults = _rearranged(history.faults, old.inputs, settings.inputs, 0)
        memory.tape = Tape(replace(history, values=values, faults=faults))
    memory.profile, memory.state.profile_void = None, True
    memory.state.inputs = start_inputs(settings)
    memory.state.off = [tag for tag in memory.state.off if tag in settings.inputs]


def _exclude_again(memory: Memory) -> None:
    """Results from before the window are judged too, since it may now reach further back."""
    for entry in list(memory.ledger.entries):
        if entry.state in (LabState.ACCEPTED, LabState.UNUSABLE):
            state = LabState.ACCEPTED if memory.is_usable(entry.sampled) else LabState.UNUSABLE
            if state is not entry.state and entry.sampled >= memory.history.times[0]:
                memory.ledger.put(replace(entry, state=state))
    memory.ledger.news()
