"""Non-dominated sorting and crowding (Deb et al., 2002). Objectives are (n, 2), to minimise."""

from bisect import bisect_left

import numpy as np

from softsensor.arrays import Floats, Ints


def front_numbers(objectives: Floats) -> Ints:
    """0 for each point that none dominates, 1 for those that only these dominate, and so on."""
    numbers = [0] * len(objectives)
    # Taken by rising first aim, a point is dominated by a front only if by its latest member.
    latest: list[list[float]] = []
    points = objectives[:, ::-1].tolist()
    for index in np.lexsort(objectives.T[::-1]).tolist():
        numbers[index] = front = bisect_left(latest, points[index])
        latest[front : front + 1] = [points[index]]
    return np.array(numbers)


def crowding(objectives: Floats) -> Floats:
    """The room around each point of one front: infinite at its ends, and 0 for a repeat."""
    distance = np.zeros(len(objectives))
    order = np.lexsort(objectives.T)
    ranked = objectives[order]
    distinct = order[np.append(True, (ranked[1:] != ranked[:-1]).any(axis=1))]
    for aim in objectives.T:
        order = distinct[np.argsort(aim[distinct], kind="stable")]
        values = aim[order]
        if values[0] < values[-1] < np.inf:
            distance[order[1:-1]] += (values[2:] - values[:-2]) / (values[-1] - values[0])
            distance[order[[0, -1]]] = np.inf
    if len(distinct) == 1:
        distance[distinct] = np.inf
    return distance


def select(objectives: Floats, count: int) -> Ints:
    """The best `count` points: whole fronts first, then the least crowded of the next.

    A point with an objective that is not finite has failed, and comes after all the others.
    """
    objectives = np.where(np.isfinite(objectives).all(axis=1, keepdims=True), objectives, np.inf)
    numbers = front_numbers(objectives)
    order = np.argsort(numbers, kind="stable")
    if count >= len(order):
        return order
    last = numbers[order[count - 1]]
    whole, front = order[numbers[order] < last], np.flatnonzero(numbers == last)
    roomiest = np.argsort(-crowding(objectives[front]), kind="stable")
    return np.concatenate([whole, front[roomiest]])[:count]
