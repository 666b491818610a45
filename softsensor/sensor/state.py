"""A sensor at one moment, as plain data: all that is needed to go on from there."""

from copy import deepcopy
from dataclasses import dataclass, field
from math import inf

import numpy as np

from softsensor.arrays import Rows
from softsensor.models.dynamic.data import Examples
from softsensor.sensor.history.buffer import CleanedRows
from softsensor.sensor.history.rows import HistoryState
from softsensor.sensor.inputs.profile import InputProfile
from softsensor.sensor.inputs.validation import InputState, start_inputs
from softsensor.sensor.lifecycle.model import Model
from softsensor.sensor.lifecycle.registry import RegistryState
from softsensor.sensor.lifecycle.schedule import Schedule
from softsensor.sensor.monitoring.monitor import MonitorState
from softsensor.sensor.records import LabEntry, LabResult
from softsensor.sensor.settings import SensorSettings


@dataclass(frozen=True)
class SensorState:
    """The small part, which changes with every row. Each field has one owner in the engine."""

    settings: SensorSettings  # its `inputs` are all the tags that are recorded
    wanted: tuple[str, ...]  # those of them that the user's settings name
    timed: bool  # False: the rows are independent, and their times are only row numbers
    inputs: InputState
    history: HistoryState
    waiting_labs: tuple[LabResult, ...] = ()
    window_start: float = -inf
    registry: RegistryState = field(default_factory=RegistryState)
    schedule: Schedule = field(default_factory=Schedule)
    monitor: MonitorState = field(default_factory=MonitorState)
    checks_changed: float | None = None  # when a `running` or `range` setting did, if one has
    found_inputs: tuple[str, ...] = ()  # these two were found while their settings were left out,
    found_period: float | None = None  # and apply again whenever they are

    def copy(self) -> "SensorState":
        immutable = self.settings, self.waiting_labs, self.monitor.review
        return deepcopy(self, {id(part): part for part in immutable})


@dataclass(frozen=True)
class Snapshot:
    """It is cheap to take, since it shares the large parts, which nothing alters in place."""

    state: SensorState
    rows: CleanedRows
    raw: Rows
    profile: InputProfile | None = None
    labs: tuple[LabEntry, ...] = ()
    models: tuple[Model, ...] = ()
    examples: Examples | None = None  # the champion's, as old rows no longer give them exactly

    @property
    def champion(self) -> Model | None:
        return next((m for m in self.models if m.version == self.state.registry.champion), None)

    @classmethod
    def blank(cls, settings: SensorSettings, timed: bool = True) -> "Snapshot":
        """A sensor that has seen nothing."""
        state = SensorState(
            settings, settings.inputs, timed, start_inputs(settings), HistoryState(settings.period)
        )
        none, inputs = np.empty(0), np.empty((0, len(settings.inputs)))
        rows = CleanedRows.unscored(none, inputs, inputs.astype(np.uint8), none > 0)
        return cls(state, rows, Rows(none, np.empty((0, len(settings.columns)))))
