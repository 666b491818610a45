"""Which rows a search fits, and which it is scored on."""

from dataclasses import dataclass

import numpy as np

from softsensor.arrays import Bools, Floats, Ints

SEARCH_ROWS = 5_000  # a search samples this many from a larger table
_MIN_SERIES = 50


@dataclass(frozen=True)
class Holdout:
    """Positions of rows: in time order for a series, otherwise shuffled."""

    fitted: Ints
    held_out: Ints
    rows: Ints  # both, with the gap between them


def hold_out(
    count: int,
    given: int,
    share: float,
    series: bool,
    rng: np.random.Generator,
    most: int = SEARCH_ROWS,
) -> Holdout:
    """Hold out the last `given` rows, and as many more as make up that share of them all.

    In a series it is the latest share, after a gap, since a row says much about its neighbours.
    """
    order = np.arange(count) if series else rng.permutation(count)
    if given:
        order = order[np.argsort(order >= count - given, kind="stable")]
    held = max(given, round(share * count), 1)
    gap = count // 50 if series and held > given else 0
    parts = np.split(order, [count - held - gap, count - held])
    if count > most:
        # A small part is kept whole, however large the other is.
        quotas = (
            max(most - held, round((1 - share) * most)),
            0,
            max(most - len(parts[0]), round(share * most)),
        )
        parts = [
            p[np.sort(rng.permutation(len(p))[:n])] for p, n in zip(parts, quotas, strict=True)
        ]
    return Holdout(parts[0], parts[2], np.concatenate(parts))


def is_series(x: Floats, y: Floats) -> bool:
    """Whether the target and most inputs wander from row to row, as in a plant's history.

    A column that only rises or only falls shows that the table is sorted, not that it is a series.
    """
    if len(y) < _MIN_SERIES:
        return False
    wanders = _wanders(np.column_stack([y, x[:, np.ptp(x, axis=0) > 0]]))
    return bool(wanders[0] and 2 * wanders[1:].sum() > len(wanders) - 1)


def _wanders(columns: Floats) -> Bools:
    steps = np.diff(columns, axis=0)
    turns = (steps > 0).any(axis=0) & (steps < 0).any(axis=0)
    # Steps have twice the column's variance if rows are independent.
    limit = 2 * (1 - max(0.2, 3 / np.sqrt(len(steps))))
    wanders: Bools = turns & (np.mean(steps**2, axis=0) < limit * columns.var(axis=0))
    return wanders
