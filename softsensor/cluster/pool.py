"""The evaluator actors, which score a search's candidates."""

import itertools
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import ray
from ray.exceptions import ActorUnschedulableError, OutOfMemoryError, RayActorError, RayTaskError

from softsensor.cluster.session import MAX_EVALUATORS
from softsensor.errors import SoftSensorError
from softsensor.search.workers import Result, Task, one_blas_thread

Place = tuple[int, str]
"""A core's number on its node, and the node's id."""


def places(most: int = MAX_EVALUATORS) -> list[Place]:
    """The cluster's cores: each node's first, then each node's second, and so on."""
    cores = [
        (core, node["NodeID"])
        for node in ray.nodes()  # type: ignore[no-untyped-call]
        if node["Alive"]
        for core in range(int(node["Resources"].get("CPU", 0)))
    ]
    if not cores:
        raise SoftSensorError("the Ray cluster has no node with a CPU; start a worker")
    return sorted(cores)[:most]


def start_actor(kind: type, place: Place) -> Any:
    """It reserves no CPU, or one scorer's idle actors would lock all other scorers out."""
    return ray.remote(num_cpus=0, label_selector={"ray.io/node-id": place[1]})(kind).remote()


class Evaluator:
    """Holds objectives, so that only candidates and scores travel."""

    def __init__(self) -> None:
        self._objectives: dict[int, Callable[[Any], Any]] = {}
        one_blas_thread().__enter__()  # for the rest of the actor's life

    def evaluate(self, key: int, task: Any, objective: Callable[[Any], Any] | None) -> Any:
        if objective is not None:
            self._objectives[key] = objective
        return self._objectives[key](task)

    def forget(self, key: int) -> None:
        self._objectives.pop(key, None)


class EvaluatorPool:
    """`Workers` on Ray: an actor for each core, started when needed and replaced if it dies."""

    def __init__(self, most: int = MAX_EVALUATORS) -> None:
        self._most = most
        self._actors: dict[Place, Any] = {}
        self._places = places(most)
        self._keys = itertools.count()

    @contextmanager
    def share(
        self, objective: Callable[[Task], Result]
    ) -> Iterator[Callable[[Sequence[Task]], list[Result]]]:
        self._places = places(self._most)
        key, holders = next(self._keys), set[Any]()
        try:
            yield partial(self._map, key, ray.put(objective), holders)
        finally:
            for actor in holders:
                actor.forget.remote(key)

    def _map(self, key: int, objective: Any, holders: set[Any], tasks: Sequence[Any]) -> list[Any]:
        results: list[Any] = [None] * len(tasks)
        waiting = deque(range(len(tasks)))
        running: dict[Any, tuple[Place, int]] = {}
        deaths_left = 2 * len(self._places) + 1
        while waiting or running:
            busy = {place for place, _ in running.values()}
            for place in [place for place in self._places if place not in busy][: len(waiting)]:
                if place not in self._actors:
                    self._actors[place] = start_actor(Evaluator, place)
                actor, index = self._actors[place], waiting.popleft()
                handed = None if actor in holders else objective
                running[actor.evaluate.remote(key, tasks[index], handed)] = place, index
                holders.add(actor)

            [done], _ = ray.wait(list(running))
            place, index = running.pop(done)
            try:
                results[index] = ray.get(done)
            except (RayActorError, ActorUnschedulableError, OutOfMemoryError) as error:
                if not (deaths_left := deaths_left - 1):
                    raise SoftSensorError(
                        "Ray's evaluators keep dying; check that its nodes have memory to spare "
                        "and this version of softsensor"
                    ) from error
                ray.kill(self._actors.pop(place))
                self._places = places(self._most)
                waiting.append(index)
            except RayTaskError as error:
                raise error.cause from error
        return results
