"""Which rows show the plant at work."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from softsensor.arrays import Bools, Floats, Rows
from softsensor.sensor.settings import SensorSettings
from softsensor.sensor.words import is_number


@dataclass
class RunningState:
    stopped: bool = False
    started: float | None = None  # the first row after the latest stop
    down: bool = False  # stopped or settling, in the latest row
    false_stop: tuple[float, float] | None = None  # the lab showed that the plant ran all the same


def plant_down(
    rows: Rows, state: RunningState, settings: SensorSettings, off: Collection[str] = ()
) -> Bools:
    """Whether the plant is stopped or settling. Without a good reading, it stays as it was."""
    running = settings.running
    if running is None or running.tag in off:
        state.stopped = state.down = False
        return np.zeros(len(rows), bool)
    reading = rows.values[:, settings.columns.index(running.tag)]
    known = is_number(reading)
    if running.tag in settings.tags and (possible := settings.tags[running.tag].range):
        known &= (reading >= possible[0]) & (reading <= possible[1])
    stops = np.zeros(len(rows), bool)
    if running.above is not None:
        stops |= reading <= running.above
    if running.below is not None:
        stops |= reading >= running.below
    if state.false_stop:  # it lasts until the condition holds again
        start, end = state.false_stop
        end = float(rows.times[known & ~stops & (rows.times >= start)].min(initial=end))
        state.false_stop = start, end
        stops &= (rows.times < start) | (rows.times >= end)
    words = np.concatenate([[state.stopped], stops[known]])
    stopped = words[np.cumsum(known)]
    starts = np.concatenate([words[:1], stopped[:-1]]) & ~stopped
    before = -np.inf if state.started is None else state.started
    started = np.maximum.accumulate(np.where(starts, rows.times, before))
    down: Bools = stopped | (rows.times - started < running.settle)
    if len(rows):
        state.stopped, state.down = bool(stopped[-1]), bool(down[-1])
        state.started = float(started[-1]) if np.isfinite(started[-1]) else None
    return down


def excluded(times: Floats, settings: SensorSettings) -> Bools:
    """Whether each time lies in a period never to train on, its ends included."""
    inside = np.zeros(len(times), bool)
    for start, end in settings.excluded:
        inside |= (times >= start) & (times <= end)
    return inside
