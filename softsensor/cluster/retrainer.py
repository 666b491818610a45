"""The scorer's handle on Ray. Scoring never waits for it."""

import logging
import pickle
import socket
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from typing import Protocol

from softsensor.cluster.driver import Answer
from softsensor.cluster.session import START_SECONDS, PrivateNode, wait_for
from softsensor.durations import format_duration
from softsensor.errors import SoftSensorError, describe
from softsensor.formats.storage.codec import pack, unpack
from softsensor.sensor.lifecycle.training import Retrained, RetrainRequest

SILENCE_SECONDS = 30
"""Ray counts as lost when it has not answered for this long."""
LONGEST_PAUSE = 30
ATTEMPTS = 3
"""A retraining that Ray lost is run again, but it may itself be what brings Ray down."""

log = logging.getLogger(__name__)
_DRIVER = "from softsensor.cluster.driver import main; main()"
Ask = Callable[[bytes | None], Answer]


@dataclass(frozen=True)
class Finished:
    sensor: str
    trained: Retrained
    seconds: float


@dataclass(eq=False)
class _Job:
    sensor: str
    request: RetrainRequest
    timeout: float
    since: float = field(default_factory=time.monotonic)  # it was submitted, or last started
    attempts: int = 0
    cancelled: bool = False


class Retrainer(Protocol):
    """Runs retrainings in the background. Each that is not cancelled ends in one `Finished`."""

    up: bool
    capacity: int
    """How many requests it should hold at once. Each carries a copy of a training window."""

    def submit(self, sensor: str, request: RetrainRequest, timeout: float) -> None:
        """It fails if it runs for `timeout` seconds, or cannot start for that long."""

    def cancel(self, sensor: str) -> None: ...

    def poll(self) -> list[Finished]: ...

    def close(self) -> None:
        """Abandons all work, and returns once the processes are gone."""


class RayRetrainer:
    """Runs retrainings one at a time, in the order they came, each on all the evaluators.

    A thread keeps a Ray node and a driver as child processes, and replaces both when either fails.
    """

    def __init__(self, ray: str) -> None:
        self.up, self.capacity = False, 2
        self._ray = ray
        self._jobs: deque[_Job] = deque()
        self._finished: deque[Finished] = deque()
        self._ending = threading.Lock()  # so that a job is either cancelled or finished
        self._wake, self._closed = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._supervise, name="retrainer", daemon=True)
        self._thread.start()

    def submit(self, sensor: str, request: RetrainRequest, timeout: float) -> None:
        self._jobs.append(_Job(sensor, request, timeout))
        self._wake.set()

    def cancel(self, sensor: str) -> None:
        """One that has started runs on, but its result is dropped."""
        with self._ending:
            for job in list(self._jobs):
                job.cancelled |= job.sensor == sensor
            self._finished = deque(done for done in self._finished if done.sensor != sensor)

    def poll(self) -> list[Finished]:
        return [self._finished.popleft() for _ in range(len(self._finished))]

    def close(self) -> None:
        self._closed.set()
        self._wake.set()
        self._thread.join()

    def _supervise(self) -> None:
        pause, down_since, logged = 1, time.monotonic(), None
        while True:
            try:
                with self._connection() as ask:
                    log.info("Ray (%s) is ready for retraining", self._ray)
                    self._serve(ask)
            except Exception as error:
                outage = describe(error)
            if self._closed.is_set():
                return
            if self.up:
                pause, down_since, logged, self.up = 1, time.monotonic(), None, False
            if outage != logged:
                log.warning("Ray is down, so scoring goes on without retraining: %s", outage)
                logged = outage
            for job in list(self._jobs):
                waited = time.monotonic() - max(job.since, down_since)
                if job.attempts >= ATTEMPTS or waited > job.timeout:
                    self._finish(job, Retrained(error=f"Ray is down: {outage}"))
            if self._closed.wait(pause):
                return
            pause = min(2 * pause, LONGEST_PAUSE)

    @contextmanager
    def _connection(self) -> Iterator[Ask]:
        ours, theirs = socket.socketpair()
        ours.settimeout(SILENCE_SECONDS)

        def ask(message: object, patience: float = SILENCE_SECONDS) -> Answer:
            try:
                ours.sendall(pickle.dumps(message))
                if not wait_for(ours, patience, lambda: self._closed.is_set() or node.ended):
                    raise SoftSensorError(node.failure() or f"no answer for {patience} s")
                with ours.makefile("rb") as stream:
                    answer: Answer = pickle.load(stream)
            except (EOFError, OSError, pickle.UnpicklingError) as error:
                raise SoftSensorError(node.failure() or "its driver has ended") from error
            if answer.outage:
                raise SoftSensorError(answer.outage)
            return answer

        with ours, theirs, closing(PrivateNode(self._ray)) as node:
            entrance = node.entrance(self._closed.is_set)
            with subprocess.Popen(
                [sys.executable, "-Pc", _DRIVER],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                process_group=0,
            ) as driver:
                try:
                    theirs.close()
                    ask(entrance, START_SECONDS)
                    yield ask
                finally:
                    driver.kill()

    def _serve(self, ask: Ask) -> None:
        self.up = True
        while True:
            self._wake.clear()
            if self._jobs and self._jobs[0].cancelled:
                self._jobs.popleft()
            elif self._jobs:
                self._run(self._jobs[0], ask)
            else:
                ask(None)
                self._wake.wait(2)

    def _run(self, job: _Job, ask: Ask) -> None:
        job.since, job.attempts = time.monotonic(), job.attempts + 1
        answer = ask(pack(job.request))
        while not answer.retrained:
            if time.monotonic() - job.since > job.timeout:
                self._finish(
                    job, Retrained(error=f"timed out after {format_duration(job.timeout)}")
                )
                raise SoftSensorError(f"restarting it to stop the retraining of {job.sensor}")
            answer = ask(None)
        try:
            trained = unpack(answer.retrained, Retrained)
            trained.blend  # noqa: B018 (factorised here, so that the swap is short)
        except Exception as error:
            trained = Retrained(error=describe(error))
        self._finish(job, trained)

    def _finish(self, job: _Job, trained: Retrained) -> None:
        with self._ending:
            self._jobs.remove(job)
            if not job.cancelled:
                self._finished.append(Finished(job.sensor, trained, time.monotonic() - job.since))
