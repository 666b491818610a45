"""Telling a gap in the readings from a wrong stamp."""

from math import inf

import numpy as np

from softsensor.arrays import Bools, Floats
from softsensor.sensor.alignment.readings import grid_times

WITNESSES = 2
"""How many later rows confirm a jump."""
LOOKAHEAD = 5000
"""A jump that this many later stamps have not contradicted stands."""


def true_stamps(
    times: Floats,
    front: float,
    limit: float,
    grid: float | None,
    trusted: float = -inf,
    present: tuple[float, float] | None = None,
) -> Bools:
    """Which of one partition's stamps are true. Those still in doubt are left off the end.

    A stamp more than `limit` past the latest one (at first, `front`) is a jump. It is false if
    the readings after it carry on from where they were, and true if they carry on from it. With
    too few readings after it, it is true only if it is no later than `trusted`. One that lies
    within `present` is true whatever follows.
    """
    if not (times > np.maximum.accumulate(np.append(front, times[:-1])) + limit).any():
        return np.ones(len(times), bool)
    starts = np.flatnonzero(np.append(True, times[1:] != times[:-1]))
    stamps = times[starts].tolist()
    rows = grid_times(times[starts].clip(0), grid).tolist() if grid else stamps

    def verdict(jump: int) -> bool | None:
        if present and present[0] <= stamps[jump] <= present[1]:
            return True
        later = set()
        for at in range(jump + 1, min(jump + LOOKAHEAD, len(stamps))):
            if front < stamps[at] < stamps[jump] - limit / 2:
                return False
            if rows[at] > rows[jump]:
                later.add(rows[at])
                if len(later) == WITNESSES:
                    return True
        return True if stamps[jump] <= trusted or len(stamps) - jump >= LOOKAHEAD else None

    verdicts = []
    for at, stamp in enumerate(stamps):
        true = stamp <= front + limit or verdict(at)
        if true is None:
            break
        verdicts.append(true)
        if true and stamp > front:
            front = stamp
    return np.repeat(np.array(verdicts, bool), np.diff(starts, append=len(times))[: len(verdicts)])
