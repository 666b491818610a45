"""Inputs that name something, such as a grade. A model sees a switch for each of their levels."""

from dataclasses import replace

import numpy as np

from softsensor.arrays import Rows
from softsensor.models.dynamic.data import TrainingData, TuningOptions
from softsensor.models.dynamic.features import LaggedMeans
from softsensor.models.dynamic.importance import TagEffect


class Switches:
    """Turns the inputs into columns for tuning, and what tuning finds back into terms of inputs."""

    def __init__(self, options: TuningOptions) -> None:
        # A category with no familiar level yet gets one that it never reads.
        levels = [options.levels.get(tag, [np.nan]) for tag in range(len(options.lags))]
        levels = [own if len(own) else [1e38] for own in levels]
        self._tag = np.repeat(np.arange(len(levels)), list(map(len, levels)))
        self._level, self._any = np.concatenate(levels), bool(options.levels)
        self.options = TuningOptions(options.model, [options.lags[tag] for tag in self._tag])

    def window(self, window: TrainingData) -> TrainingData:
        if not self._any:
            return window
        values = window.rows.values.take(self._tag, axis=1)
        values = np.where(np.isnan(self._level), values, values == self._level)
        return replace(window, rows=Rows(window.rows.times, values))

    def features(self, of_columns: LaggedMeans) -> LaggedMeans:
        level = self._level[of_columns.tag] if self._any else None
        return replace(of_columns, tag=self._tag[of_columns.tag], level=level)

    def effects(self, of_columns: list[TagEffect]) -> list[TagEffect]:
        """A category has the timing of its most important level, and no gain."""
        effects = []
        for tag in range(self._tag[-1] + 1):
            columns = np.flatnonzero(self._tag == tag)
            main = max((of_columns[at] for at in columns), key=lambda one: one.importance)
            importance = sum(of_columns[at].importance for at in columns)
            gain = main.gain if np.isnan(self._level[columns[0]]) else np.nan
            effects.append(replace(main, importance=importance, gain=gain))
        return effects
