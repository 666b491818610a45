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
BRIDGED = PERSISTENCE + 1.5
"""Row spacings. A shorter gap is no pause."""
_ALIKE, _LATELY = 1.5, 20  # in lengths of a pause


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
    pauses: list[tuple[float, float]] = field(default_factory=list)  # their ends and lengths

    def follow(
        self, times: Floats, down: Bools, period: float, long_stop: float
    ) -> tuple[Bools, Floats, Bools]:
        """For each row: whether these rows have had a restart by then, the last resumption, and
        whether it ends a pause of a length that the plant makes regularly."""
        ups = np.maximum.accumulate(np.append(self.last_up or -inf, np.where(down, -inf, times)))
        paused = np.where(~down & (ups[:-1] > -inf), times - ups[:-1], 0)
        regular = np.zeros(len(times), bool)
        for row in np.flatnonzero(paused > BRIDGED * period).tolist():
            regular[row] = self._is_regular(float(times[row]), float(paused[row]))
        long = paused > max(long_stop, LONG_STOP)
        restart = long & ~regular
        resumed = np.maximum.accumulate(np.where(down | long, times, self.resumed or -inf))
        self.last_up = float(ups[-1]) if ups[-1] > -inf else None
        self.resumed = float(resumed[-1]) if resumed[-1] > -inf else None
        if restart.any():
            self.begin(float(times[restart][-1]))
        return np.logical_or.accumulate(restart), resumed, regular

    def _is_regular(self, end: float, length: float) -> bool:
        """Notes a pause. Whether there have lately been two others that were about as long."""
        self.pauses = [(at, own) for at, own in self.pauses if 0 < end - at < _LATELY * own]
        alike = sum(
            own > length / _ALIKE and end - at < _LATELY * length for at, own in self.pauses
        )
        self.pauses.append((end, length))
        return alike >= 2

    def begin(self, time: float) -> None:
        self.restarted, self.in_doubt, self.correction = time, True, 0.0

    def past(
        self,
        times: Floats,
        last: float | None,
        spacing: Floats,
        stopped: Floats,
        regular: Bools,
        needed: float,
    ) -> Floats:
        """How far each row can look back: to a stop, or a gap that is long beside that `needed`.

        `stopped` is, for a row in which the plant is down, when it last really stood still. The
        model was trained on rows with the `regular` gaps, so those don't count.
        """
        gaps = times - np.append(-inf if last is None else last, times[:-1])
        after_gap = (gaps > np.maximum(BRIDGED * spacing, needed / 4)) & ~regular
        starts = np.where(after_gap, times, stopped + spacing)
        first = np.maximum.accumulate(starts.clip(-inf if self.unbroken is None else self.unbroken))
        self.unbroken = float(first[-1]) if first[-1] > -inf else None
        past: Floats = times - first + spacing
        return past

    def spacing(self, times: Floats, last: float | None, period: float) -> Floats:
        """For each row, the median of the nine gaps that lead up to it."""
        earlier = self.gaps or [period] * 8
        gaps = np.concatenate([earlier, [times[0] - last if last else period], np.diff(times)])
        self.gaps = gaps[-8:].tolist()
        spacing: Floats = np.sort(gaps[np.arange(len(times))[:, None] + np.arange(9)])[:, 4]
        return spacing

    def reconsider(self, ledger: Ledger, champion: Champion) -> None:
        """Correct for recalibrated instruments, from the lab results since the restart alone.

        The correction is what the champion still misses of them, so it fades as that learns. It
        ends once the champion has learned enough of them.
        """
        if self.restarted is None:
            return
        entries = ledger.latest(CORRECTION_RESULTS, after=self.restarted)
        if sum(entry.agrees for entry in entries[-AGREEING:]) == AGREEING:
            self.in_doubt = False
        if champion.is_fixed:
            return
        examples = champion.examples
        since = np.flatnonzero(examples.sampled >= self.restarted)
        if len(since) >= CORRECTION_RESULTS and not self.in_doubt:
            self.restarted = None
        self.correction = 0.0
        if 0 < len(since) < CORRECTION_RESULTS:
            fitted = champion.blend.predict(examples.sampled[since], examples.x[since])
            self.correction = float((examples.y[since] - fitted).sum() / (len(since) + 0.5))
