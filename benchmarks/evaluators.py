"""Two Ray evaluators against one, what handing work over costs, and what more would give."""

import heapq
import statistics
import time
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.line import Line
from benchmarks.tasks import task_a
from softsensor import AquilaKELM
from softsensor.cluster.evaluators import open_workers


class Stopwatch:
    """Workers that time each task inside its evaluator, and each generation from outside."""

    def __init__(self, workers):
        self.workers = workers
        self.generations: list[list[float]] = []
        self.waited = 0.0

    @contextmanager
    def share(self, objective):
        def timed(task):
            start = time.perf_counter()
            return objective(task), time.perf_counter() - start

        def evaluate(tasks):
            start = time.perf_counter()
            results = timed_map(tasks)
            self.waited += time.perf_counter() - start
            self.generations.append([seconds for _, seconds in results])
            return [result for result, _ in results]

        with self.workers.share(timed) as timed_map:
            yield evaluate


def longest_queue(tasks: list[float], workers: int, hand_over: float) -> float:
    """When a generation ends, if tasks are handed one after another to the first free worker."""
    free, handed = [0.0] * workers, 0.0
    for seconds in tasks:
        handed = max(handed, free[0]) + hand_over
        heapq.heapreplace(free, handed + seconds)
    return max(free)


def measure(quick: bool) -> Iterator[Line]:
    rows, repeats = (400, 1) if quick else (5000, 3)
    x, y = task_a(rows, np.random.default_rng(0))

    def search(pool) -> tuple[float, Stopwatch]:
        watch, start = Stopwatch(pool), time.perf_counter()
        AquilaKELM(feature_weights=False, random_state=0, workers=watch).fit(x, y)
        return time.perf_counter() - start, watch

    with open_workers("local", most=2) as workers, threadpool_limits(1, "blas"):
        from softsensor.cluster.pool import EvaluatorPool  # imports Ray, which is now silenced

        single = EvaluatorPool(most=1)
        # The first round starts the actors.
        _, *runs = [(search(single), search(workers)) for _ in range(1 + repeats)]
        with workers.share(abs) as evaluate:
            empty = []
            for _ in range(20 * repeats):
                start = time.perf_counter()
                evaluate(range(15))
                empty.append(time.perf_counter() - start)

    (one, watch), (two, _) = (min(side, key=lambda run: run[0]) for side in zip(*runs, strict=True))
    yield Line(
        f"AquilaKELM on Ray, {rows:,} rows",
        f"two evaluators, {two:.2f} s",
        f"one evaluator, {one:.2f} s",
        f"{one / two:.2f} times",
        "1.7 times",
        one / two >= 1.7,
    )

    generations = [tasks for tasks in watch.generations if tasks]
    work, tasks = sum(map(sum, generations)), sum(map(len, generations))
    overhead = watch.waited - work
    yield Line(
        f"Hand-over of each of its {len(generations)} generations, data and results included",
        f"{1e3 * overhead / len(generations):.1f} ms "
        f"({1e3 * statistics.median(empty):.1f} ms for 15 empty tasks)",
        f"its work, {1e3 * work / len(generations):.0f} ms",
        f"{overhead / work:.1%}",
        "none",
        True,
    )
    for count in (8, 64):
        queues = sum(longest_queue(each, count, overhead / tasks) for each in generations)
        projected = one - watch.waited + queues
        yield Line(
            f"Projection, not measured: {count} evaluators, "
            f"for generations of at most {max(map(len, generations))} tasks",
            f"{projected:.2f} s",
            f"one evaluator, {one:.2f} s",
            f"{one / projected:.1f} times",
            "none",
            True,
        )
