"""A tuned model with the lab results that it has learned."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from softsensor.arrays import Floats, Ints
from softsensor.models.dynamic.data import KELM_WINDOW, Examples, count_seen
from softsensor.models.dynamic.online_ensemble import OnlineEnsemble
from softsensor.models.dynamic.online_kelm import OnlineKELM
from softsensor.models.dynamic.tuning import Hyperparameters
from softsensor.models.ensemble import member_weights

RECENT = 200
"""Lab results whose errors set the blend."""
_STRIDE = 250  # beyond its window, a KELM forgets this many at a time
_KELM_SHARES, _ENSEMBLE_SHARE = (0.3, 0.1), 0.2  # at equal errors; a KELM's are for its two maps
_KEENNESS = 3  # weights go as MSE to the minus this
_FITTED = 40  # about how many numbers tuning has fitted to the results for the ensemble alone
_BATCH = 1024


class Blend:
    """The blend of the KELMs and the ensemble.

    It is a pure function of the hyperparameters and the examples, however those came.
    """

    def __init__(self, tuned: Hyperparameters, examples: Examples) -> None:
        self.tuned = tuned
        self.examples = self._room = examples
        self._kelms = [OnlineKELM(design) for design in tuned.kelms]
        self._ensemble = OnlineEnsemble(tuned.ensemble) if tuned.ensemble else None
        self._start = 0  # the KELMs' first example
        self._fit()

    @property
    def cache_bytes(self) -> int:
        """The bytes that `release` would free."""
        return sum(part.cache_bytes for part in self._parts)

    def release(self) -> None:
        """Drop the factorisations. `predict` still works, and `learn` rebuilds them."""
        for part in self._parts:
            part.release()

    def predict(self, times: Floats, x: Floats) -> Floats:
        """Estimates in the target's units."""
        era = self.tuned.changes.searchsorted(times, "right")
        if 0 < len(times) <= _BATCH and era.min() == era.max():
            return self._blend(times, x)
        estimates = np.empty(len(times))

        def fill(batch: Ints) -> None:
            estimates[batch] = self._blend(times[batch], x[batch])

        eras = [np.flatnonzero(era == one) for one in np.unique(era)]
        batches = [rows[i : i + _BATCH] for rows in eras for i in range(0, len(rows), _BATCH)]
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            list(pool.map(fill, batches))
        return estimates

    def learn(self, examples: Examples) -> None:
        """Append examples. Its cost does not grow beyond that of a full KELM window."""
        start, end = len(self.examples), len(self.examples) + len(examples)
        if end > len(self._room):
            old = vars(self.examples).values()
            spare = (np.empty((end + end // 16 - start, *one.shape[1:])) for one in old)
            self._room = Examples(*map(np.concatenate, zip(old, spare, strict=True)))
        for room, new in zip(vars(self._room).values(), vars(examples).values(), strict=True):
            room[start:end] = new
        self.examples = self._room[:end]
        self._fit()

    def unseen(self, count: int) -> Floats:
        """The last `count` examples, each estimated from those known when it was sampled."""
        self._fit()
        total = len(self.examples)
        wanted = np.arange(max(total - count, 0), total)
        first = max(int(self._seen[wanted].min(initial=total)) - RECENT, 0)
        estimates = self._unseen(first)
        return np.array(
            [self._weigh(estimates, first, self._seen[i]) @ estimates[:, i - first] for i in wanted]
        )

    @property
    def _parts(self) -> list[OnlineKELM | OnlineEnsemble]:
        return [*self._kelms, *([self._ensemble] if self._ensemble else [])]

    def _blend(self, times: Floats, x: Floats) -> Floats:
        estimates: Floats = np.concatenate([part.predict(times, x) for part in self._parts])
        return self.weights @ estimates

    def _fit(self) -> None:
        examples, total = self.examples, len(self.examples)
        self._seen = count_seen(examples.sampled, examples.known)
        start = max(total - KELM_WINDOW, 0) // _STRIDE * _STRIDE
        latest, seen = examples[start:], self._seen[start:] - start
        for kelm in self._kelms:
            if start != self._start:
                kelm.release()
            kelm.fit(latest.sampled, latest.x, latest.y, seen)
        self._start = start
        if self._ensemble:
            self._ensemble.fit(examples.sampled, examples.x, examples.y, self._seen)
        first = max(total - RECENT, 0)
        self.weights = self._weigh(self._unseen(first), first, total)

    def _unseen(self, first: int) -> Floats:
        """Each part's estimates of the examples from `first` on, (parts, examples)."""
        forgotten = (0, 0), (max(self._start - first, 0), 0)
        parts = [
            np.pad(kelm.unseen[:, max(first - self._start, 0) :], forgotten, "edge")
            for kelm in self._kelms
        ]
        if self._ensemble:
            parts.append(self._ensemble.unseen(len(self.examples) - first))
        return np.concatenate(parts)

    def _weigh(self, estimates: Floats, first: int, known: int) -> Floats:
        """The parts' weights once `known` examples are. `estimates` start at example `first`."""
        shares = np.tile(_KELM_SHARES, len(self._kelms))
        # The earliest estimates rest on next to nothing, and would only add noise.
        start = max(known - RECENT, known // 4)
        recent = self.examples[start:known]
        errors = estimates[:, start - first : known - first] - recent.y
        if not errors.any():
            errors, recent = np.ones((len(errors), 1)), self.examples[:1]
        errors, members = np.split(errors / np.abs(errors).max(), [len(shares)])
        squares = errors**2
        if len(members):
            inside = member_weights(members)
            # Its errors on results that it was tuned on flatter it.
            flattery = 1 + (recent.sampled <= self.tuned.until) * _FITTED / self.tuned.lab_results
            squares = np.vstack([squares, (inside @ members) ** 2 * flattery])
            shares = np.append(shares, _ENSEMBLE_SHARE)
        # One spike must not decide the blend for long.
        typical = squares.mean(axis=0)
        mse = squares @ (typical + 3 * typical.mean()) ** -0.5 + 1e-30
        weights: Floats = shares * (mse.min() / mse) ** _KEENNESS
        weights /= weights.sum()
        return np.append(weights[:-1], weights[-1] * inside) if len(members) else weights
