"""The service: one loop that reads, scores and publishes for many sensors."""

import gc
import logging
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, nullcontext
from functools import partial

from threadpoolctl import threadpool_limits

from softsensor.cluster.retrainer import Retrainer
from softsensor.errors import SoftSensorError
from softsensor.formats.config.schema import Config, Kafka
from softsensor.formats.messages.payloads import Rejection
from softsensor.search.workers import Progress
from softsensor.service import commands as control
from softsensor.service.checkpointer import Checkpointer
from softsensor.service.kafka.clients import reach
from softsensor.service.kafka.consumer import Consumer
from softsensor.service.kafka.producer import Producer
from softsensor.service.metrics import Health, Metrics, SensorHealth
from softsensor.service.pipeline import Pipeline
from softsensor.service.retraining import Coach
from softsensor.service.router import Router
from softsensor.service.state.startup import ProgressBar, start
from softsensor.service.state.store import Store

POLL_SECONDS = 0.05
STEP_SECONDS = 0.5
"""Scoring yields to checkpoints, metrics and signals at least this often."""
ROUND_SECONDS = 0.5
"""Each sensor's status, silence and commands are looked at this often."""
DRAIN_SECONDS = 10.0
CLAIM_SECONDS = 3.0
"""A command that finds no scorer holds a sensor's lock for a moment."""
FACTOR_BYTES = 256 * 2**20
"""For all sensors' factorisations. Those dropped are rebuilt by their next lab result."""
WAITING_READINGS = 2_000_000
"""For all sensors, and a tenth of it for one. Partitions that run further ahead are paused."""

log = logging.getLogger(__name__)


class _Stopped(Exception):
    """Asked to stop before scoring began."""


class Service:
    """`bar` opens a progress bar for each first model that has to be trained."""

    def __init__(
        self,
        config: Config,
        sensors: Sequence[str] | None = None,
        bar: ProgressBar = lambda _: nullcontext(lambda share: None),
    ) -> None:
        self.health = Health({}, broker_up=False, ray_up=False, ready=False)
        """The latest. Any thread may read it."""
        self._config, self._bar = config, bar
        self._names = list(dict.fromkeys(map(config.choose, sensors or config.sensors)))
        self._lanes: dict[str, Pipeline] = {}
        self._healths: dict[str, SensorHealth] = {}
        self._room = max(WAITING_READINGS // max(len(self._names), 10), 1)
        self._round: Iterator[Pipeline] = iter(())
        self._next_round = self._published = 0.0
        self._hurried = False  # rows are ready that the last step had no time for

    @property
    def port(self) -> int:
        """The metrics' port, once it runs."""
        return self._metrics.port

    def run(self, stop: threading.Event) -> None:
        """Score until `stop` is set, then store everything and return."""
        with ExitStack() as stack:
            try:
                self._open(stack, stop)
            except _Stopped:
                return
            log.info("Scoring; metrics are on port %d", self.port)
            with threadpool_limits(1, "blas"), _little_collection():
                while not stop.is_set():
                    self._step()
            if not self._checkpoints.drain(DRAIN_SECONDS):
                log.warning("Kafka did not take the last estimates; the next start repeats them")

    def _open(self, stack: ExitStack, stop: threading.Event) -> None:
        config = self._config
        stores = [Store(config.state, name) for name in self._names]
        for store in stores:
            if not store.claim(CLAIM_SECONDS):
                raise SoftSensorError(
                    f"another scorer is running the sensor {store.name} in {config.state}; stop "
                    "it, or give each scorer its own sensors with --sensors"
                )
            stack.callback(store.release)
        self._metrics = stack.enter_context(closing(Metrics(config.metrics)))
        kafka, throwaway = reach(config.kafka)
        self._outbox = stack.enter_context(closing(Producer(kafka)))
        topics = [config.sensors[name].topics for name in self._names]
        self._outbox.require([own.estimates for own in topics])
        if throwaway:  # a plant's own topics are the plant's to create
            self._outbox.require([topic for own in topics for topic in own.readings + own.labs])
        self._retrainer = stack.enter_context(closing(Retrainer(config.ray)))
        for store in stores:
            self._add_lane(store, stop)
        self._connect(stack, kafka)

    def _add_lane(self, store: Store, stop: threading.Event) -> None:
        @contextmanager
        def bar(description: str) -> Iterator[Progress]:
            def progress(share: float) -> None:
                if stop.is_set():
                    raise _Stopped
                show(share)

            with self._bar(description) as show:
                yield progress

        if stop.is_set():
            raise _Stopped
        config = self._config.sensors[store.name]
        try:
            sensor, stream = start(config, store, bar)
        except SoftSensorError as error:
            raise SoftSensorError(f"sensor {store.name}: {error}") from error
        self._lanes[store.name] = Pipeline(config, store, sensor, stream, self._outbox)
        self._save_memory()

    def _connect(self, stack: ExitStack, kafka: Kafka) -> None:
        lanes = list(self._lanes.values())
        self._intake = intake = Router(lanes)
        reader = Consumer(kafka, intake.topics, intake.connect, intake.moved)
        self._reader = stack.enter_context(closing(reader))
        checkpoints = Checkpointer(lanes, reader.positions, self._outbox, kafka)
        self._checkpoints = stack.enter_context(closing(checkpoints))
        self._published = time.monotonic()
        self._coach = Coach(self._retrainer, checkpoints.soon)

    def _step(self) -> None:
        if self._outbox.full:
            time.sleep(POLL_SECONDS / 10)
        else:
            batches = self._reader.read(0 if self._hurried else POLL_SECONDS)
            now = time.time()
            for source, records in batches.items():
                self._intake.take(source, records, now)
            self._score(now)
        self._look_around()
        self._checkpoints.advance()

    def _score(self, now: float) -> None:
        reader = self._reader
        busy = [lane for lane in self._lanes.values() if lane.merger.busy and not lane.broken]
        crowded = [lane for lane in busy if lane.merger.size > self._room]
        passed = self._passed() if crowded else {}
        self._hurried, deadline = False, time.monotonic() + STEP_SECONDS
        for lane in sorted(busy, key=lambda lane: lane.served):
            if time.monotonic() > deadline or self._outbox.full:
                self._hurried = True
                break
            if release := lane.release(reader, now, passed if lane in crowded else None):
                with lane.contained():
                    lane.score(release, self._coach.tend)
                self._hurried |= lane.merger.more
                if release.rows:
                    seconds = time.time() - release.stamp
                    self._metrics.observe_latency(lane.name, seconds, len(release.rows))
                if release.labs:
                    self._save_memory()
        ahead: set[str] = set()
        for lane in crowded:
            if lane.merger.size > self._room:
                held = lane.awaits_labs(reader)
                ahead.update(s for s in lane.readings if held or passed[s] > lane.merger.reached)
        reader.pause(ahead)

    def _passed(self) -> dict[str, float]:
        """How far each partition has come for any sensor.

        Judged so, the last partition is the same for all of them, and it is never paused.
        """
        passed: dict[str, float] = {}
        for lane in self._lanes.values():
            for source in lane.readings:
                front = lane.merger.front(source)
                passed[source] = max(passed.get(source, front), front)
        return passed

    def _save_memory(self) -> None:
        held = sum(lane.sensor.memory for lane in self._lanes.values())
        if held > FACTOR_BYTES:
            for lane in sorted(self._lanes.values(), key=lambda lane: lane.taught)[:-1]:
                held -= lane.sensor.memory
                lane.sensor.release()
                if held <= FACTOR_BYTES:
                    break

    def _look_around(self) -> None:
        """A round visits every sensor, a few milliseconds' worth at each step."""
        began = time.monotonic()
        if began - self._published > 5:
            self._publish()  # a long round is no hung loop
        for lane in self._round:
            if not lane.broken:
                with lane.contained():
                    self._visit(lane)
            if time.monotonic() - began > 0.002:
                return
        if began >= self._next_round:
            self._next_round = began + ROUND_SECONDS * max(len(self._lanes) / 50, 1)
            self._round = self._visits()

    def _visits(self) -> Iterator[Pipeline]:
        sound = {name for name, lane in self._lanes.items() if not lane.broken}
        for name, action, reply in control.take_requests(self._config.state, sound):
            lane = self._lanes[name]
            with lane.contained():
                try:
                    answer = control.Answer(True, control.apply(lane.sensor, action))
                    log.info("%s: %s command. %s", name, action.kind, answer.text)
                except SoftSensorError as error:
                    answer = control.Answer(False, str(error))
                self._checkpoints.soon(lane, partial(control.answer, reply, answer))
        yield from self._lanes.values()
        if not sound:
            raise SoftSensorError("every sensor has failed, as logged above")
        self._save_memory()
        self._publish()

    def _publish(self) -> None:
        up, self._published = self._reader.up and not self._outbox.stuck, time.monotonic()
        failed = tuple(name for name, lane in self._lanes.items() if lane.broken)
        self.health = Health(dict(self._healths), up, self._retrainer.up, ready=up, failed=failed)
        self._metrics.publish(self.health)

    def _visit(self, lane: Pipeline) -> None:
        reader, stream = self._reader, lane.stream
        if not self._outbox.full:
            lane.listen(reader.ended, time.time())
        self._coach.tend(lane)
        self._healths[lane.name] = SensorHealth(
            status=lane.sensor.status(),
            rejected={reason.value: stream.rejected.get(reason, 0) for reason in Rejection},
            lag=sum(map(reader.lag, lane.readings + lane.labs)) if reader.up else None,
            silent=lane.silent,
            gaps=stream.gaps,
            retraining=lane.name in self._coach.running,
            retrain_seconds=self._coach.seconds.get(lane.name),
        )


@contextmanager
def _little_collection() -> Iterator[None]:
    """Each batch makes thousands of short-lived records, which would set off full collections."""
    thresholds = gc.get_threshold()
    gc.collect()
    gc.freeze()
    gc.set_threshold(50_000, *thresholds[1:])
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)
        gc.unfreeze()
