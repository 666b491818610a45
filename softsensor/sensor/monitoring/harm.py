"""What doubtful inputs are likely to do to an estimate."""

from dataclasses import dataclass

import numpy as np

from softsensor.arrays import Bools, Floats
from softsensor.sensor.inputs.influence import Influence
from softsensor.sensor.inputs.validation import Screened

_MOST = 2.0  # times the variance that the inputs explain
_BLAMED = 0.2  # of the worst tag's part
_UNSEEN = 0.5  # the doubt about a past that no row shows


@dataclass(frozen=True)
class Harm:
    """The variance that is added to each row's error, in units of its usual variance."""

    of_tags: Floats  # (n,)
    at_worst: Floats  # (n,) if what stands in for each faulty one is no better than a guess
    blamed: Bools  # (n, inputs) the tags that add much of that
    of_gap: Floats  # (n,) for lack of the past that the model looks back on

    @classmethod
    def of(
        cls, screened: Screened, past: Floats, influence: Influence | None, odds: float
    ) -> "Harm":
        """A tag adds its importance, times the doubt about it, times the `odds`.

        Those are the variance that the inputs explain, over that of the usual error.
        """
        doubt = screened.doubt
        of_tags, at_worst, of_gap = np.zeros((3, len(doubt)))
        blamed = np.zeros(doubt.shape, bool)
        if influence and doubt.any():
            # A tag whose effect the model cannot know gets at least an even share.
            unknown = np.isinf(doubt)
            shares = np.maximum(unknown / influence.used.sum(), influence.importance * (doubt > 0))
            doubt = np.where(unknown, 1, doubt)
            of_tags = odds * np.minimum((shares * doubt).sum(axis=1), _MOST)
            parts = shares * np.maximum(doubt, screened.faults > 0)
            at_worst = odds * parts.sum(axis=1)
            blamed = parts > _BLAMED * parts.max(axis=1, keepdims=True)
        if influence and (short := past < influence.looks_back).any():
            seen = np.minimum(past[short, None].clip(0) / np.maximum(influence.reach, 1e-9), 1)
            of_gap[short] = odds * _UNSEEN * (1 - seen**2) @ influence.importance
        return cls(of_tags, at_worst, blamed, of_gap)
