"""The model in service, kept up to date with the ledger."""

from dataclasses import replace

import numpy as np

from softsensor.arrays import Floats, Rows
from softsensor.errors import SoftSensorError
from softsensor.models.dynamic.blend import Blend, Examples
from softsensor.sensor.lifecycle.model import Model, lab_columns, make_examples, pick
from softsensor.sensor.memory import Memory
from softsensor.sensor.records import LabEntry, LabState

SLACK = 1.1
"""Old results leave the window in steps, since each step costs a factorisation."""


class Champion:
    def __init__(self, model: Model, memory: Memory, predictor: Blend | None = None) -> None:
        """Starts from `predictor`, if all that it has learned still stands."""
        self.model, self._memory = model, memory
        entries = memory.ledger.accepted(memory.window_from)
        if self.is_fixed:
            self.predictor = self._fixed()
        elif predictor is not None and (not entries or _leads(predictor.examples, entries)):
            self.predictor = predictor
            self._append(entries[len(predictor.examples) :])
        elif entries:
            self.predictor = Blend(model.tuned, self._examples(entries))
        else:
            raise SoftSensorError("every lab result is withdrawn, so a model has none to learn")

    @property
    def is_fixed(self) -> bool:
        """A model that carries its own examples, from a file or frozen, learns no others."""
        return len(self.model.examples) > 0

    def snapshot(self) -> Model:
        return replace(self.model, examples=pick(self.predictor.examples, slice(None)))

    def learn(self, news: list[LabEntry] | None) -> None:
        """Learn newly accepted results. None means that earlier ones have changed."""
        memory = self._memory
        if self.is_fixed:
            memory.move_window()  # so that old rows and results can still be forgotten
            if news is None:
                self.predictor = self._fixed()
            return
        news = news and [entry for entry in news if entry.sampled >= memory.window_from]
        if news is not None:
            sampled = np.append(self.predictor.examples.sampled, lab_columns(news)[0])
            if len(sampled) <= SLACK * (sampled >= memory.window_start(sampled)).sum():
                self._append(news)
                return
        memory.move_window()
        if entries := memory.ledger.accepted(memory.window_from):
            self.predictor = Blend(self.model.tuned, self._examples(entries))

    def estimate(self, times: Floats, rows: Rows | None = None) -> Floats:
        """Estimates at rising times, from the remembered rows unless others are given."""
        rows = rows or self.rows_for(times[0], times[-1])
        return self.predictor.predict(times, self.model.tuned.dynamics.features(rows, times))

    def rows_for(self, first: float, last: float) -> Rows:
        return self._memory.history.inputs(first - self.model.tuned.dynamics.reach, last)

    def _append(self, entries: list[LabEntry]) -> None:
        if entries:
            self.predictor.learn(self._examples(entries))

    def _examples(self, entries: list[LabEntry]) -> Examples:
        sampled, known, values = lab_columns(entries)
        # Features are as of the row before the sample, and reach back from there.
        row = self._memory.history.times.searchsorted(sampled.min(), side="right") - 1
        rows = self.rows_for(self._memory.history.times[max(row, 0)], sampled.max())
        return make_examples(self.model.tuned.dynamics, rows, sampled, known, values)

    def _fixed(self) -> Blend:
        """The model's own examples, less any that the lab has since taken back or corrected."""
        examples = self.model.examples
        entries = (self._memory.ledger.find(sampled) for sampled in examples.sampled.tolist())
        stands = [
            entry is None or (entry.state is LabState.ACCEPTED and entry.value == value)
            for entry, value in zip(entries, examples.y, strict=True)
        ]
        # A model cannot do without any, as in `learn`.
        return Blend(self.model.tuned, pick(examples, np.array(stands) | (not any(stands))))


def _leads(examples: Examples, entries: list[LabEntry]) -> bool:
    sampled, _, values = lab_columns(entries[: len(examples)])
    return np.array_equal(sampled, examples.sampled) and np.array_equal(values, examples.y)
