"""The model in service, and the examples that it has learned."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from softsensor.arrays import Floats, Rows
from softsensor.errors import SoftSensorError
from softsensor.models.dynamic.blend import Blend
from softsensor.models.dynamic.data import Examples
from softsensor.sensor.history.buffer import CleanedRows
from softsensor.sensor.history.window import TrainingWindow
from softsensor.sensor.lifecycle.model import Model
from softsensor.sensor.records import LabEntry, lab_columns


class Champion:
    """Owns the blend that makes the estimates. It is handed its examples.

    `tags` are the columns of the rows that it is given: by default, just the model's inputs.
    """

    def __init__(self, model: Model, blend: Blend, tags: Sequence[str] = ()) -> None:
        self.model, self.blend = model, blend
        self.features = model.features_among(tags or model.settings.inputs)

    @classmethod
    def on(
        cls,
        window: TrainingWindow,
        model: Model,
        blend: Blend | None = None,
        learned: Examples | None = None,
    ) -> "Champion":
        """A model that has learned the window. It goes on from `blend`, if all in that stands."""
        if len(model.examples):
            examples = window.standing(model.examples, model.scope)
            return cls(model, Blend(model.tuned, examples), window.tags)
        entries, features = window.entries(model.scope), model.features_among(window.tags)
        if blend is not None and (not entries or _leads(blend.examples, entries)):
            if news := entries[len(blend.examples) :]:
                blend.learn(window.examples(features, news))
            return cls(model, blend, window.tags)
        if not entries and learned:
            return cls(model, Blend(model.tuned, learned), window.tags)
        if not entries:
            raise SoftSensorError("every lab result is withdrawn, so a model has none to learn")
        earlier = blend.examples if blend else learned
        return cls(
            model, Blend(model.tuned, window.examples(features, entries, earlier)), window.tags
        )

    @property
    def examples(self) -> Examples:
        return self.blend.examples

    @property
    def inputs(self) -> tuple[str, ...]:
        return self.model.settings.inputs

    def has_learned(self, entries: list[LabEntry]) -> bool:
        """These, and no others."""
        return len(entries) == len(self.examples) and _leads(self.examples, entries)

    @property
    def is_fixed(self) -> bool:
        """A model that carries its own examples, from a file or frozen, learns no others."""
        return len(self.model.examples) > 0

    def with_examples(self) -> Model:
        """The model, carrying all that it has learned."""
        return replace(self.model, examples=self.examples.copy())

    def learn(self, examples: Examples) -> None:
        self.blend.learn(examples)

    def relearn(self, examples: Examples) -> None:
        """Forget all examples but these."""
        self.blend = Blend(self.model.tuned, examples)

    def estimate(self, times: Floats, rows: CleanedRows | Rows) -> Floats:
        """Estimates at rising times, from the rows up to each."""
        features = self.features
        if isinstance(rows, CleanedRows):
            rows = rows.inputs(times[0] - features.reach, times[-1])
        return self.blend.predict(times, features.at(rows, times))


def _leads(examples: Examples, entries: list[LabEntry]) -> bool:
    sampled, _, values = lab_columns(entries[: len(examples)])
    return np.array_equal(sampled, examples.sampled) and np.array_equal(values, examples.y)
