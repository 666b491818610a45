"""Rows played through a sensor as they would come live, with its retrainings on the way."""

from collections.abc import Callable
from dataclasses import dataclass

from softsensor.arrays import Rows
from softsensor.search.workers import Progress, one_blas_thread
from softsensor.sensor.engine import Engine
from softsensor.sensor.events import Events
from softsensor.sensor.lifecycle.training import Retrained, RetrainRequest

RETRAIN_DELAY = 600.0
"""The plant time, in seconds, that a retraining is taken to last."""
BATCH = 8192
"""The most rows between reports of progress."""


@dataclass(frozen=True)
class Pending:
    """A retraining that is done, but that a live sensor would still be waiting for."""

    ready: float  # it is delivered just before the first row at or after this time
    trained: Retrained


def replay(
    engine: Engine,
    rows: Rows,
    train: Callable[[RetrainRequest], Retrained],
    progress: Progress = lambda share: None,
    pending: Pending | None = None,
    delay: float = RETRAIN_DELAY,
) -> tuple[Events, Pending | None]:
    """Scores the rows. Also returns what is still pending, which the next call should be given."""
    events, rows = Events(), rows.after(engine.time)
    total = len(rows)
    with one_blas_thread():  # as in the service; the model shares a large batch among the cores
        while rows:
            if pending and rows.times[0] >= pending.ready:
                events += engine.deliver(pending.trained)
                pending = None
            count = int(rows.times.searchsorted(pending.ready)) if pending else len(rows)
            events += (scored := engine.score(rows[: min(count, BATCH)], pause=True))
            rows = rows[sum(map(len, scored.scored)) :]
            events += (asked := engine.request_retraining())
            if asked.request:
                ready = (engine.time or 0.0) + (delay if engine.timed else 0.0)
                pending = Pending(ready, train(asked.request))
            progress(1 - len(rows) / total)
    return events, pending
