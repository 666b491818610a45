"""What a fitted model says about each input, for people to read."""

from dataclasses import dataclass

import numpy as np

from softsensor.models.dynamic.data import TuningOptions
from softsensor.models.dynamic.dead_times import Scan
from softsensor.models.dynamic.feature_selection import FeatureSet
from softsensor.models.dynamic.features import steepest_directions
from softsensor.models.dynamic.kernel_fit import Sensitivity


@dataclass(frozen=True)
class TagEffect:
    """What a model learned about one input."""

    importance: float  # the inputs' shares sum to 1
    gain: float  # change in the target for a lasting unit rise in the tag
    dead_time: float
    span: float


def describe_tags(
    selected: FeatureSet, sensitivity: Sensitivity, scan: Scan | None, options: TuningOptions
) -> list[TagEffect]:
    """From the slopes of a fit on the unwarped target.

    Importance is a tag's share of the variance of the tags' effects. Its dead time and span are
    those of the one stretch of its past that is most like its effect.
    """
    unit = sensitivity.fit.warp.width * sensitivity.fit.warp.scale
    table = np.zeros((len(options.lags), 4))
    for tag, given in enumerate(options.lags):
        own = selected.features.tag == tag
        x, slopes = selected.sample.x[:, own], sensitivity.slopes[:, own]
        effect = np.mean(np.sum(slopes * x, axis=1) ** 2)
        table[tag, :2] = effect, unit * np.sum(slopes.mean(axis=0) / selected.spread[own])
        if scan:
            signal = (x @ steepest_directions(x, slopes, 1))[-len(scan.times) :, 0]
            like = scan.closest(tag, signal)
            start = like.near if given.dead_time is None else given.dead_time
            table[tag, 2:] = start, given.span or max(like.far - start, scan.period)
    total = table[:, 0].sum()
    table[:, 0] = table[:, 0] / total if total else 1 / len(table)
    return [TagEffect(*row) for row in table.tolist()]
