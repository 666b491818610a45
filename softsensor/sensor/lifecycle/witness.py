"""A second opinion on far lab results, from a model that has not learned them."""

import numpy as np

from softsensor.models.dynamic.blend import Blend
from softsensor.sensor.history.ledger import Ledger
from softsensor.sensor.history.provisional import settle
from softsensor.sensor.history.rows import RowHistory
from softsensor.sensor.history.window import TrainingWindow
from softsensor.sensor.lifecycle.champion import Champion
from softsensor.sensor.lifecycle.registry import ModelRegistry
from softsensor.sensor.records import LabEntry, LabState, lab_columns

_FAR = 6.0  # median errors, or about four standard deviations
_ERRORS = 100


class Witness:
    """It only reads the other parts. What it keeps can be made again from them."""

    def __init__(
        self, registry: ModelRegistry, ledger: Ledger, window: TrainingWindow, rows: RowHistory
    ) -> None:
        self._registry, self._ledger, self._window, self._rows = registry, ledger, window, rows
        self._before: Champion | None = None

    def settle(self, half_width: float) -> list[LabState] | None:
        """What becomes of the provisional results, by the sensor as it was before them."""
        run, champion, window = self._ledger.run(), self._registry.champion, self._window
        if not run or champion is None:
            self._before = None
            return None
        first = run[0]
        model = self._registry.last_served(champion.model.settings, first.sampled) or champion.model
        scope = model.scope if model.scope.since < first.sampled else None
        if not (earlier := [e for e in window.entries(scope) if e.sampled < first.sampled]):
            return [LabState.ACCEPTED] * len(run)
        before = self._before
        if not (before and before.model is model and before.has_learned(earlier)):
            known = champion.examples if model is champion.model else None
            examples = window.examples(model.features_among(window.tags), earlier, known)
            before = self._before = Champion(model, Blend(model.tuned, examples), window.tags)
        expected = before.estimate(lab_columns(run)[0], self._rows.cleaned)
        return settle(run, expected, first.half_width or half_width)

    def far(self, forgotten: list[LabEntry]) -> list[LabEntry]:
        """Those of some results that the champion, now that it has forgotten them, is far from."""
        champion, forgotten = self._registry.champion, sorted(forgotten, key=lambda e: e.sampled)
        assert champion is not None
        if not champion.model.scope.is_borne_out(champion.examples):
            return forgotten  # it is near them only because it took their units for its own
        sampled, _, values = lab_columns(forgotten)
        errors = champion.blend.unseen(_ERRORS) - champion.examples.y[-_ERRORS:]
        misses = champion.estimate(sampled, self._rows.cleaned) - values
        far = np.abs(misses) > _FAR * np.median(np.abs(errors))
        return [entry for entry, is_far in zip(forgotten, far, strict=True) if is_far]
