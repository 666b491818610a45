"""The service: one loop that reads, scores and publishes for many sensors."""

import gc
import logging
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from math import inf

from softsensor.cluster.retrainer import RayRetrainer, Retrainer
from softsensor.errors import SoftSensorError, describe
from softsensor.formats.config.schema import Config, Kafka
from softsensor.formats.messages.decode import ReadingDecoder
from softsensor.search.workers import Progress, one_blas_thread
from softsensor.service import commands
from softsensor.service.checkpointer import Checkpointer
from softsensor.service.kafka.clients import reach
from softsensor.service.kafka.consumer import Consumer
from softsensor.service.kafka.producer import Producer
from softsensor.service.limits import Limits
from softsensor.service.metrics import Health, Metrics, SensorHealth
from softsensor.service.pipeline import Pipeline
from softsensor.service.retraining import RetrainingQueue
from softsensor.service.router import Router
from softsensor.service.state.audit import Configured
from softsensor.service.state.folder import owner_if_root
from softsensor.service.state.startup import ProgressBar, start
from softsensor.service.state.store import Checkpoint, Store, open_store

POLL_SECONDS = 0.05
STEP_SECONDS = 0.5
"""Scoring yields to checkpoints, metrics and signals at least this often."""

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Parts:
    """What the service is built from."""

    limits: Limits = Limits()  # noqa: RUF009 (it is frozen)
    bar: ProgressBar = lambda _: nullcontext(lambda share: None)  # for each first model
    retrainer: Callable[[str], Retrainer] = RayRetrainer
    store: Callable[[Config, str], Store] = open_store
    decoder: type[ReadingDecoder] = ReadingDecoder
    producer: Callable[[Kafka, Limits], Producer] = Producer


class _Stopped(BaseException):
    """Asked to stop while a sensor was starting. Like Ctrl-C, it is no failure to be caught."""


class Service:
    """Scores the named sensors, or by default all in the configuration.

    `reason` goes into the audit, beside any settings that have changed.
    """

    def __init__(
        self,
        config: Config,
        sensors: Sequence[str] | None = None,
        parts: Parts | None = None,
        reason: str = "",
    ) -> None:
        self.health = Health({}, broker_up=False, ray_up=False, ready=False)
        """The latest. Any thread may read it."""
        self.pipelines: dict[str, Pipeline] = {}
        self._config, self._parts, self._reason = config, parts or Parts(), reason
        self._taken: list[str] = []  # those with a pipeline, and those that could not start
        self._limits = self._parts.limits
        self._stores: dict[str, Store] = {}  # those whose lock it holds
        self._healths: dict[str, SensorHealth] = {}
        self._reading = ExitStack()  # the consumer and the checkpointer, of the present sensors
        self._round: Iterator[Pipeline] = iter(())
        self._next_round = self._next_attempt = self._published = 0.0
        self._hurried = False  # rows are ready that the last step had no time for
        self.assign(sensors or list(config.sensors))

    @property
    def port(self) -> int:
        """The metrics' port, once it runs."""
        return self._metrics.port

    def assign(self, sensors: Sequence[str]) -> None:
        """Score these sensors from now on. Any thread may call it, also while the service runs.

        If that cannot be done yet, the present ones are still scored, and it is tried again.
        """
        if not sensors:
            raise SoftSensorError("a scorer needs at least one sensor")
        self._assigned = list(dict.fromkeys(map(self._config.choose, sensors)))

    def run(self, stop: threading.Event) -> None:
        """Score until `stop` is set, then store everything and return."""
        with suppress(_Stopped), ExitStack() as stack:
            self._open(stack, stop)
            log.info("Scoring; metrics are on port %d", self.port)
            with one_blas_thread(), _little_collection():
                while not stop.is_set():
                    self._reassign(stop)
                    self._step()
            if not self._checkpointer.drain(self._limits.drain):
                log.warning("Kafka did not take the last estimates; the next start repeats them")

    def _open(self, stack: ExitStack, stop: threading.Event) -> None:
        config, names = self._config, self._assigned
        stack.callback(self._hold_locks, [])
        self._hold_locks(names)
        self._metrics = stack.enter_context(closing(Metrics(config.metrics)))
        self._kafka, self._throwaway = reach(config.kafka)
        self._producer = stack.enter_context(
            closing(self._parts.producer(self._kafka, self._limits))
        )
        self._retrainer = stack.enter_context(closing(self._parts.retrainer(config.ray)))
        self._queue = RetrainingQueue(self._retrainer, lambda done: self._checkpointer.soon(done))
        stack.callback(lambda: self._reading.close())
        self._take_on(names, stop)

    def _hold_locks(self, names: list[str]) -> None:
        """Be the one writer of these sensors' state, and of no other's."""
        for name in self._stores.keys() - names:
            self._stores.pop(name).database.release()
        for name in (name for name in names if name not in self._stores):
            store = self._parts.store(self._config, name)
            if owner := owner_if_root(store.database.path):
                raise SoftSensorError(
                    f"the state in {self._config.state} is not root's; run the scorer as its "
                    f"owner: sudo -u '#{owner.st_uid}' softsensor serve CONFIG"
                )
            with store.database.turn():
                claimed = store.database.claim(self._limits.claim)
            if not claimed:
                raise SoftSensorError(
                    f"another scorer is running the sensor {name} in {self._config.state}; stop "
                    "it, or give each scorer its own sensors with --sensors"
                )
            self._stores[name] = store

    def _reassign(self, stop: threading.Event) -> None:
        names = self._assigned
        if names == self._taken or time.monotonic() < self._next_attempt:
            return
        # All must be stored first, since a new consumer reads the topics from the stored offsets.
        stored = self._checkpointer.drain(self._limits.drain)
        try:
            if stored:
                self._take_on(names, stop)
        except SoftSensorError as error:
            log.warning("The scorer's sensors cannot change yet: %s", error)
            self._hold_locks(list(self.pipelines))
        if names != self._taken:
            self._next_attempt = time.monotonic() + self._limits.drain

    def _take_on(self, names: list[str], stop: threading.Event) -> None:
        """Start the sensors that are new, and let go of all others. If it raises, none has left."""
        self._hold_locks([*self.pipelines, *names])
        topics = [self._config.sensors[name].topics for name in names]
        self._producer.require([own.estimates for own in topics])
        if self._throwaway:  # a plant's own topics are the plant's to create
            self._producer.require([topic for own in topics for topic in own.readings + own.labs])
        pipelines: list[Pipeline] = []
        for name in names:
            try:
                pipelines.append(self.pipelines.get(name) or self._start(name, stop))
            except Exception as error:
                defect, why = not isinstance(error, SoftSensorError), describe(error)
                if defect or len(names) > 1:
                    log.error("%s cannot start: %s", name, why, exc_info=defect)
                if name == names[-1] and not pipelines:
                    raise SoftSensorError(f"sensor {name}: {error}") from error
            self._save_memory(pipelines)
        router, kafka = Router(pipelines, self._parts.decoder), self._kafka
        with ExitStack() as reading:
            consumer = Consumer(kafka, router.topics, router.connect, router.moved, self._limits)
            reading.callback(consumer.close)
            checkpointer = Checkpointer(pipelines, consumer.positions, self._producer, kafka)
            reading.callback(checkpointer.close)
            self._reading.close()
            self._reading = reading.pop_all()
        for name, pipeline in self.pipelines.items():
            pipeline.disconnect()
            if name not in names:
                self._queue.cancel(name)
                self._healths.pop(name, None)
        self.pipelines, self._taken = {each.name: each for each in pipelines}, names
        self._hold_locks(list(self.pipelines))  # commands can mend one that could not start
        self._router, self._consumer, self._checkpointer = router, consumer, checkpointer
        self._round, self._published = iter(()), time.monotonic()

    def _start(self, name: str, stop: threading.Event) -> Pipeline:
        @contextmanager
        def bar(description: str) -> Iterator[Progress]:
            def progress(share: float) -> None:
                if stop.is_set():
                    raise _Stopped
                show(share)

            with self._parts.bar(description) as show:
                yield progress

        if stop.is_set():
            raise _Stopped
        config, store = self._config.sensors[name], self._stores[name]
        store.configure(Configured.of(config), self._reason)
        engine, stream = start(config, store, bar)
        store.save(Checkpoint(engine.snapshot(), stream))  # so that commands see what runs
        return Pipeline(config, store, engine, stream, self._producer, self._limits)

    def _step(self) -> None:
        if self._producer.full:
            time.sleep(POLL_SECONDS / 10)
        else:
            batches = self._consumer.read(0 if self._hurried else POLL_SECONDS)
            now = time.time()
            for source, records in batches.items():
                self._router.take(source, records, now)
            self._score(now)
        self._look_around()
        self._checkpointer.advance()

    def _score(self, now: float) -> None:
        consumer, room = (
            self._consumer,
            self._limits.waiting_readings / max(len(self.pipelines), 10),
        )
        busy = [each for each in self.pipelines.values() if each.merger.busy and not each.failure]
        crowded = [each for each in busy if each.merger.size > room]
        passed = self._passed() if crowded else {}
        self._hurried, deadline = False, time.monotonic() + STEP_SECONDS
        for pipeline in sorted(busy, key=lambda each: each.scored_at):
            if time.monotonic() > deadline or self._producer.full:
                self._hurried = True
                break
            fronts = passed if pipeline in crowded else None
            release = pipeline.score(consumer, now, fronts, self._queue.advance)
            if release and release.rows:
                self._hurried |= release.more
                seconds = time.time() - release.stamp
                self._metrics.observe_latency(pipeline.name, seconds, len(release.rows))
            if release and release.labs:
                self._save_memory(self.pipelines.values())
        ahead: set[str] = set()
        for pipeline in crowded:
            if pipeline.merger.size > room:
                held = pipeline.awaits_labs(consumer)
                ahead.update(
                    s for s in pipeline.reading_partitions if held or passed[s] > pipeline.reached
                )
        consumer.pause(ahead)

    def _passed(self) -> dict[str, float]:
        """How far each partition has come for any sensor.

        Judged so, the last partition is the same for all of them, and it is never paused.
        """
        passed = defaultdict[str, float](lambda: -inf)
        for pipeline in self.pipelines.values():
            for source in pipeline.reading_partitions:
                # One that is ahead of the consumer says nothing about what the others have had.
                if pipeline.offset(source) <= self._consumer.positions.get(source, 0):
                    passed[source] = max(passed[source], pipeline.merger.front(source))
        return passed

    def _save_memory(self, pipelines: Collection[Pipeline]) -> None:
        """Drop the factorisations that are over the limit, those longest unused first."""
        held = sum(each.cache_bytes for each in pipelines)
        for pipeline in sorted(pipelines, key=lambda each: each.learned_at)[:-1]:
            if held <= self._limits.factor_bytes:
                break
            held -= pipeline.cache_bytes
            pipeline.drop_cache()

    def _look_around(self) -> None:
        """A round visits every sensor, a few milliseconds' worth at each step."""
        began = time.monotonic()
        if began - self._published > 5:
            self._publish()  # a long round is no hung loop
        for pipeline in self._round:
            self._visit(pipeline)
            if time.monotonic() - began > 0.002:
                return
        if began >= self._next_round:
            self._next_round = began + self._limits.round * max(len(self.pipelines) / 50, 1)
            self._round = self._one_round()

    def _one_round(self) -> Iterator[Pipeline]:
        sound = {name for name, each in self.pipelines.items() if not each.failure}
        for name, command, reply in commands.take_requests(self._config.state, self.pipelines):
            pipeline = self.pipelines[name]
            tell = partial(commands.answer, reply)
            if answer := pipeline.obey(command):
                self._checkpointer.soon(pipeline, partial(tell, answer))
            else:
                tell(commands.Answer(False, f"{name} has stopped: {pipeline.failure}"))
        yield from self.pipelines.values()
        if not sound:
            first = next(iter(self.pipelines.values()))
            raise SoftSensorError(f"every sensor has failed. {first.name}: {first.failure}")
        self._save_memory(self.pipelines.values())
        self._publish()

    def _visit(self, pipeline: Pipeline) -> None:
        name, queue = pipeline.name, self._queue
        if not self._producer.full:
            pipeline.announce_silence(self._consumer.ended, time.time())
        queue.advance(pipeline)
        if health := pipeline.health(
            self._consumer, name in queue.running, queue.seconds.get(name)
        ):
            self._healths[name] = health

    def _publish(self) -> None:
        up, self._published = self._consumer.up and not self._producer.stuck, time.monotonic()
        sound = {name for name, each in self.pipelines.items() if not each.failure}
        failed = tuple(name for name in self._taken if name not in sound)
        self.health = Health(dict(self._healths), up, self._retrainer.up, ready=up, failed=failed)
        self._metrics.publish(self.health)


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
