"""A trained model, as plain data."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from softsensor.arrays import Floats
from softsensor.models.dynamic.data import Examples
from softsensor.models.dynamic.features import LaggedMeans
from softsensor.models.dynamic.tuning import Hyperparameters
from softsensor.sensor.history.scope import Scope
from softsensor.sensor.inputs.layout import positions
from softsensor.sensor.inputs.profile import InputProfile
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
    """Hyperparameters, with where they came from. A `Blend` makes estimates out of them."""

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
    examples: Examples  # empty where a running sensor can derive them from its rows and ledger
    scope: Scope = field(default_factory=Scope)

    def features_among(self, tags: Sequence[str]) -> LaggedMeans:
        """Its features, for rows whose columns are these tags."""
        features = self.tuned.features
        return replace(features, tag=positions(self.settings.inputs, tags)[features.tag])

    def was_trained_at(self, sampled: Floats) -> bool:
        """Whether its training window held any of these sampling times."""
        return bool(((sampled >= self.window[0]) & (sampled <= self.window[1])).any())

    def without_examples(self) -> "Model":
        return replace(self, examples=self.examples[:0].copy())
