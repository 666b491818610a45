"""Trains a model on a file, and measures it on rows that were held out."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from softsensor.arrays import Rows
from softsensor.errors import SoftSensorError
from softsensor.offline.assessment import champion_of
from softsensor.search.workers import Progress, Workers
from softsensor.sensor.engine import Engine
from softsensor.sensor.lifecycle.model import Model
from softsensor.sensor.lifecycle.training import train_first
from softsensor.sensor.memory import MIN_LAB_RESULTS
from softsensor.sensor.records import Estimates, LabResult, LabState
from softsensor.sensor.settings import SensorSettings

HELD_OUT = 0.2
FEWEST_HELD_OUT = 5


@dataclass(frozen=True)
class Training:
    model: Model  # from all the rows
    sensor: Engine  # which holds it
    held_out: Estimates  # for the last rows, by a model that had seen none of them
    learned_until: float  # the last row that this one had seen


def train(
    settings: SensorSettings,
    rows: Rows,
    labs: Sequence[LabResult],
    timed: bool,
    workers: Workers,
    progress: Progress = lambda share: None,
) -> Training:
    """Measures a model on the last fifth of the lab results, then trains one on all of them.

    The last ones, not a random fifth: rows next to each other are alike, which would flatter it.
    """
    if settings.retrain.window is None:
        # A saved model will learn no more, so it takes the whole file, not the latest results.
        whole = settings.retrain.model_copy(update={"window": float(np.ptp(rows.times)) + 1})
        settings = settings.model_copy(update={"retrain": whole})
    sensor, trial = Engine(settings, timed=timed), Engine(settings, timed=timed)
    # Whatever the delay, every result in the file is known by now.
    end = rows.times[-1]
    sensor.load_history(rows, [replace(lab, known=end) if lab.known > end else lab for lab in labs])
    cut = _first_held_out(sensor, rows)
    trial.load_history(rows[:cut], labs)
    train_first(trial, workers, lambda share: progress(0.45 * share))
    tried = champion_of(trial)
    # Earlier rows fill the lags.
    lead_in = np.searchsorted(rows.times, rows.times[cut] - tried.tuned.dynamics.reach)
    scorer = Engine.from_model(tried)
    scorer.score(rows[max(lead_in - 1, 0) : cut])
    held_out = scorer.score(rows[cut:])
    train_first(sensor, workers, lambda share: progress(0.45 + 0.55 * share))
    return Training(champion_of(sensor), sensor, held_out, float(rows.times[cut - 1]))


def _first_held_out(sensor: Engine, rows: Rows) -> int:
    usable = [entry for entry in sensor.lab_entries if entry.state is LabState.ACCEPTED]
    row = np.searchsorted(rows.times, [entry.sampled for entry in usable], "right") - 1
    arrival = np.searchsorted(rows.times, sorted(entry.known for entry in usable))
    if len(usable) >= MIN_LAB_RESULTS + FEWEST_HELD_OUT:
        cut = max(row[int(len(row) * (1 - HELD_OUT))], arrival[MIN_LAB_RESULTS - 1] + 1)
        if np.sum(row >= cut) >= FEWEST_HELD_OUT:
            return int(cut)
    raise SoftSensorError(
        f"too few lab results of {sensor.settings.target!r}: {len(usable)} are usable. It takes "
        f"{MIN_LAB_RESULTS} to train on, and {FEWEST_HELD_OUT} later ones to test on."
    )
