"""An estimate taken apart: what each input added to it, and what a change in one would do."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from softsensor.arrays import Rows
from softsensor.errors import SoftSensorError
from softsensor.sensor.history.ledger import Ledger
from softsensor.sensor.lifecycle.champion import Champion
from softsensor.sensor.records import Fault, LabEntry
from softsensor.sensor.state import Snapshot


@dataclass(frozen=True)
class InputExplanation:
    tag: str
    used: float  # the reading, or what stood in for it
    fault: Fault
    typical: float
    contribution: float  # how far the estimate would fall with this tag at its typical value


@dataclass(frozen=True)
class Explanation:
    """One published estimate, taken apart."""

    time: float
    averaged: bool  # the row is old, and has been merged with its neighbours
    model: int  # the version that the contributions come from
    inputs: list[InputExplanation]
    last_lab: LabEntry | None


def explain(snapshot: Snapshot, champion: Champion | None, time: float) -> Explanation:
    """The estimate of the last row at or before a time."""
    history = snapshot.rows
    row = int(history.times.searchsorted(time, side="right")) - 1
    if row < 0:
        raise SoftSensorError("the sensor remembers no row at or before that time")
    at, used = history.times[row : row + 1], history.values[row].astype(float)
    typical = used if snapshot.profile is None else snapshot.profile.typical
    contributions = np.zeros(len(used))
    if champion is not None:
        rows = history.inputs(at[0] - champion.model.tuned.features.reach, at[0])
        whole = champion.estimate(at, rows)
        for column in range(len(used)):
            values = rows.values.copy()
            values[:, column] = typical[column]
            contributions[column] = (whole - champion.estimate(at, Rows(rows.times, values)))[0]
    tags, faults = snapshot.state.settings.inputs, map(Fault, history.faults[row].tolist())
    columns = tags, used.tolist(), faults, typical.tolist(), contributions.tolist()
    return Explanation(
        time=float(at[0]),
        averaged=bool(history.merged[row] > 1),
        model=champion.model.version if champion else 0,
        inputs=[InputExplanation(*fields) for fields in zip(*columns, strict=True)],
        last_lab=Ledger(snapshot.labs).last_known(float(at[0])),
    )


def settled_change(snapshot: Snapshot, champion: Champion, steps: Mapping[str, float]) -> float:
    """How far the estimate moves in the end, if some inputs step away from the latest row."""
    rows, review = snapshot.rows, snapshot.state.monitor.review
    at, held = rows.times[-1:], rows.values[-1:].astype(float)
    moved = held + [steps.get(tag, 0.0) for tag in snapshot.state.settings.inputs]
    # A lone row stands for all the time before it, so every lag has settled.
    ends = np.concatenate([champion.estimate(at, Rows(at, values)) for values in (held, moved)])
    before, after = ends.clip(*review.range) if review else ends
    return float(after - before)
