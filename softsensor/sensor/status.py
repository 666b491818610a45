"""A sensor's condition, gathered for the metrics and the commands."""

from math import inf, isnan

import numpy as np

from softsensor.sensor.history.buffer import CleanedRows
from softsensor.sensor.history.ledger import Ledger
from softsensor.sensor.inputs.profile import InputProfile
from softsensor.sensor.inputs.validation import input_drift
from softsensor.sensor.monitoring.performance import Performance
from softsensor.sensor.records import Fault, LabState, Quality, Reason, Status
from softsensor.sensor.state import SensorState


def status_of(
    state: SensorState, history: CleanedRows, profile: InputProfile | None, ledger: Ledger
) -> Status:
    tags, latest, review = state.settings.inputs, state.monitor.latest, state.monitor.review
    performance = review.performance if review else Performance()
    numbers = history.published[-1].tolist() if len(history) else [np.nan] * 3
    estimate, lower, upper = (None if isnan(number) else number for number in numbers)
    last_lab = ledger.last_known(inf)
    drift = {}
    if profile is not None and latest.running is not False:
        drift = dict(zip(tags, input_drift(profile, state.inputs), strict=True))
    counts = ledger.counts
    return Status(
        time=float(history.times[-1]) if len(history) else None,
        period=state.history.period,
        estimate=estimate,
        lower=lower,
        upper=upper,
        quality=latest.quality,
        reasons=latest.reasons,
        running=latest.running,
        estimates={quality.name.lower(): latest.counts[quality] for quality in Quality},
        retrains=dict(state.registry.outcomes),
        lab_results=counts.total() - counts[LabState.WITHDRAWN],
        suspect_lab_results=counts[LabState.SUSPECT],
        last_lab=last_lab.value if last_lab else None,
        last_lab_time=last_lab.sampled if last_lab else None,
        lab_overdue=Reason.LAB_OVERDUE in latest.reasons,
        rmse=performance.rmse,
        mae=performance.mae,
        bias=performance.bias,
        hit_rate=performance.hit_rate,
        coverage=performance.coverage,
        last_lab_rmse=performance.last_lab_rmse,
        drift={tag: float(score) for tag, score in drift.items() if not isnan(score)},
        residual_drift=performance.drift,
        faults=dict(zip(tags, map(Fault, history.faults[-1:].ravel().tolist()), strict=False))
        | dict.fromkeys(state.inputs.off, Fault.OFF),
        model=state.registry.champion or None,
        model_time=state.registry.took_over,
        waiting=state.registry.waiting or None,
        frozen=state.registry.frozen,
        tolerance=review.tolerance if review else state.settings.tolerance,
        compared=performance.compared,
        retrain_failed=state.schedule.failures > 0,
    )
