"""Replays a plant's record through a sensor, as it would have run live."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from threadpoolctl import threadpool_limits

from softsensor.arrays import Rows
from softsensor.errors import SoftSensorError
from softsensor.formats.times import format_time
from softsensor.offline.scoring import BATCH
from softsensor.search.workers import Progress, Workers
from softsensor.sensor.engine import Engine
from softsensor.sensor.lifecycle.training import RetrainRequest, retrain, train_first
from softsensor.sensor.records import Decision, Estimates, LabEntry, LabResult
from softsensor.sensor.settings import SensorSettings

RETRAIN_DELAY = 600.0
"""The plant time, in seconds, that a retraining is taken to last."""


@dataclass(frozen=True)
class Swap:
    """One retraining. Each time is that of the last row scored before the step."""

    requested: float
    delivered: float
    decision: Decision


@dataclass(frozen=True)
class Backtest:
    estimates: Estimates  # one for each replayed row
    swaps: list[Swap]
    decisions: list[Decision]  # all of them, from the first model on
    entries: list[LabEntry]  # the ledger, with what it has since dropped for age
    sensor: Engine  # as the replay left it


def backtest(
    settings: SensorSettings,
    rows: Rows,
    labs: Sequence[LabResult],
    start: float,
    workers: Workers,
    progress: Progress = lambda share: None,
) -> Backtest:
    """Learns from the rows before `start`, then scores the rest.

    Each lab result arrives at its `known` time. A challenger is judged `RETRAIN_DELAY` after it
    was asked for, so it can serve from the first row at or after then.
    """
    first = position = int(np.searchsorted(rows.times, start))
    if not 0 < first < len(rows):
        raise SoftSensorError(
            f"the replay must start after the first row, {format_time(rows.times[0])}, and by the "
            f"last, {format_time(rows.times[-1])}; give a --start between them"
        )
    sensor = Engine(settings)
    sensor.load_history(rows[:first], labs)
    # The first model takes about as long as a few retrainings.
    train_first(sensor, workers, lambda share: progress(0.15 * share))

    parts: list[Estimates] = []
    swaps: list[Swap] = []
    decisions: list[Decision] = []
    entries: dict[float, LabEntry] = {}
    request: RetrainRequest | None = None
    requested, ready = start, len(rows)
    with threadpool_limits(1, "blas"):  # as in the service
        while position < len(rows):
            if request is not None and position == ready:
                swaps.append(
                    Swap(requested, rows.times[ready - 1], _judge(sensor, request, workers))
                )
                request, ready = None, len(rows)
            parts.append(sensor.score(rows[position : min(position + BATCH, ready)], pause=True))
            position += len(parts[-1])
            if request is None and (request := sensor.request_retraining()) is not None:
                requested = rows.times[position - 1]
                ready = int(np.searchsorted(rows.times, requested + RETRAIN_DELAY))
            changes = sensor.checkpoint()
            decisions += changes.decisions
            entries |= {entry.sampled: entry for entry in changes.labs}
            progress(0.15 + 0.85 * (position - first) / (len(rows) - first))
    return Backtest(Estimates.join(parts), swaps, decisions, list(entries.values()), sensor)


def middle_lab_result(labs: Sequence[LabResult]) -> float:
    """The sampling time at which a replay starts by default."""
    sampled = sorted({lab.sampled for lab in labs if lab.value is not None})
    if not sampled:
        raise SoftSensorError("there are no lab results; check --target, or give --labs")
    return sampled[len(sampled) // 2]


def _judge(sensor: Engine, request: RetrainRequest, workers: Workers) -> Decision:
    try:
        challenger = retrain(request, workers)
    except SoftSensorError as error:
        return sensor.fail(str(error))
    return sensor.deliver(challenger)
