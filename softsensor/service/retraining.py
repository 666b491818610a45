"""The sensors' turns at the retrainer."""

import time
from collections.abc import Callable

from softsensor.cluster.retrainer import Finished, Retrainer
from softsensor.search.workers import InProcess
from softsensor.sensor.lifecycle.training import retrain
from softsensor.service.pipeline import Pipeline


class RetrainingQueue:
    """Sensors that are due wait here, in order. `decided` is told when one's retraining ends."""

    def __init__(self, retrainer: Retrainer, decided: Callable[[Pipeline], None]) -> None:
        self.running: dict[str, Pipeline] = {}
        self.seconds: dict[str, float] = {}
        """How long each sensor's latest retraining took."""
        self._retrainer, self._decided = retrainer, decided
        self._waiting: dict[str, Pipeline] = {}

    def advance(self, pipeline: Pipeline) -> None:
        """Queue this sensor if it is due, start what has room, and deliver what is done."""
        if pipeline.is_due():
            if not pipeline.cannot_wait(self._retrainer.up):
                self._waiting.setdefault(pipeline.name, pipeline)
            elif request := pipeline.request_retraining():
                began, trained = time.monotonic(), retrain(request, InProcess())
                self._deliver(pipeline, Finished(pipeline.name, trained, time.monotonic() - began))
        while self._waiting and len(self.running) < self._retrainer.capacity:
            first = self._waiting.pop(next(iter(self._waiting)))
            if request := first.request_retraining():
                self.running[first.name] = first
                self._retrainer.submit(first.name, request, first.config.retrain.timeout)
        for finished in self._retrainer.poll():
            self._deliver(self.running.pop(finished.sensor), finished)

    def cancel(self, name: str) -> None:
        self._waiting.pop(name, None)
        if self.running.pop(name, None):
            self._retrainer.cancel(name)

    def _deliver(self, pipeline: Pipeline, finished: Finished) -> None:
        self.seconds[pipeline.name] = finished.seconds
        pipeline.deliver(finished.trained)
        self._decided(pipeline)
