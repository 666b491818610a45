"""The scorer's child that talks to Ray, and the retrainer actor that it keeps.

Ray ends a driver that has lost its head node, so the scorer cannot be one itself. The child's
standard input is a socket. On it comes an `Entrance`, then packed requests, or None to ask for
news; each gets one `Answer`. On any trouble with Ray the child says so and ends.
"""

import os
import pickle
import queue
import socket
import threading
from collections.abc import Iterator
from importlib import import_module
from typing import Any, NamedTuple

from softsensor.cluster.session import NICENESS, attach
from softsensor.errors import describe


class Answer(NamedTuple):
    """With nothing set: all is well, and no retraining has ended."""

    retrained: bytes | None = None  # packed
    outage: str | None = None  # why Ray cannot be used


class RetrainerActor:
    """Is handed data and returns a model, so nodes need no shared disk. It owns the evaluators."""

    def __init__(self) -> None:
        from softsensor.cluster.pool import EvaluatorPool

        self._pool = EvaluatorPool()
        # Loading now shows that the nodes can do the work, and makes the first retraining quick.
        with self._pool.share(_load) as load:
            load([_load("softsensor.sensor.lifecycle.training")] * 2)

    def ready(self) -> None:
        """Answers once the actor has started."""

    def retrain(self, request: bytes) -> Answer:
        from softsensor.formats.storage.codec import pack, unpack
        from softsensor.sensor.lifecycle.training import Retrained, RetrainRequest, retrain

        try:
            return Answer(pack(retrain(unpack(request, RetrainRequest), self._pool)))
        except Exception as error:  # Ray itself is well, so this must not look like an outage
            return Answer(pack(Retrained(error=describe(error))))


def _load(module: str) -> str:
    return import_module(module).__name__


def main() -> None:
    os.nice(NICENESS)
    scorer = socket.socket(fileno=0)
    inbox: queue.SimpleQueue[Any] = queue.SimpleQueue()

    def receive() -> None:
        try:
            with scorer.makefile("rb") as stream:
                while True:
                    inbox.put(pickle.load(stream))
        finally:
            os._exit(0)  # the scorer has gone, whatever Ray is in the middle of

    threading.Thread(target=receive, daemon=True).start()
    try:
        with attach(inbox.get()):
            for answer in _answers(inbox):
                scorer.sendall(pickle.dumps(answer))
    except Exception as error:
        scorer.sendall(pickle.dumps(Answer(outage=describe(error))))


def _answers(inbox: queue.SimpleQueue[bytes | None]) -> Iterator[Answer]:
    import ray

    from softsensor.cluster.pool import places, start_actor

    actor, running = start_actor(RetrainerActor, places()[0]), None
    ray.get(actor.ready.remote())
    yield Answer()
    while True:
        if (request := inbox.get()) is not None:
            running = actor.retrain.remote(request)
        if running and ray.wait([running], timeout=1)[0]:
            yield ray.get(running)
            running = None
        else:
            places()  # asks the head, so a lost head shows as silence
            yield Answer()
