"""Where a command's searches run."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from softsensor.cluster.session import MAX_EVALUATORS, PrivateNode, attach
from softsensor.search.workers import InProcess, Workers


@contextmanager
def open_workers(ray: str | None, most: int = MAX_EVALUATORS) -> Iterator[Workers]:
    """This process's threads, or up to `most` evaluators on `local` Ray or at an address."""
    if most < 1:
        raise ValueError(f"most must be at least 1 evaluator, not {most}")
    if ray is None:
        yield InProcess()
        return
    with closing(PrivateNode(ray)) as node, attach(node.entrance()):
        from softsensor.cluster.pool import EvaluatorPool

        yield EvaluatorPool(most)
