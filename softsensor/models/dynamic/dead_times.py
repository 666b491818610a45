"""Finds the stretches of each input's past that explain the target, however far back they lie."""

from dataclasses import dataclass

import numpy as np

from softsensor.arrays import Floats, Rows
from softsensor.models.dynamic.features import LaggedMeans
from softsensor.models.dynamic.kernel import NOISE_FLOOR, Scales, Terms, time_terms
from softsensor.models.linalg import ridge_factor, solve_lower

_MOST_PER_TAG = 2
_MOST = 12
_LAGS = 160  # tried for each tag, or fewer if there are very many tags
_ALL_LAGS = 12_000
_VOTE = 2.5  # standard errors by which each half of the results must back a stretch


@dataclass(frozen=True)
class Stretch:
    tag: int
    near: float
    far: float
    favour: float = 0.0  # prior log weight


class Scan:
    """Least squares on the mean of one tag over one stretch, for all stretches at once.

    The plant's slow drift is whitened away first, or any slow tag would seem to explain it.
    """

    def __init__(
        self, rows: Rows, times: Floats, period: float, longest: float, drift: Scales
    ) -> None:
        self.rows, self.times, self.period = rows, times, period
        self._halves = np.array_split(np.arange(len(times)), 2)
        self._factors = []
        for half in self._halves:
            gaps, _ = time_terms(times[half], times[half], np.empty(0))
            none = np.zeros_like(gaps)
            kernel = Terms(drift, none, none, gaps, 0.0).total()
            self._factors.append(ridge_factor(kernel, drift.noise + NOISE_FLOOR))
        count = min(_LAGS, _ALL_LAGS // rows.values.shape[1])
        steps = np.geomspace(count / 8, count / 8 + longest / period, count) - count / 8
        self.lags = period * np.unique(np.rint(steps))
        self._tables = [self._tabulate(tag, self.lags) for tag in range(rows.values.shape[1])]

    def explain(self, y: Floats, tags: list[int]) -> list[Stretch]:
        """Add the best stretch, for as long as one stands out from what chance would offer."""
        y = self._whiten(y[None])[0]
        chance = 2.0 * np.log(len(tags) * len(self.lags) ** 2 / 2 + 20)
        found: list[Stretch] = []
        columns: list[Floats] = []
        while len(found) < min(_MOST, _MOST_PER_TAG * len(tags), len(y) // 10):
            basis, rest = _project(columns, y)
            free = [tag for tag in tags if sum(one.tag == tag for one in found) < _MOST_PER_TAG]
            best = max(free, key=lambda tag: self._tables[tag].best(basis, rest)[0])
            stretch, column = self._best(best, basis, rest)
            if not self._stands_out(_project(columns, column)[1], rest, chance):
                break
            found.append(stretch)
            columns.append(column)
        # The early choices were made without the later ones.
        for i, stretch in enumerate(found):
            others = columns[:i] + columns[i + 1 :]
            found[i], columns[i] = self._best(stretch.tag, *_project(others, y))
        return found

    def closest(self, tag: int, signal: Floats) -> Stretch:
        """The stretch of a tag that is most like a signal."""
        return self._best(tag, *_project([], self._whiten(signal[None] - signal.mean())[0]))[0]

    def _stands_out(self, column: Floats, rest: Floats, chance: float) -> bool:
        """Whether the fit is beyond chance, and rests neither on one half nor on a few spikes."""
        limit = 3 * np.sqrt(np.mean(rest**2))
        rest = np.clip(rest, -limit, limit)
        if not (match := column @ rest):
            return False
        column = column * match / (column @ column)
        left = rest - column
        everywhere = all(
            column[half] @ rest[half] > _VOTE * np.linalg.norm(column[half] * left[half])
            for half in self._halves
        )
        return everywhere and bool(rest @ rest > left @ left * np.exp(chance / len(rest)))

    def _best(self, tag: int, basis: Floats, rest: Floats) -> tuple[Stretch, Floats]:
        """The best stretch between two of `lags`, and then between finer ones around those."""
        ends = self._tables[tag].best(basis, rest)[1:]
        around = self.lags[np.clip(np.add.outer(ends, [-1, 1]), 0, len(self.lags) - 1)]
        lags = self.period * np.unique(
            np.rint(np.linspace(around[:, 0], around[:, 1], 12) / self.period)
        )
        table = self._tabulate(tag, lags)
        _, near, far = table.best(basis, rest)
        return Stretch(tag, float(lags[near]), float(lags[far])), table.sums[far] - table.sums[near]

    def _tabulate(self, tag: int, lags: Floats) -> "_Table":
        between = LaggedMeans(np.full(len(lags) - 1, tag), lags[:-1], lags[1:])
        means = between.at(self.rows, self.times)
        sums = np.zeros((len(lags), len(means)))
        sums[1:] = np.cumsum((means - means.mean(axis=0)) * np.diff(lags), axis=1).T
        sums = self._whiten(sums)
        return _Table(sums, sums @ sums.T)

    def _whiten(self, signals: Floats) -> Floats:
        parts = zip(self._factors, self._halves, strict=True)
        return np.hstack([solve_lower(factor, signals[:, half]) for factor, half in parts])


@dataclass(frozen=True)
class _Table:
    sums: Floats  # (lags, n) a tag's whitened integral back to each lag
    gram: Floats  # (lags, lags)

    def best(self, basis: Floats, rest: Floats) -> tuple[float, int, int]:
        """The most that a stretch adds to an orthonormal basis, and the positions of its ends."""
        inside = self.sums @ basis
        gram, match = self.gram - inside @ inside.T, self.sums @ rest
        norms = np.add.outer(gram.diagonal(), gram.diagonal()) - 2 * gram
        rounding = 1e-11 * self.gram.diagonal().max() + 1e-300
        gains = np.subtract.outer(match, match) ** 2 / (np.abs(norms) + rounding)
        gains[np.tri(len(gains), dtype=bool)] = -1
        near, far = divmod(int(gains.argmax()), len(gains))
        return float(gains[near, far]), near, far


def _project(columns: list[Floats], y: Floats) -> tuple[Floats, Floats]:
    """An orthonormal basis of the columns, and what they leave of y."""
    basis = np.linalg.qr(np.reshape(columns, (len(columns), len(y))).T)[0].astype(float)
    return basis, y - basis @ (y @ basis)
