"""ELMs whose output weights and bias follow each new example, by a Kalman filter."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from softsensor.arrays import Floats, Ints
from softsensor.models.dynamic.kernel import decay
from softsensor.models.dynamic.steps import Steps
from softsensor.models.dynamic.warp import Warp
from softsensor.models.elm import Layer
from softsensor.models.linalg import invert_factor, ridge_factor

STRIDE = 16
"""Members forget a little before each so many examples."""
RECALL = 2000
"""A result that is later than this many others is treated as if none had been known before it."""
_CACHED = 40_000  # node values worked on at a time


@dataclass(frozen=True)
class EnsembleDesign:
    """Member j estimates [1, H_j] · β_j + b_j, where the bias b_j wanders and fades in time.

    Its nodes H_j are its share of `layer` and of `steps`. Variances are relative to the noise's.
    """

    centre: Floats  # (features,)
    reach: Floats  # (2, features) from `centre`, beyond which a feature is far out
    wariness: Floats  # (features,) how much that matters, for each squared unit
    layer: Layer  # the members' layers side by side
    steps: Steps  # likewise
    c: Floats  # (members,) the variance of an output weight
    bias: Floats  # (members,) the variance of the bias
    bias_time: Floats  # (members,)
    memory: Floats  # (members,) the examples after which the output weights have faded by e
    changes: Floats  # times at which the plant changed, rising
    step: float  # what each adds to the weights' variance, relative to `c`
    warp: Warp
    variance: float  # of an estimate's error, as a share of the mapped target's

    def nodes(self, x: Floats) -> Floats:
        """(members, rows, hidden)"""
        x = x - self.centre
        kinds = self.layer(x), self.steps(x)
        shares = [one.reshape(len(x), len(self.c), one.shape[1] // len(self.c)) for one in kinds]
        return np.concatenate(shares, axis=2).swapaxes(0, 1)

    def trust(self, x: Floats) -> Floats:
        """From 1 down to 0, as the features that matter go far beyond nearly all their past."""
        x = x - self.centre
        trust: Floats = 1 / (1 + (x - x.clip(*self.reach)) ** 2 @ self.wariness)
        return trust


class OnlineEnsemble:
    """Recursive ridge regression with a bias update. Its cost for each example is constant.

    A member's state is its output weights, then its level, then its bias.
    """

    def __init__(self, design: EnsembleDesign) -> None:
        self.design, members = design, len(design.c)
        in_layer, steps = len(design.layer.biases) // members, len(design.steps.height) // members
        self._prior = np.outer(design.c, np.append(np.ones(in_layer + steps), [in_layer, 0]))
        self._kept = np.ones_like(self._prior)
        self._kept[:, :-2] = np.exp(-STRIDE / design.memory)[:, None]
        self.release()
        self._state, self._clock = self._states[-1], 0.0

    @property
    def cache_bytes(self) -> int:
        return self._covariance.nbytes + len(self._states) * self._prior.nbytes if self.count else 0

    def release(self) -> None:
        """Drop all but the latest state. `predict` still works, and `fit` starts again."""
        self.count = 0
        self._covariance = np.empty(0)
        self._states, self._clocks = [np.zeros_like(self._prior)], [-np.inf]  # after each example
        self._unseen = np.empty((len(self._prior), 0))

    def unseen(self, count: int) -> Floats:
        """(members, count): the latest examples' estimates when they were sampled."""
        return self._unseen[:, self.count - count : self.count]

    def fit(self, times: Floats, x: Floats, y: Floats, seen: Ints) -> None:
        """Take all examples, of which those already learned must come first.

        `seen[i]` of them were known when example i was sampled.
        """
        if not self.count:
            self._covariance = self._prior[:, :, None] * np.eye(self._prior.shape[1])
        if (lacking := len(y) - self._unseen.shape[1]) > 0:
            self._unseen = np.pad(self._unseen, ((0, 0), (0, lacking + len(y) // 16)))
        done = self.count
        # A result that comes out of order updates the bias as of the latest.
        clock = np.maximum.accumulate(np.maximum(times[done:], self._clocks[-1]))
        strides = range(-done % STRIDE, len(clock), STRIDE)
        cuts = {0, *strides, *clock.searchsorted(self.design.changes), len(clock)}
        for start, end in pairwise(sorted(cuts)):
            new = slice(done + start, done + end)
            nodes = self.design.nodes(x[new])
            self._update(nodes, clock[start:end], self.design.warp(y[new]))
            known = np.maximum(seen[new] - self.count - 1, -len(self._states))
            recalled = np.arange(new.start, new.stop) - seen[new] <= RECALL
            states = np.stack([self._states[i] for i in known], axis=1) * recalled[:, None]
            gaps = times[new] - np.array([self._clocks[i] for i in known])
            weighted = np.einsum("mrh,mrh->mr", nodes, states[..., :-2])
            self._unseen[:, new] = self._estimate(weighted, states, gaps)
            for log in self._states, self._clocks:
                del log[: -RECALL - 1]
        self._state, self._clock = self._states[-1].copy(), self._clocks[-1]

    def predict(self, times: Floats, x: Floats) -> Floats:
        """(members, rows) in the target's units."""
        step, weights = _CACHED // self._prior.size + 1, self._state[:, :-2, None]
        parts = [self.design.nodes(x[at : at + step]) @ weights for at in range(0, len(x), step)]
        weighted = np.concatenate(parts, axis=1)[..., 0]
        return self._estimate(weighted, self._state[:, None], times - self._clock)

    def _estimate(self, weighted: Floats, states: Floats, gaps: Floats) -> Floats:
        bias = states[..., -1] * decay(np.abs(gaps) / self.design.bias_time[:, None], 1)
        return self.design.warp.mean(weighted + states[..., -2] + bias, self.design.variance)

    def _update(self, nodes: Floats, clock: Floats, y: Floats) -> None:
        """Condition on a block of examples at once, and keep the state after each."""
        d, state, last = self.design, self._states[-1], self._clocks[-1]
        fresh = np.diff(d.changes.searchsorted([last, clock[0]], "right")) * d.step
        if self.count % STRIDE == 0:
            state, fresh = state * self._kept, fresh + 1 - self._kept**2
            self._covariance *= self._kept[:, :, None]
            self._covariance *= self._kept[:, None]
        np.einsum("mii->mi", self._covariance)[:] += fresh * self._prior

        # The bias is what is left of the last one, plus a wander that is new in this block.
        left = decay((clock - last) / d.bias_time[:, None], 1)
        shared = decay(np.abs(clock[:, None] - clock) / d.bias_time[:, None, None], 1)
        wander = d.bias[:, None, None] * (shared - left[:, :, None] * left[:, None])
        h = np.dstack([nodes, np.ones_like(left), left])
        cross = h @ self._covariance
        whiten = np.tril([invert_factor(ridge_factor(one, 1)) for one in cross @ h.mT + wander])
        z = whiten @ (y[:, None] - h @ state[..., None])
        gains, wander_gains = whiten @ cross, whiten @ wander
        states = state[:, None] + np.cumsum(gains * z, axis=1)
        states[..., -1] = states[..., -1] * left + (z.mT @ np.triu(wander_gains))[:, 0]

        gains[..., -1] = gains[..., -1] * left[:, -1:] + wander_gains[..., -1]
        self._covariance[:, -1] *= left[:, -1:]
        self._covariance[:, :, -1] *= left[:, -1:]
        self._covariance[:, -1, -1] += wander[:, -1, -1]
        self._covariance -= gains.mT.copy() @ gains
        self._states.extend(states.swapaxes(0, 1))
        self._clocks.extend(clock.tolist())
        self.count += len(y)
