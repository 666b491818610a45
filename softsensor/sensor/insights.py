"""What a fitted model says about each input, for people to read."""

import numpy as np

from softsensor.models.directions import steepest_directions
from softsensor.models.kernel_fit import Reading
from softsensor.sensor.dead_times import Scan
from softsensor.sensor.layout import Layout
from softsensor.sensor.records import TagInsight
from softsensor.sensor.settings import SensorSettings, TagSettings


def describe_tags(
    layout: Layout, reading: Reading, scan: Scan | None, settings: SensorSettings
) -> list[TagInsight]:
    """From the slopes of a fit on the unwarped target.

    Importance is a tag's share of the variance of the tags' effects. Its dead time and span are
    those of the one stretch of its past that is most like its effect.
    """
    unit = reading.fit.warp.width * reading.fit.warp.scale
    table = np.zeros((len(settings.inputs), 4))
    for tag, name in enumerate(settings.inputs):
        own = layout.dynamics.tag == tag
        x, slopes = layout.sample.x[:, own], reading.slopes[:, own]
        effect = np.mean(np.sum(slopes * x, axis=1) ** 2)
        table[tag, :2] = effect, unit * np.sum(slopes.mean(axis=0) / layout.spread[own])
        if scan:
            signal = (x @ steepest_directions(x, slopes, 1))[-len(scan.times) :, 0]
            like, given = scan.closest(tag, signal), settings.tags.get(name, TagSettings())
            start = like.near if given.dead_time is None else given.dead_time
            table[tag, 2:] = start, given.span or max(like.far - start, scan.period)
    total = table[:, 0].sum()
    table[:, 0] = table[:, 0] / total if total else 1 / len(table)
    return [TagInsight(*row) for row in table.tolist()]
