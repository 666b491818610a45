"""Trains a model on a file, and measures it on rows that were held out."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from softsensor.arrays import Rows
from softsensor.errors import SoftSensorError
from softsensor.formats.exports.plant_data import PlantData
from softsensor.offline.result import champion_of
from softsensor.search.workers import Progress, Workers, stage
from softsensor.sensor.engine import Engine
from softsensor.sensor.records import Estimates, LabState
from softsensor.sensor.settings import MIN_LAB_RESULTS
from softsensor.sensor.starting import predict_only, train_first, with_history

HELD_OUT = 0.2
FEWEST_HELD_OUT = 5


class Holdout(NamedTuple):
    engine: Engine  # trained on all the rows
    estimates: Estimates  # for the last rows, by a model that had seen none of them
    learned_until: float  # the last row that this one had seen


def train_and_test(data: PlantData, workers: Workers, progress: Progress | None = None) -> Holdout:
    """Measures a model on the last fifth of the lab results, then trains one on all of them.

    The last ones, not a random fifth: rows next to each other are alike, which would flatter it.
    """
    settings, rows, end = data.settings, data.rows, data.rows.times[-1]
    if settings.retrain.window is None:
        # The model may never learn again, so it takes the whole table, not the latest results.
        whole = settings.retrain.model_copy(update={"window": float(np.ptp(rows.times)) + 1})
        settings = settings.model_copy(update={"retrain": whole})
    # Whatever the delay, every result in the table is known by now.
    known = [replace(lab, known=end) if lab.known > end else lab for lab in data.labs]
    engine = with_history(settings, rows, known, data.timed)
    cut = _first_held_out(engine, rows)
    trial = with_history(settings, rows[:cut], data.labs, data.timed)
    train_first(trial, workers, stage(progress, 0, 0.45))
    estimates = (
        predict_only(champion_of(trial), trial.snapshot(), follows=True).score(rows[cut:]).estimates
    )
    train_first(engine, workers, stage(progress, 0.45, 1))
    return Holdout(engine, estimates, float(rows.times[cut - 1]))


def _first_held_out(engine: Engine, rows: Rows) -> int:
    usable = [entry for entry in engine.lab_entries if entry.state is LabState.ACCEPTED]
    row = np.searchsorted(rows.times, [entry.sampled for entry in usable], "right") - 1
    arrival = np.searchsorted(rows.times, sorted(entry.known for entry in usable))
    if len(usable) >= MIN_LAB_RESULTS + FEWEST_HELD_OUT:
        cut = max(row[int(len(row) * (1 - HELD_OUT))], arrival[MIN_LAB_RESULTS - 1] + 1)
        if np.sum(row >= cut) >= FEWEST_HELD_OUT:
            return int(cut)
    raise SoftSensorError(
        f"too few lab results of {engine.settings.target!r}: {len(usable)} are usable. It takes "
        f"{MIN_LAB_RESULTS} to train on, and {FEWEST_HELD_OUT} later ones to test on."
    )
