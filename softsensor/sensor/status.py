"""Looking into a sensor: its condition, and what its inputs add to an estimate."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from math import inf, isnan

import numpy as np

from softsensor.arrays import Floats, Rows
from softsensor.errors import SoftSensorError
from softsensor.sensor.history.buffer import CleanedRows
from softsensor.sensor.history.ledger import Ledger
from softsensor.sensor.inputs.profile import InputProfile
from softsensor.sensor.inputs.rescaling import in_force
from softsensor.sensor.inputs.validation import input_drift
from softsensor.sensor.lifecycle.champion import Champion
from softsensor.sensor.monitoring.performance import Performance
from softsensor.sensor.records import Fault, LabEntry, LabState, Quality, Reason, Status
from softsensor.sensor.state import SensorState, Snapshot


def status_of(
    state: SensorState,
    history: CleanedRows,
    profile: InputProfile | None,
    ledger: Ledger,
    in_use: Collection[str],
) -> Status:
    """It tells only of the tags that are `in_use`."""
    tags, latest, review = state.settings.inputs, state.monitor.latest, state.monitor.review
    performance = review.performance if review else Performance()
    numbers = history.published[-1, :3].tolist() if len(history) else [np.nan] * 3
    estimate, lower, upper = (None if isnan(number) else number for number in numbers)
    last_lab = ledger.last_known(inf)
    drift = {}
    if profile is not None and latest.running is not False:
        drift = dict(zip(tags, input_drift(profile, state.inputs), strict=True))
    counts, faults = ledger.counts, zip(tags, history.faults[-1:].ravel().tolist(), strict=False)
    return Status(
        time=float(history.times[-1]) if len(history) else None,
        period=state.history.period,
        estimate=estimate,
        lower=lower,
        upper=upper,
        quality=latest.quality,
        reasons=latest.reasons,
        notes=latest.notes,
        running=latest.running,
        estimates={quality.name.lower(): latest.counts[quality] for quality in Quality},
        retrains=dict(state.registry.outcomes),
        lab_results=counts.total() - counts[LabState.WITHDRAWN],
        suspect_lab_results=counts[LabState.SUSPECT],
        last_lab=last_lab.value if last_lab else None,
        last_lab_time=last_lab.sampled if last_lab else None,
        lab_overdue=Reason.LAB_OVERDUE in latest.amiss,
        rmse=performance.rmse,
        mae=performance.mae,
        bias=performance.bias,
        hit_rate=performance.hit_rate,
        coverage=performance.coverage,
        last_lab_rmse=performance.last_lab_rmse,
        drift={tag: float(score) for tag, score in drift.items() if not isnan(score)},
        residual_drift=performance.drift,
        faults={tag: Fault(fault) for tag, fault in faults if tag in in_use}
        | dict.fromkeys(state.inputs.off, Fault.OFF),
        model=state.registry.champion or None,
        model_time=state.registry.took_over,
        waiting=state.registry.waiting or None,
        frozen=state.registry.frozen,
        tolerance=review.tolerance if review else state.settings.tolerance,
        compared=performance.compared,
        retrain_failed=state.schedule.failures > 0,
    )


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
        rows = history.inputs(at[0] - champion.features.reach, at[0])
        whole = champion.estimate(at, rows)
        for column in range(len(used)):
            values = rows.values.copy()
            values[:, column] = typical[column]
            contributions[column] = (whole - champion.estimate(at, Rows(rows.times, values)))[0]
    tags, faults = snapshot.state.settings.inputs, map(Fault, history.faults[row].tolist())
    scale, offset = _scales(snapshot, time)
    used, typical = used * scale + offset, typical * scale + offset
    columns = tags, used.tolist(), faults, typical.tolist(), contributions.tolist()
    inputs = [InputExplanation(*fields) for fields in zip(*columns, strict=True)]
    in_use = champion.model.settings.inputs if champion else snapshot.state.wanted
    return Explanation(
        time=float(at[0]),
        averaged=bool(history.merged[row] > 1),
        model=champion.model.version if champion else 0,
        inputs=[one for one in inputs if one.tag in in_use],
        last_lab=Ledger(snapshot.labs).last_known(float(at[0])),
    )


def settled_change(snapshot: Snapshot, champion: Champion, steps: Mapping[str, float]) -> float:
    """How far the estimate moves in the end, if some inputs step away from the latest row."""
    rows, review = snapshot.rows, snapshot.state.monitor.review
    at, held = rows.times[-1:], rows.values[-1:].astype(float)
    step = [steps.get(tag, 0.0) for tag in snapshot.state.settings.inputs]
    moved = held + step / _scales(snapshot, inf)[0]
    # A lone row stands for all the time before it, so every lag has settled.
    ends = np.concatenate([champion.estimate(at, Rows(at, values)) for values in (held, moved)])
    before, after = review.limited(ends) if review else ends
    return float(after - before)


def _scales(snapshot: Snapshot, time: float) -> Floats:
    """The scale and offset that turn each stored input into what its tag read at a time."""
    state = snapshot.state
    found = [in_force(state.inputs.rescalings, tag, time) for tag in state.settings.inputs]
    return np.array([(one.scale, one.offset) for one in found]).T
