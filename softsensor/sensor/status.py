"""A sensor's condition, gathered for the metrics and the commands."""

from math import inf, isnan

import numpy as np

from softsensor.sensor.inputs.validation import input_drift
from softsensor.sensor.memory import Memory
from softsensor.sensor.monitoring.performance import Track
from softsensor.sensor.records import Fault, LabState, Quality, Reason, Status
from softsensor.sensor.state import SensorState


def status_of(memory: Memory, state: SensorState, track: Track, tolerance: float | None) -> Status:
    history, tags, latest = memory.history, memory.settings.inputs, state.latest
    numbers = history.published[-1].tolist() if len(history) else [np.nan] * 3
    estimate, lower, upper = (None if isnan(number) else number for number in numbers)
    last_lab = memory.ledger.last_known(inf)
    drift = {}
    if memory.profile is not None and latest.running is not False:
        drift = dict(zip(tags, input_drift(memory.profile, state.memory.inputs), strict=True))
    counts = memory.ledger.counts
    return Status(
        time=memory.time,
        period=memory.state.period,
        estimate=estimate,
        lower=lower,
        upper=upper,
        quality=latest.quality,
        reasons=latest.reasons,
        running=latest.running,
        estimates={quality.name.lower(): latest.counts[quality] for quality in Quality},
        retrains=dict(state.roster.outcomes),
        lab_results=counts.total() - counts[LabState.WITHDRAWN],
        suspect_lab_results=counts[LabState.SUSPECT],
        last_lab=last_lab.value if last_lab else None,
        last_lab_time=last_lab.sampled if last_lab else None,
        lab_overdue=Reason.LAB_OVERDUE in latest.reasons,
        rmse=track.rmse,
        mae=track.mae,
        bias=track.bias,
        hit_rate=track.hit_rate,
        coverage=track.coverage,
        last_lab_rmse=track.last_lab_rmse,
        drift={tag: float(score) for tag, score in drift.items() if not isnan(score)},
        residual_drift=track.drift,
        faults=dict(zip(tags, map(Fault, history.faults[-1:].ravel().tolist()), strict=False))
        | dict.fromkeys(state.memory.off, Fault.OFF),
        model=state.roster.champion or None,
        model_time=state.roster.took_over,
        waiting=state.roster.waiting or None,
        frozen=state.roster.frozen,
        tolerance=tolerance,
        compared=track.compared,
        retrain_failed=state.schedule.failures > 0,
    )
