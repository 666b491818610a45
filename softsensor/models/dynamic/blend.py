"""A tuned model with the lab results that it has learned."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from softsensor.arrays import Floats, Ints
from softsensor.models.dynamic.data import KELM_WINDOW, Examples, count_seen
from softsensor.models.dynamic.error_scale import RESULTS, ErrorScale
from softsensor.models.dynamic.online_ensemble import OnlineEnsemble
from softsensor.models.dynamic.online_kelm import OnlineKELM
from softsensor.models.dynamic.tuning import Hyperparameters

_STRIDE = 250  # beyond its window, a KELM forgets this many at a time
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
        self._width = len(tuned.kelms[0].kernel.centre) if tuned.kelms else 0  # of their features
        self._trusted = np.empty(0)  # for each example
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
        return self.weights @ self.each(times, x)

    def predict_with_scale(self, times: Floats, x: Floats) -> tuple[Floats, Floats]:
        """Also how large each one's error is likely to be, where 1 is usual."""
        parts = self.each(times, x)
        return self.weights @ parts, self.error_scale(parts, self.weights)

    def each(self, times: Floats, x: Floats) -> Floats:
        """The parts' estimates, (parts, rows)."""
        era = self.tuned.changes.searchsorted(times, "right")
        if 0 < len(times) <= _BATCH and era.min() == era.max():
            return self._each(times, x)
        estimates = np.empty((len(self.weights), len(times)))

        def fill(batch: Ints) -> None:
            estimates[:, batch] = self._each(times[batch], x[batch])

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
        first = max(int(self._seen[wanted].min(initial=total)) - self.tuned.weighing.recent, 0)
        estimates = self._unseen(first)
        return np.array(
            [self._weigh(estimates, first, self._seen[i]) @ estimates[:, i - first] for i in wanted]
        )

    @property
    def _parts(self) -> list[OnlineKELM | OnlineEnsemble]:
        return [*self._kelms, *([self._ensemble] if self._ensemble else [])]

    def _each(self, times: Floats, x: Floats) -> Floats:
        parts = [kelm.predict(times, x[:, : self._width]) for kelm in self._kelms]
        if self._ensemble:
            parts.append(self._ensemble.predict(times, x))
        return _guarded(np.concatenate(parts), self._trust(x))

    def _trust(self, x: Floats) -> Floats:
        return self._ensemble.design.trust(x) if self._ensemble else np.ones(len(x))

    def _fit(self) -> None:
        examples, total = self.examples, len(self.examples)
        self._seen = count_seen(examples.sampled, examples.known)
        self._trusted = np.append(self._trusted, self._trust(examples.x[len(self._trusted) :]))
        start = max(total - KELM_WINDOW, 0) // _STRIDE * _STRIDE
        latest, seen = examples[start:], self._seen[start:] - start
        for kelm in self._kelms:
            if start != self._start:
                kelm.release()
            kelm.fit(latest.sampled, latest.x[:, : self._width], latest.y, seen)
        self._start = start
        if self._ensemble:
            self._ensemble.fit(examples.sampled, examples.x, examples.y, self._seen)
        first = max(total - self.tuned.weighing.recent, 0)
        estimates = self._unseen(first)
        self.weights = self._weigh(estimates, first, total)
        start = max(total - RESULTS, total // 4, first)
        before = np.maximum(self._seen[start:] - 1 - start, 0)
        latest_y = examples.y[start:]
        self.error_scale = ErrorScale.of(
            estimates[:, start - first :], self.weights, latest_y, before
        )

    def _unseen(self, first: int) -> Floats:
        """Each part's estimates of the examples from `first` on, (parts, examples)."""
        forgotten = (0, 0), (max(self._start - first, 0), 0)
        parts = [
            np.pad(kelm.unseen[:, max(first - self._start, 0) :], forgotten, "edge")
            for kelm in self._kelms
        ]
        if self._ensemble:
            parts.append(self._ensemble.unseen(len(self.examples) - first))
        return _guarded(np.concatenate(parts), self._trusted[first:])

    def _weigh(self, estimates: Floats, first: int, known: int) -> Floats:
        """The parts' weights once `known` examples are. `estimates` start at example `first`."""
        tuned = self.tuned
        # The earliest estimates rest on next to nothing, and would only add noise.
        start = max(known - tuned.weighing.recent, known // 4, first)
        recent = self.examples[start:known]
        errors = estimates[:, start - first : known - first] - recent.y
        tuned_on = (recent.sampled <= tuned.until) / tuned.lab_results
        return tuned.weighing.weights(errors, len(self._kelms), tuned_on)


def _guarded(parts: Floats, trust: Floats) -> Floats:
    """Where trust is low, all parts give way to the last, which has only steps."""
    return parts if (trust == 1).all() else parts + (1 - trust) * (parts[-1] - parts)
