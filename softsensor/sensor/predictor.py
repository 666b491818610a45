"""A tuned model with the lab results that it has learned."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import cholesky, solve_triangular
from scipy.spatial.distance import cdist

from softsensor.arrays import Floats
from softsensor.sensor.tuning import Tuned


@dataclass(frozen=True)
class Examples:
    """Lab results joined to their features, in the order they were learned."""

    sampled: Floats  # (n,)
    known: Floats  # (n,)
    x: Floats  # (n, features)
    y: Floats  # (n,)

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, part: slice) -> "Examples":
        return Examples(self.sampled[part], self.known[part], self.x[part], self.y[part])

    def __add__(self, later: "Examples") -> "Examples":
        pairs = zip(vars(self).values(), vars(later).values(), strict=True)
        return Examples(*(np.concatenate(pair) for pair in pairs))


class Predictor:
    """A pure function of the hyperparameters and the examples, however those came."""

    def __init__(self, tuned: Tuned, examples: Examples) -> None:
        self.tuned = tuned
        self.examples = examples[:0]
        self._factor = np.empty((0, 0))
        self.learn(examples)

    @property
    def memory(self) -> int:
        """The bytes that `release` would free."""
        return self._factor.nbytes

    def _kernel(self, times: Floats, x: Floats) -> Floats:
        a, b = ((v - self.tuned.centre) / self.tuned.scale for v in (x, self.examples.x))
        kernel: Floats = 1 + a @ b.T + 0.3 * np.exp(-0.3 * cdist(a, b, "sqeuclidean"))
        if self.tuned.memory:
            kernel += 0.1 * np.exp(-abs(times[:, None] - self.examples.sampled) / self.tuned.memory)
        return kernel

    def predict(self, times: Floats, x: Floats) -> Floats:
        """Estimates in the target's units."""
        return self.tuned.level + self._kernel(times, x) @ self._weights

    def learn(self, examples: Examples) -> None:
        """Append examples."""
        self.examples += examples
        old, new = len(self._factor), self.examples[len(self._factor) :]
        kernel = self._kernel(new.sampled, new.x)
        left = solve_triangular(self._factor, kernel[:, :old].T, lower=True).T
        corner = cholesky(kernel[:, old:] + 0.02 * np.eye(len(new)) - left @ left.T, lower=True)
        self._factor = np.block([[self._factor, np.zeros((old, len(new)))], [left, corner]])
        self._z = solve_triangular(self._factor, self.examples.y - self.tuned.level, lower=True)
        self._weights = solve_triangular(self._factor, self._z, lower=True, trans="T")

    def unseen(self, count: int) -> Floats:
        """The last `count` examples, each estimated from those known when it was sampled."""
        self.learn(self.examples[:0])
        at = np.arange(len(self.examples))[max(len(self.examples) - count, 0) :]
        known = np.maximum.accumulate(self.examples.known)
        seen = np.minimum(np.searchsorted(known, self.examples.sampled[at], "right"), at)
        mask = np.arange(len(self.examples)) < seen[:, None]
        estimates: Floats = self.tuned.level + (self._factor[at] * mask) @ self._z
        return estimates

    def release(self) -> None:
        """Drop the factorisation. `predict` still works, and `learn` rebuilds it."""
        self._factor = np.empty((0, 0))
