"""A trained model, as plain data."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from softsensor.arrays import Bools, Floats, Rows
from softsensor.models.dynamic.blend import Examples
from softsensor.models.dynamic.features import LaggedMeans
from softsensor.models.dynamic.tuning import Hyperparameters
from softsensor.sensor.inputs.validation import InputProfile
from softsensor.sensor.records import LabEntry
from softsensor.sensor.settings import SensorSettings


@dataclass(frozen=True)
class Trial:
    """Estimates for lab results that the model was not tuned on."""

    sampled: Floats
    values: Floats
    estimates: Floats  # learning each result when it became known
    blind: Floats  # learning none of them

    @property
    def errors(self) -> Floats:
        return self.estimates - self.values


@dataclass(frozen=True)
class Model:
    version: int
    settings: SensorSettings
    timed: bool
    period: float
    seed: int
    tuned: Hyperparameters
    profile: InputProfile
    trial: Trial
    window: tuple[float, float]  # the first and last sampling times that it was trained on
    lab_results: int
    examples: Examples  # empty in a running sensor, which derives them from its rows and ledger


def lab_columns(entries: Sequence[LabEntry]) -> tuple[Floats, Floats, Floats]:
    """When the results were sampled, when they could be used, and their values."""
    table = np.array([(e.sampled, e.used_from, e.value) for e in entries], float).reshape(-1, 3)
    sampled, known, values = table.T.copy()
    return sampled, known, values


def make_examples(
    dynamics: LaggedMeans, rows: Rows, sampled: Floats, known: Floats, values: Floats
) -> Examples:
    return Examples(sampled, known, dynamics.features(rows, sampled), values)


def pick(examples: Examples, part: slice | Bools) -> Examples:
    return Examples(*(column[part].copy() for column in vars(examples).values()))
