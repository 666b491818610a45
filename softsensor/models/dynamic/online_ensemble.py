"""ELMs whose output weights and bias follow each new example, by a Kalman filter."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from softsensor.arrays import Floats, Ints
from softsensor.models.dynamic.kernel import decay
from softsensor.models.dynamic.warp import Warp
from softsensor.models.elm import Layer
from softsensor.models.linalg import invert_factor, ridge_factor

_BLOCK = 64
RECALL = 2000
"""A result that is later than this many others is treated as if none had been known before it."""


@dataclass(frozen=True)
class EnsembleDesign:
    """Member j estimates [1, H_j] · β_j + b_j, where the bias b_j wanders and fades in time.

    Variances are relative to the noise's.
    """

    centre: Floats  # (features,)
    projection: Floats  # (features, inputs)
    layer: Layer  # the members' layers side by side
    c: Floats  # (members,) the variance of an output weight
    bias: float  # the variance of the bias
    bias_time: float
    changes: Floats  # times at which the plant changed, rising
    step: float  # what each adds to the weights' variance, relative to `c`
    warp: Warp
    variance: float  # of an estimate's error, as a share of the mapped target's

    def nodes(self, x: Floats) -> Floats:
        """(members, rows, hidden)"""
        nodes = self.layer((x - self.centre) @ self.projection)
        return nodes.reshape(len(x), len(self.c), -1).swapaxes(0, 1)


class OnlineEnsemble:
    """Recursive ridge regression with a bias update. Its cost for each example is constant.

    A member's state is its output weights, then its level, then its bias.
    """

    def __init__(self, design: EnsembleDesign) -> None:
        self.design = design
        hidden = len(design.layer.biases) // len(design.c)
        self._prior = np.outer(design.c, np.append(np.ones(hidden), [hidden, 0]))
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
        self._unseen: list[Floats] = []

    def unseen(self, count: int) -> Floats:
        """(members, count): the latest examples' estimates when they were sampled."""
        return np.transpose(self._unseen[len(self._unseen) - count :])

    def fit(self, times: Floats, x: Floats, y: Floats, seen: Ints) -> None:
        """Take all examples, of which those already learned must come first.

        `seen[i]` of them were known when example i was sampled.
        """
        if not self.count:
            self._covariance = self._prior[:, :, None] * np.eye(self._prior.shape[1])
        done = self.count
        # A result that comes out of order updates the bias as of the latest.
        clock = np.maximum.accumulate(np.maximum(times[done:], self._clocks[-1]))
        cuts = {*range(0, len(clock), _BLOCK), *clock.searchsorted(self.design.changes), len(clock)}
        for start, end in pairwise(sorted(cuts)):
            new = slice(done + start, done + end)
            nodes = self.design.nodes(x[new])
            self._update(nodes, clock[start:end], self.design.warp(y[new]))
            known = np.maximum(seen[new] - self.count - 1, -len(self._states))
            recalled = np.arange(new.start, new.stop) - seen[new] <= RECALL
            states = np.stack([self._states[i] for i in known], axis=1) * recalled[:, None]
            gaps = times[new] - np.array([self._clocks[i] for i in known])
            weighted = np.einsum("mrh,mrh->mr", nodes, states[..., :-2])
            self._unseen.extend(self._estimate(weighted, states, gaps).T)
            for log in self._states, self._clocks:
                del log[: -RECALL - 1]
        self._state, self._clock = self._states[-1].copy(), self._clocks[-1]

    def predict(self, times: Floats, x: Floats) -> Floats:
        """(members, rows) in the target's units."""
        weighted = (self.design.nodes(x) @ self._state[:, :-2, None])[..., 0]
        return self._estimate(weighted, self._state[:, None], times - self._clock)

    def _estimate(self, weighted: Floats, states: Floats, gaps: Floats) -> Floats:
        bias = states[..., -1] * decay(np.abs(gaps), self.design.bias_time)
        return self.design.warp.mean(weighted + states[..., -2] + bias, self.design.variance)

    def _update(self, nodes: Floats, clock: Floats, y: Floats) -> None:
        """Condition on a block of examples at once, and keep the state after each."""
        d, state, last = self.design, self._states[-1], self._clocks[-1]
        diagonal = np.arange(state.shape[1])
        steps = np.diff(d.changes.searchsorted([last, clock[0]], "right"))
        self._covariance[:, diagonal, diagonal] += steps * d.step * self._prior

        # The bias is what is left of the last one, plus a wander that is new in this block.
        left = decay(clock - last, d.bias_time)
        wander = d.bias * (
            decay(np.abs(clock[:, None] - clock), d.bias_time) - np.outer(left, left)
        )
        rest = np.column_stack([np.ones(len(y)), left])
        h = np.concatenate([nodes, np.broadcast_to(rest, (len(nodes), *rest.shape))], axis=2)
        cross = h @ self._covariance
        whiten = np.tril([invert_factor(ridge_factor(one, 1)) for one in cross @ h.mT + wander])
        z = whiten @ (y[:, None] - h @ state[..., None])
        gains, wander_gains = whiten @ cross, whiten @ wander
        states = state[:, None] + np.cumsum(gains * z, axis=1)
        states[..., -1] = states[..., -1] * left + (z.mT @ np.triu(wander_gains))[:, 0]

        gains[..., -1] = gains[..., -1] * left[-1] + wander_gains[..., -1]
        self._covariance[:, -1] *= left[-1]
        self._covariance[:, :, -1] *= left[-1]
        self._covariance[:, -1, -1] += wander[-1, -1]
        self._covariance -= gains.mT @ gains
        self._states.extend(states.swapaxes(0, 1))
        self._clocks.extend(clock.tolist())
        self.count += len(y)
