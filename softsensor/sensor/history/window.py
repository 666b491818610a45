"""The training window: the lab results that models learn from."""

from collections.abc import Sequence
from itertools import islice
from math import inf

import numpy as np

from softsensor.arrays import Floats
from softsensor.models.dynamic.data import Examples
from softsensor.models.dynamic.features import LaggedMeans
from softsensor.sensor.history.ledger import Ledger
from softsensor.sensor.history.rows import RowHistory
from softsensor.sensor.history.scope import Scope
from softsensor.sensor.records import LEARNED, LabEntry, lab_columns
from softsensor.sensor.settings import DEFAULT_WINDOW, MIN_LAB_RESULTS

SLACK = 1.1
"""Old results leave the window in steps, since each step costs a factorisation."""


class TrainingWindow:
    """Owns where the window starts. It only reads the ledger and the rows.

    It holds the results of the last `span` seconds, or by default the latest 2,000, and never more
    than `most`. In a table without times, it holds all of them, up to `most`.
    """

    def __init__(
        self,
        start: float,
        ledger: Ledger,
        rows: RowHistory,
        span: float | None,
        most: int,
        timed: bool,
    ) -> None:
        self.start, self._ledger, self._rows = start, ledger, rows
        self._span, self._most = span if timed else None, most
        self._usual = DEFAULT_WINDOW if timed else most

    @property
    def tags(self) -> tuple[str, ...]:
        """Those of the rows' columns."""
        return self._rows.tags

    @property
    def has_enough(self) -> bool:
        """Whether a model can be trained."""
        latest = islice(self._ledger.before(inf, *LEARNED), MIN_LAB_RESULTS - 1, None)
        return any(entry.sampled >= self.start for entry in islice(latest, 1))

    def entries(self, scope: Scope | None = None) -> list[LabEntry]:
        """Its results in the order they became known: those in a scope, if there are any."""
        entries = self._ledger.accepted(self.start)
        return (scope and scope.of(entries)) or entries

    def examples(
        self, features: LaggedMeans, entries: Sequence[LabEntry], earlier: Examples | None = None
    ) -> Examples:
        """Lab results, each joined to the features as of the row before its sample.

        Features are taken from `earlier` where it has them, since their rows may be merged by now.
        """
        sampled, known, values = lab_columns(entries)
        x, new = np.empty((len(sampled), len(features.tag))), np.ones(len(sampled), bool)
        if earlier is not None:
            _, here, there = np.intersect1d(sampled, earlier.sampled, return_indices=True)
            x[here], new[here] = earlier.x[there], False
        if len(times := sampled[new]):
            cleaned = self._rows.cleaned
            row = max(int(cleaned.times.searchsorted(times.min(), side="right")) - 1, 0)
            rows = cleaned.inputs(cleaned.times[row] - features.reach, times.max())
            x[new] = features.at(rows, times)
        return Examples(sampled, known, x, values)

    def standing(self, examples: Examples, scope: Scope) -> Examples:
        """The examples, less any that the lab has since taken back or corrected."""
        entries = [self._ledger.find(sampled) for sampled in examples.sampled.tolist()]
        reported = np.array([e.value if e and e.state in LEARNED else None for e in entries], float)
        stands = scope.values(examples.sampled, reported) == examples.y
        stands |= np.array([entry is None for entry in entries])
        return examples[stands | (not stands.any())]  # a model cannot do without any

    def overflows(self, sampled: Floats) -> bool:
        """Whether so many of these sampling times are too old that the window should move."""
        return bool(
            len(sampled) and len(sampled) > SLACK * (sampled >= self._start_of(sampled)).sum()
        )

    def move(self) -> bool:
        """Bring the start up to date. Returns whether it has moved."""
        before, first_row = self.start, float(self._rows.cleaned.times[:1].min(initial=inf))
        sampled = np.array([entry.sampled for entry in self._ledger.latest(self._most + 1)])
        if len(sampled := sampled[sampled >= first_row]):
            start = self._start_of(sampled)
            # With room to spare, results from further back are welcome if they turn up.
            self.start = start if start > sampled.min() else first_row
        return self.start != before

    def _start_of(self, sampled: Floats) -> float:
        size = self._usual
        if self._span:
            # Counted back from the latest result, so that a shutdown does not empty the window.
            recent = int((sampled >= sampled.max() - self._span).sum())
            size = min(max(recent, MIN_LAB_RESULTS), self._most)
        first = max(len(sampled) - size, 0)
        return float(np.partition(sampled, first)[first])
