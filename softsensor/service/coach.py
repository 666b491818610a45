"""Takes sensors' turns at the retrainer."""

import logging
from collections.abc import Callable

from softsensor.cluster.retrainer import Retrainer
from softsensor.service.control import describe
from softsensor.service.lane import Lane

AT_ONCE = 2
"""Each request holds a copy of a window, so the others wait their turn as a mere wish."""

log = logging.getLogger(__name__)


class Coach:
    """`decided` is told of each sensor whose retraining has ended."""

    def __init__(self, retrainer: Retrainer, decided: Callable[[Lane], None]) -> None:
        self.running: dict[str, Lane] = {}
        self.seconds: dict[str, float] = {}
        """How long each sensor's latest retraining took."""
        self._retrainer, self._decided = retrainer, decided
        self._queue: dict[str, Lane] = {}

    def tend(self, lane: Lane) -> None:
        """Queue this sensor if it is due, start what has room, and deliver what is done."""
        if lane.sensor.due:
            self._queue.setdefault(lane.name, lane)
        while self._queue and len(self.running) < AT_ONCE:
            lane = self._queue.pop(next(iter(self._queue)))
            lane.changed = True
            if request := lane.sensor.request_retraining():
                self.running[lane.name] = lane
                self._retrainer.submit(lane.name, request, lane.config.retrain.timeout)
        for finished in self._retrainer.poll():
            lane = self.running.pop(finished.sensor)
            self.seconds[lane.name] = finished.seconds
            if finished.challenger:
                decision = lane.sensor.deliver(finished.challenger)
            else:
                decision = lane.sensor.fail(finished.error or "no model came back")
            level = logging.INFO if finished.challenger else logging.WARNING
            log.log(level, "%s: retraining. %s", lane.name, describe(decision))
            self._decided(lane)
