"""Plots as SVG paths, whose size is bounded by their width and not by the data."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime

import numpy as np

from softsensor.arrays import Bools, Floats

LEFT, RIGHT, TOP, BOTTOM = 76, 32, 14, 44
MOST_DOTS = 1500
_MINUTE, _HOUR, _DAY = 60, 3600, 86400
_TIME_STEPS = (
    *(1, 5, 15, 30),
    *(_MINUTE * n for n in (1, 2, 5, 15, 30)),
    *(_HOUR * n for n in (1, 2, 3, 6, 12)),
    *(_DAY * n for n in (1, 2, 4, 7, 14)),
)


@dataclass(frozen=True)
class Axis:
    label: str
    low: float
    high: float
    ticks: list[tuple[float, str]]

    def share(self, values: Floats) -> Floats:
        """How far along the axis values lie. Those beyond it are put at its end."""
        return np.clip((values - self.low) / (self.high - self.low), 0, 1)


def number_axis(label: str, *series: Floats, whole: bool = False) -> Axis:
    """An axis for all the values, except wild ones that would flatten the rest."""
    values = np.concatenate(series)
    values = values[np.isfinite(values)]
    low, high = np.quantile(values, [0.01, 0.99], method="nearest")
    room = 2 * (high - low) or np.inf
    low, high = max(values.min(), low - room), min(values.max(), high + room)
    margin = max(0.04 * (high - low), 1e-6 * abs(high)) or 1.0
    low, high = low - margin, high + margin
    power = 10 ** np.floor(np.log10((high - low) / 7))
    step = next(n * power for n in (1, 2, 5, 10) if 7 * n * power >= high - low)
    step = max(step, 1) if whole else step
    ticks = step * np.arange(np.ceil(low / step), np.floor(high / step) + 1) + 0.0
    return Axis(label, low, high, [(tick, f"{tick:,.8g}") for tick in ticks])


def time_axis(label: str, low: float, high: float) -> Axis:
    high = max(high, low + 1)
    least = (high - low) / 8
    if step := next((step for step in _TIME_STEPS if step >= least), None):
        ticks = step * np.arange(np.ceil(low / step), high // step + 1)
        form = "%d %b %Y" if step >= _DAY else "%d %b %H:%M" if step >= _MINUTE else "%H:%M:%S"
    else:
        months = np.arange(*np.array([low, high]).astype("M8[s]").astype("M8[M]") + 1)
        every = next(
            (n for n in (1, 2, 3, 6) if 9 * n >= len(months)), 12 * (len(months) // 108 + 1)
        )
        ticks = months[months.astype(int) % every == 0].astype("M8[s]").astype(float)
        form = "%b %Y"
    return Axis(label, low, high, [(t, f"{datetime.fromtimestamp(t, UTC):{form}}") for t in ticks])


@dataclass
class Plot:
    """Paths, each with the CSS class that styles it."""

    x: Axis
    y: Axis
    width: int
    height: int
    paths: list[tuple[str, str]] = field(default_factory=list)

    @property
    def frame(self) -> tuple[int, int, int, int]:
        """The left, right, top and bottom edges of the plotting area."""
        longest = max((len(label) for _, label in self.y.ticks), default=0)
        return max(LEFT, 28 + 8 * longest), self.width - RIGHT, TOP, self.height - BOTTOM

    def across(self, x: Floats) -> Floats:
        left, right, *_ = self.frame
        return left + self.x.share(x) * (right - left)

    def down(self, y: Floats) -> Floats:
        return TOP + (1 - self.y.share(y)) * (self.height - TOP - BOTTOM)

    def line(self, style: str, x: Floats, y: Floats, breaks: Bools | None = None) -> None:
        """A line through points at rising x. Each column of pixels keeps its extremes."""
        runs = []
        for across, low, high, falls in self._columns(x, y, y, breaks):
            both = np.where(falls, [high, low], [low, high]).T.ravel()
            runs.append(f"M{_points(np.repeat(across, 2), self.down(both))}h0")
        self.paths.append((style, "".join(runs)))

    def band(self, style: str, x: Floats, lower: Floats, upper: Floats, breaks: Bools) -> None:
        runs = [
            f"M{_points(across, self.down(high))} {_points(across[::-1], self.down(low[::-1]))}z"
            for across, low, high, _ in self._columns(x, lower, upper, breaks)
        ]
        self.paths.append((style, "".join(runs)))

    def dots(self, style: str, x: Floats, y: Floats) -> None:
        spots = zip(self.across(x), self.down(y), strict=True)
        self.paths.append((style, "".join(f"M{a:.1f} {b:.1f}h0" for a, b in spots)))

    def bars(self, style: str, heights: Floats) -> None:
        """Bars of one width that fill the plot from side to side."""
        left, right, _, foot = self.frame
        step = (right - left) / len(heights)
        bars = (
            f"M{left + at * step + 0.5:.1f} {foot}V{top:.1f}h{step - 1:.1f}V{foot}z"
            for at, top in enumerate(self.down(heights))
        )
        self.paths.append((style, "".join(bars)))

    def marks(self, style: str, x: Floats, length: int = 0) -> None:
        """Strokes up from the foot, to the top by default. At most one in a column of pixels."""
        columns = np.unique(np.rint(self.across(x[(self.x.low <= x) & (x <= self.x.high)])))
        *_, top, foot = self.frame
        strokes = (f"M{a:.0f} {foot}v-{length or foot - top}" for a in columns)
        self.paths.append((style, "".join(strokes)))

    def _columns(
        self, x: Floats, lower: Floats, upper: Floats, breaks: Bools | None
    ) -> Sequence[tuple[Floats, Floats, Floats, Bools]]:
        """For each unbroken run: its columns, their lowest and highest values, and which fall.

        A run ends at a missing value, or before a point that `breaks`, if a column lies between.
        """
        known = np.isfinite(lower)
        if not known.any():
            return []
        gaps = np.cumsum(~known if breaks is None else ~known | breaks)[known]
        across, lower, upper = self.across(x[known]), lower[known], upper[known]
        starts = np.flatnonzero(np.diff(np.rint(across), prepend=-1))
        lasts = np.append(starts[1:], len(across)) - 1
        ends = 1 + np.flatnonzero(
            (gaps[starts[1:]] > gaps[lasts[:-1]]) & (across[starts[1:]] - across[lasts[:-1]] > 1)
        )
        columns = (
            across[starts],
            np.minimum.reduceat(lower, starts),
            np.maximum.reduceat(upper, starts),
            lower[lasts] < lower[starts],
        )
        return list(zip(*(np.split(column, ends) for column in columns), strict=True))


def thinned(errors: Floats) -> Bools:
    """Which points to draw: the worst, and an even sample of the rest."""
    shown: Bools = np.arange(len(errors)) % -(-len(errors) // MOST_DOTS) == 0
    shown[np.argsort(np.abs(errors))[-MOST_DOTS // 100 :]] = True
    return shown


def _points(x: Floats, y: Floats) -> str:
    points = (f"{a:.1f} {b:.1f}" for a, b in zip(x, y, strict=True))
    return " ".join(dict.fromkeys(points))
