"""How much, and for how long, a model's estimates depend on each input."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from softsensor.arrays import Bools, Codes, Floats
from softsensor.models.dynamic.importance import TagEffect
from softsensor.sensor.inputs.faults import PERSISTENCE, carry, last_time
from softsensor.sensor.inputs.layout import positions
from softsensor.sensor.records import Fault

_NEGLIGIBLE = 0.2  # of an even share of the importance


@dataclass(frozen=True)
class Influence:
    """How a model's estimates depend on each input."""

    importance: Floats  # (inputs,) shares that sum to 1
    reach: Floats  # (inputs,) how long a reading acts on the estimate
    used: Bools  # (inputs,) it is one of the model's
    lab_interval: float

    @classmethod
    def of(
        cls,
        effects: Sequence[TagEffect],
        inputs: Sequence[str],
        tags: Sequence[str],
        lab_interval: float,
    ) -> "Influence":
        """From the effects of a model's inputs, which are among the `tags`."""
        table = np.zeros((len(tags), 3))
        table[positions(inputs, tags)] = [
            (one.importance, one.dead_time + one.span, 1) for one in effects
        ]
        importance, reach, used = table.T
        return cls(importance, reach, used > 0, lab_interval if np.isfinite(lab_interval) else 0.0)

    @cached_property
    def matters(self) -> Bools:
        matters: Bools = self.importance >= _NEGLIGIBLE / self.used.sum()
        return matters

    @cached_property
    def looks_back(self) -> float:
        return float(self.reach[self.matters].max(initial=0))


@dataclass
class Recovery:
    sound: Floats  # (inputs,) when each last had no fault
    until: Floats  # (inputs,) when its last fault will have left the estimate
    doubt: Floats  # (inputs,) what was doubted in that fault's last row

    def follow(
        self,
        times: Floats,
        faults: Codes,
        stepped: Bools,
        odd: Bools,
        doubt: Floats,
        period: float,
        influence: Influence | None,
    ) -> Floats:
        """The `doubt` that is left of each input that is sound again, but only lately; else 0.

        Filled values stay in the model's lags. They also stay in its correction, until new lab
        results outweigh those that went with them. A gap of a few rows does not count. A step
        unlike any before does, since only the lab can tell whether the plant or the tag made it.
        An `odd` reading was used, though it is far from any before, and stays in the lags too.
        """
        sound = faults == 0
        sound_at = last_time(times, sound, self.sound)
        self.sound = sound_at[-1].copy()
        calm = sound.all() and not (stepped | odd).any()
        if influence is None or (calm and self.until.max() < times[0]):
            return np.zeros(faults.shape)
        lasted = np.where(stepped, np.inf, times[:, None] - sound_at)
        counts = (faults >= Fault.FROZEN) | (lasted > PERSISTENCE * period) | odd
        counts &= influence.matters
        ends = times[:, None] + influence.reach + np.minimum(lasted, 2 * influence.lab_interval)
        until = np.maximum.accumulate(np.maximum(np.where(counts, ends, -np.inf), self.until))
        self.until = until[-1].copy()
        last = carry(np.maximum(doubt, 1e-6), counts, self.doubt)
        self.doubt = last[-1].copy()
        return np.where(sound & ~odd & (times[:, None] <= until), last, 0.0)
