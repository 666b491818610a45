"""The model in service, and the examples that it has learned."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from softsensor.arrays import Floats, Rows
from softsensor.errors import SoftSensorError
from softsensor.models.dynamic.blend import Blend
from softsensor.models.dynamic.data import Examples
from softsensor.sensor.history.buffer import CleanedRows, join_rows
from softsensor.sensor.history.window import TrainingWindow
from softsensor.sensor.lifecycle.model import Model
from softsensor.sensor.records import LabEntry, lab_columns


class Champion:
    """Owns the blend that makes the estimates. It is handed its examples.

    `tags` are the columns of the rows that it is given: by default, just the model's inputs.
    """

    def __init__(
        self, model: Model, blend: Blend, tags: Sequence[str] = (), frozen: bool = False
    ) -> None:
        self.model, self.blend, self.frozen = model, blend, frozen
        self.features = model.features_among(tags or model.settings.inputs)

    @classmethod
    def on(
        cls,
        window: TrainingWindow,
        model: Model,
        blend: Blend | None = None,
        learned: Examples | None = None,
        frozen: bool = False,
    ) -> "Champion":
        """A model that has learned the window. It goes on from `blend`, if all in that stands."""
        if len(model.examples):
            return cls(
                model, Blend(model.tuned, _lessons(window, model, frozen)), window.tags, frozen
            )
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
        """A frozen model carries its own examples, and learns no others."""
        return self.frozen and len(self.model.examples) > 0

    def with_examples(self) -> Model:
        """The model, carrying all that it has learned."""
        return replace(self.model, examples=self.examples.copy())

    def learn(self, examples: Examples) -> None:
        self.blend.learn(examples)

    def relearn(self, window: TrainingWindow) -> None:
        """Learn the window anew, since some of its results have changed or left."""
        if len(self.model.examples) or window.entries():
            examples = _lessons(window, self.model, self.frozen, self.examples)
            self.blend = Blend(self.model.tuned, examples)

    def estimate(self, times: Floats, rows: CleanedRows | Rows) -> Floats:
        """Estimates at rising times, from the rows up to each."""
        return self.blend.predict(times, self._features_at(times, rows))

    def estimate_with_scale(self, times: Floats, rows: CleanedRows) -> tuple[Floats, Floats]:
        """Also how large each one's error is likely to be, where 1 is usual."""
        return self.blend.predict_with_scale(times, self._features_at(times, rows))

    def _features_at(self, times: Floats, rows: CleanedRows | Rows) -> Floats:
        if isinstance(rows, CleanedRows):
            rows = rows.inputs(times[0] - self.features.reach, times[-1])
        return self.features.at(rows, times)


def _lessons(
    window: TrainingWindow, model: Model, frozen: bool, known: Examples | None = None
) -> Examples:
    """The examples that a model carries, if any, and unless it is frozen, the window's others."""
    own = window.standing(model.examples, model.scope) if len(model.examples) else model.examples
    if frozen and len(own):
        return own
    entries = window.entries(model.scope)
    later = window.examples(model.features_among(window.tags), entries, known)
    return join_rows([own, later[~np.isin(later.sampled, own.sampled)]])


def _leads(examples: Examples, entries: list[LabEntry]) -> bool:
    sampled, _, values = lab_columns(entries[: len(examples)])
    return np.array_equal(sampled, examples.sampled) and np.array_equal(values, examples.y)
