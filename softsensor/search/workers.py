"""Where candidates are evaluated: the seam between a search and Ray."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from importlib import import_module
from typing import Protocol, TypeVar

from threadpoolctl import ThreadpoolController

Task = TypeVar("Task")
Result = TypeVar("Result")
Progress = Callable[[float], None]
"""Is told what share of some long work is done."""


def stage(progress: Progress | None, start: float, end: float) -> Progress:
    """The progress of a stage, which takes the whole work from one share to another."""
    return lambda share: progress(start + (end - start) * share) if progress else None


class Workers(Protocol):
    """Runs one objective on many tasks.

    The search cuts a generation into tasks without regard to the number of workers, and each task
    runs on one BLAS thread, so a seed gives the same result wherever it is evaluated.
    """

    def share(
        self, objective: Callable[[Task], Result]
    ) -> AbstractContextManager[Callable[[Sequence[Task]], list[Result]]]:
        """Hand the objective, with the data it holds, to each worker once. Yields its `map`."""


class InProcess:
    """Workers that are this process's threads."""

    def __init__(self, threads: int | None = None) -> None:
        self.threads = threads or min(os.cpu_count() or 1, 8)

    @contextmanager
    def share(
        self, objective: Callable[[Task], Result]
    ) -> Iterator[Callable[[Sequence[Task]], list[Result]]]:
        with one_blas_thread(), ThreadPoolExecutor(self.threads) as pool:
            yield lambda tasks: list((pool.map if len(tasks) > 1 else map)(objective, tasks))


def one_blas_thread() -> AbstractContextManager[object]:
    """Arithmetic inside it gives the same result whatever the number of cores."""
    limit: AbstractContextManager[object] = _blas().limit(limits=1)
    return limit


@cache
def _blas() -> ThreadpoolController:
    """Found once, since looking through the loaded libraries takes milliseconds."""
    import_module("scipy.linalg")  # it brings a BLAS of its own, beside NumPy's
    return ThreadpoolController().select(user_api="blas")
