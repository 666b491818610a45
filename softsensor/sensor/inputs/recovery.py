"""How long an estimate goes on depending on what stood in for a lost input."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from softsensor.arrays import Bools, Codes, Floats
from softsensor.models.dynamic.importance import TagEffect
from softsensor.sensor.inputs.faults import PERSISTENCE, last_time
from softsensor.sensor.records import Fault

_NEGLIGIBLE = 0.2  # of an even share of the importance


@dataclass(frozen=True)
class Influence:
    """How a model's estimates depend on each input."""

    importance: Floats  # (inputs,) shares that sum to 1
    reach: Floats  # (inputs,) how long a reading acts on the estimate
    lab_interval: float

    @classmethod
    def of(cls, insights: Sequence[TagEffect], lab_interval: float) -> "Influence":
        importance, reach = np.array([(i.importance, i.dead_time + i.span) for i in insights]).T
        return cls(importance, reach, lab_interval if np.isfinite(lab_interval) else 0.0)


@dataclass
class Recovery:
    sound: Floats  # (inputs,) when each last had no fault
    until: Floats  # (inputs,) when its last fault will have left the estimate

    def follow(
        self, times: Floats, faults: Codes, period: float, influence: Influence | None
    ) -> Bools:
        """Whether each input is sound again, but too lately for the estimate to be.

        Filled values stay in the model's lags. They also stay in its correction, until new lab
        results outweigh those that went with them. A gap of a few rows does not count.
        """
        sound = faults == 0
        sound_at = last_time(times, sound, self.sound)
        self.sound = sound_at[-1].copy()
        if influence is None or (sound.all() and self.until.max() < times[0]):
            return np.zeros(faults.shape, bool)
        lasted = times[:, None] - sound_at
        counts = (faults >= Fault.FROZEN) | (lasted > PERSISTENCE * period)
        counts &= influence.importance >= _NEGLIGIBLE / len(self.sound)
        ends = times[:, None] + influence.reach + np.minimum(lasted, 2 * influence.lab_interval)
        until = np.maximum.accumulate(np.maximum(np.where(counts, ends, -np.inf), self.until))
        self.until = until[-1].copy()
        recovering: Bools = sound & (times[:, None] <= until)
        return recovering
