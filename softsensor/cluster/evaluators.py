"""Where a command's searches run."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from softsensor.cluster.session import PrivateNode, attach
from softsensor.search.workers import InProcess, Workers


@contextmanager
def open_workers(ray: str | None) -> Iterator[Workers]:
    """This process's threads, or evaluator actors on `local` Ray or the cluster at an address."""
    if ray is None:
        yield InProcess()
        return
    with closing(PrivateNode(ray)) as node, attach(node.entrance()):
        from softsensor.cluster.pool import EvaluatorPool

        yield EvaluatorPool()
