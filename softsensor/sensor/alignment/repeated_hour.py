"""Which pass of autumn's repeated hour a local time means, where only its order can tell."""

from dataclasses import dataclass
from itertools import product
from math import inf

from softsensor.arrays import Floats
from softsensor.sensor.alignment.readings import Readings

DAY = 86400.0


def passes(time: float, repeat: float) -> list[float]:
    """What a time may mean. See `Readings.repeats`."""
    return [time, time + repeat] if repeat > 1 else [time]


def unfold(readings: Readings, last: float, period: float, latest: Floats) -> Readings:
    """Put each reading in the pass that follows best on the one before it, at first on `last`.

    Where the times alone cannot tell, as with hourly rows, a tag that speaks twice can.
    `latest` has the time of each tag's latest reading.
    """
    times, heard = readings.times.copy(), dict(enumerate(latest.tolist()))
    for at, (column, repeat) in enumerate(zip(readings.columns, readings.repeats, strict=True)):
        expected = last + period * (heard.get(column) == last)
        if repeat > 1 and expected > times[at] + repeat / 2:
            times[at] += repeat
        last = heard[column] = times[at]
    return readings.at_times(times)


@dataclass
class LabRoutine:
    """How a lab has lately sampled and reported one target."""

    sampled: float = -inf
    spacing: float = inf
    delay: float = inf

    def choose(self, sampled: list[float], known: list[float]) -> tuple[float, float]:
        """The times of the next result's sample and report that keep best to the routine."""

        def misfit(times: tuple[float, float]) -> tuple[bool, float]:
            spacing, delay = times[0] - self.sampled, times[1] - times[0]
            early = abs(spacing - self.spacing) if self.spacing < inf else 0.0
            if spacing == 0 and self.spacing > 1.5 * (sampled[-1] - sampled[0]):
                early = -DAY  # a correction is likelier than a sample long before it is due
            # A report's delay is the steadier of the two, unless this is a backfill.
            return delay < 0, early + (
                2 * abs(delay - self.delay) if abs(self.delay) < DAY else 0.0
            )

        time, report = min(product(sampled, known), key=misfit)
        if time > self.sampled:
            self.sampled, self.spacing, self.delay = time, time - self.sampled, report - time
        return time, report
