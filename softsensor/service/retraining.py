"""Takes sensors' turns at the retrainer."""

import logging
import time
from collections.abc import Callable

from softsensor.cluster.retrainer import Finished, Retrainer
from softsensor.errors import SoftSensorError
from softsensor.search.workers import InProcess
from softsensor.sensor.lifecycle.training import retrain
from softsensor.service.commands import describe
from softsensor.service.pipeline import Pipeline

AT_ONCE = 2
"""Each request holds a copy of a window, so the others wait their turn as a mere wish."""

log = logging.getLogger(__name__)


class Coach:
    """`decided` is told of each sensor whose retraining has ended."""

    def __init__(self, retrainer: Retrainer, decided: Callable[[Pipeline], None]) -> None:
        self.running: dict[str, Pipeline] = {}
        self.seconds: dict[str, float] = {}
        """How long each sensor's latest retraining took."""
        self._retrainer, self._decided = retrainer, decided
        self._queue: dict[str, Pipeline] = {}

    def tend(self, lane: Pipeline) -> None:
        """Queue this sensor if it is due, start what has room, and deliver what is done."""
        if lane.sensor.due:
            if self._cannot_wait(lane):
                self._train_here(lane)
            else:
                self._queue.setdefault(lane.name, lane)
        while self._queue and len(self.running) < AT_ONCE:
            first = self._queue.pop(next(iter(self._queue)))
            first.changed = True
            with first.contained():
                if not first.broken and (request := first.sensor.request_retraining()):
                    self.running[first.name] = first
                    self._retrainer.submit(first.name, request, first.config.retrain.timeout)
        for finished in self._retrainer.poll():
            if not (owner := self.running.pop(finished.sensor)).broken:
                with owner.contained():
                    self._deliver(owner, finished)

    def _cannot_wait(self, lane: Pipeline) -> bool:
        """With no model at all, a backlog would be gone before Ray had answered, if it ever did."""
        if lane.sensor.models:
            return False
        behind = time.time() - (lane.sensor.time or 0.0) > lane.patience
        return behind or not self._retrainer.up or lane.sensor.status().retrain_failed

    def _train_here(self, lane: Pipeline) -> None:
        if request := lane.sensor.request_retraining():
            began, challenger, problem = time.monotonic(), None, None
            try:
                challenger = retrain(request, InProcess())
            except SoftSensorError as error:
                problem = str(error)
            self._deliver(lane, Finished(lane.name, challenger, problem, time.monotonic() - began))

    def _deliver(self, lane: Pipeline, finished: Finished) -> None:
        self.seconds[lane.name] = finished.seconds
        if finished.challenger:
            decision = lane.sensor.deliver(finished.challenger)
        else:
            decision = lane.sensor.fail(finished.error or "no model came back")
        level = logging.INFO if finished.challenger else logging.WARNING
        if decision.trigger == "first" and decision.champion:
            log.info(
                "%s: trained its first model, on %d lab results", lane.name, decision.lab_results
            )
        else:
            log.log(level, "%s: retraining. %s", lane.name, describe(decision))
        self._decided(lane)
