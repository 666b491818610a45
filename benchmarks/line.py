"""One line of the benchmark's table."""

from typing import NamedTuple


class Line(NamedTuple):
    item: str
    ours: str
    peer: str
    result: str
    goal: str
    met: bool
