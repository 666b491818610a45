"""Which readings are unfamiliar, and how far the model may be misled by each.

Doubt is the likely square of an input's error, in units of the tag's variance. It is infinite where
the model has had no way to learn what the tag does.
"""

import numpy as np

from softsensor.arrays import Bools, Floats
from softsensor.sensor.inputs.faults import Checked
from softsensor.sensor.inputs.profile import InputProfile
from softsensor.sensor.records import Fault

_ODD = 0.3  # of an unfamiliar reading's oddness, the part that the model is taken to get wrong
_NEW_LEVEL = 4.0
_JITTER = 1.5  # periods, within which a tag that shows only noise forgets its past


def judge(
    values: Floats,
    of_filled: Floats,
    used: Bools,
    checked: Checked,
    profile: InputProfile,
    matters: Bools | bool,
) -> tuple[Bools, Floats]:
    """Which of the `used` readings are unfamiliar, and the doubt about all the `values`."""
    novelty, limits, doubt = profile.novelty, profile.limits, of_filled
    unfamiliar = novelty.blame(values, used) | (checked.doubtful & used)
    if (odd := unfamiliar | (checked.steps != 0) & used).any():
        oddness = np.maximum(novelty.oddness(values), (checked.steps / novelty.scale) ** 2)
        doubt = np.where(odd, _ODD * oddness, doubt)
    # A tag that has never really moved may matter once it does, even if it is not believed.
    alive = unfamiliar | (checked.faults != Fault.NONE) & checked.moved
    if alive.any():
        quiet = (novelty.high - novelty.low < novelty.scale) | (profile.correlation < _JITTER)
        doubt = np.where(alive & quiet & novelty.outside(checked.values), np.inf, doubt)
    if (category := limits.category).any():
        new, readings = np.zeros_like(used), values[:, None, category].astype(np.float32)
        new[:, category] = ~(readings == limits.levels[:, category]).any(axis=1)
        unfamiliar |= (new := new & used)
        # A remark or a batch number gets a little importance by chance, which says nothing.
        if_new = np.where(np.isnan(limits.levels[1]), np.inf, _NEW_LEVEL * matters)
        doubt = np.where(new, if_new, doubt)
    return unfamiliar, doubt
