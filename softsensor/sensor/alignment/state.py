"""What a merger carries from one batch to the next."""

from dataclasses import dataclass, field, replace
from math import inf

import numpy as np

from softsensor.arrays import Floats
from softsensor.sensor.alignment.lab_queue import LabQueue
from softsensor.sensor.alignment.readings import Readings
from softsensor.sensor.alignment.stragglers import Stragglers


@dataclass
class Partition:
    front: float  # its latest confirmed time
    moved: float = -inf  # the wall clock when that last rose
    doubted: Readings = field(default_factory=Readings)  # an unconfirmed jump, and what followed
    run: Readings = field(default_factory=Readings)  # each tag's since it was last in time


@dataclass
class MergerState:
    columns: tuple[str, ...]
    covered: float  # the history holds everything up to here
    closed: float  # the time of the last row released
    latest: Floats  # (columns,) the time of each tag's latest reading
    stragglers: Stragglers
    partitions: dict[str, Partition] = field(default_factory=dict)
    waiting: Readings = field(default_factory=Readings)
    labs: Floats = field(default_factory=lambda: LabQueue().table)

    @classmethod
    def after(cls, time: float | None, columns: tuple[str, ...]) -> "MergerState":
        covered = -inf if time is None else time
        return cls(
            columns, covered, covered, np.full(len(columns), covered), Stragglers.none(len(columns))
        )

    def for_columns(self, columns: tuple[str, ...]) -> "MergerState":
        """This state, for a sensor whose tags may have changed."""
        moved_to = np.array([columns.index(tag) if tag in columns else -1 for tag in self.columns])

        def carried(readings: Readings) -> Readings:
            return readings.in_columns(moved_to[readings.columns])

        latest = dict(zip(self.columns, self.latest.tolist(), strict=True))
        return replace(
            self,
            columns=columns,
            latest=np.array([latest.get(tag, self.covered) for tag in columns]),
            stragglers=self.stragglers.in_columns(moved_to, len(columns)),
            partitions={
                n: replace(p, doubted=carried(p.doubted), run=carried(p.run))
                for n, p in self.partitions.items()
            },
            waiting=carried(self.waiting),
        )
