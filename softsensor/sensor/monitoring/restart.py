"""Stops and restarts, and what they mean for the lab results that the sensor relies on."""

from dataclasses import dataclass, field
from math import inf

import numpy as np

from softsensor.arrays import Bools, Floats
from softsensor.sensor.history.ledger import Ledger
from softsensor.sensor.inputs.faults import PERSISTENCE
from softsensor.sensor.lifecycle.champion import Champion

LONG_STOP = 86400.0
"""In seconds. No shorter stop is followed by a restart."""
AGREEING = 2
"""Lab results in a row, inside the interval, that end the doubt after a restart."""
CORRECTION_RESULTS = 20


@dataclass
class RestartTracker:
    """After a long stop, estimates are in doubt until lab results agree with them again."""

    last_up: float | None = None
    resumed: float | None = None  # nobody samples a plant that is down
    restarted: float | None = None  # after a long stop
    in_doubt: bool = False
    correction: float = 0.0
    gaps: list[float] = field(default_factory=list)  # between the latest rows
    unbroken: float | None = None  # the first row after the latest gap or stop

    def follow(self, times: Floats, down: Bools, long_stop: float) -> tuple[Bools, Floats]:
        """For each row: whether these rows have had a restart by then, and the last resumption."""
        ups = np.maximum.accumulate(np.append(self.last_up or -inf, np.where(down, -inf, times)))
        restart = ~down & (times - ups[:-1] > max(long_stop, LONG_STOP)) & (ups[:-1] > -inf)
        resumed = np.maximum.accumulate(np.where(down | restart, times, self.resumed or -inf))
        self.last_up = float(ups[-1]) if ups[-1] > -inf else None
        self.resumed = float(resumed[-1]) if resumed[-1] > -inf else None
        if restart.any():
            self.begin(float(times[restart][-1]))
        return np.logical_or.accumulate(restart), resumed

    def begin(self, time: float) -> None:
        self.restarted, self.in_doubt, self.correction = time, True, 0.0

    def lacks_past(
        self, times: Floats, last: float | None, spacing: Floats, stopped: Floats, needed: float
    ) -> Bools:
        """Whether each row looks back into a stop, or a gap that is long beside the past `needed`.

        `stopped` is, for a row in which the plant is down, when it last really stood still.
        """
        gaps = times - np.append(-inf if last is None else last, times[:-1])
        after_gap = gaps > np.maximum((PERSISTENCE + 1.5) * spacing, needed / 4)
        starts = np.where(after_gap, times, stopped + spacing)
        first = np.maximum.accumulate(starts.clip(-inf if self.unbroken is None else self.unbroken))
        self.unbroken = float(first[-1]) if first[-1] > -inf else None
        lacks: Bools = times - first + spacing < needed
        return lacks

    def spacing(self, times: Floats, last: float | None, period: float) -> Floats:
        """For each row, the median of the nine gaps that lead up to it."""
        earlier = self.gaps or [period] * 8
        gaps = np.concatenate([earlier, [times[0] - last if last else period], np.diff(times)])
        self.gaps = gaps[-8:].tolist()
        spacing: Floats = np.sort(gaps[np.arange(len(times))[:, None] + np.arange(9)])[:, 4]
        return spacing

    def reconsider(self, ledger: Ledger, champion: Champion) -> None:
        """Correct for recalibrated instruments, from the lab results since the restart alone.

        The correction is what the champion still misses of them, so it fades as that learns.
        """
        if self.restarted is None:
            return
        entries = ledger.latest(CORRECTION_RESULTS, after=self.restarted)
        if sum(entry.covered for entry in entries[-AGREEING:]) == AGREEING:
            self.in_doubt = False
        if champion.is_fixed:
            return
        examples = champion.examples
        since = np.flatnonzero(examples.sampled >= self.restarted)
        if len(since) > len(examples) / 2 and not self.in_doubt:
            self.restarted, since = None, since[:0]
        latest = since[-CORRECTION_RESULTS:]
        self.correction = 0.0
        if len(latest):
            fitted = champion.blend.predict(examples.sampled[latest], examples.x[latest])
            self.correction = float((examples.y[latest] - fitted).sum() / (len(latest) + 0.5))
