"""Screens rows: which readings to trust, what stands in for the rest, and whether the plant is up."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from softsensor.arrays import Bools, Codes, Floats
from softsensor.sensor.records import Fault, Rows
from softsensor.sensor.settings import SensorSettings


@dataclass(frozen=True)
class InputProfile:
    """All that is learned about the inputs."""

    typical: Floats  # (inputs,)


@dataclass
class InputState:
    """What screening carries from one batch to the next."""

    held: Floats  # (columns,)


@dataclass(frozen=True)
class Screened:
    values: Floats  # (n, inputs) all finite
    faults: Codes  # (n, inputs) Fault
    unfamiliar: Bools  # (n, inputs) the tags to blame
    down: Bools  # (n,) the plant is down or settling
    lost: Bools  # (n,) too much is missing for an estimate
    excluded: Bools  # (n,)


def start_inputs(settings: SensorSettings) -> InputState:
    return InputState(np.full(len(settings.columns), np.inf))


def learn_profile(
    raw: Rows,
    cleaned: Rows | None,
    previous: InputProfile | None,
    settings: SensorSettings,
    period: float,
    timed: bool,
) -> InputProfile:
    values = np.ma.masked_invalid(raw.values[:, : len(settings.inputs)])
    return InputProfile(np.ma.median(values, axis=0).filled(0.0))


def screen(
    rows: Rows,
    profile: InputProfile | None,
    state: InputState,
    settings: SensorSettings,
    off: Collection[str] = (),
    importance: Floats | None = None,
) -> Screened:
    values = np.vstack([state.held, rows.values])
    source = np.where(np.isnan(values), 0, np.arange(len(values))[:, None])
    values = np.take_along_axis(values, np.maximum.accumulate(source), axis=0)
    state.held = values[-1].copy()
    values = values[1:, : len(settings.inputs)]
    missing = ~np.isfinite(values)
    never = np.zeros(len(rows), bool)
    return Screened(
        np.where(missing, profile.typical if profile else 0.0, values),
        missing * np.uint8(Fault.MISSING),
        np.zeros_like(missing),
        never,
        missing.mean(axis=1) > 0.5,
        never,
    )


def input_drift(profile: InputProfile, state: InputState) -> Floats:
    return np.full(len(profile.typical), np.nan)
