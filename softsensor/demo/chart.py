"""A chart in a terminal, drawn with braille dots: two across and four down in each character."""

from itertools import groupby

import numpy as np
from rich.text import Text

from softsensor.arrays import Floats, Ints

AXIS = 5
"""The characters that the scale takes, on the left."""
_STEPS = (0.005, 0.01, 0.015, 0.02, 0.025, 0.03, 0.04, 0.05, 0.06, 0.07, 0.08, 0.1, 0.15, 0.2)
_DOTS = np.array([[1, 8], [2, 16], [4, 32], [64, 128]])  # each dot's bit in Unicode


class Chart:
    """What is drawn later covers what was drawn before."""

    def __init__(
        self, width: int, height: int, times: tuple[float, float], values: tuple[float, float]
    ) -> None:
        self._shape = max(height, 1), max(width - AXIS, 1)
        # The scale is widened until every other line stands at a round value.
        lines, (low, high) = self._shape[0], values
        self._step = next((step for step in _STEPS if step * lines >= high - low), high - low)
        self._lowest = max(round((low + high - self._step * lines) / 2, 1), 0)
        self._values = self._lowest - self._step / 2, self._lowest + self._step * (lines - 0.5)
        self._times = times
        self._glyphs = np.full(self._shape, " ")
        self._ink = np.full(self._shape, "default", object)
        self._paper = np.full(self._shape, "default", object)
        self._marks = Text(" " * width)

    def band(self, times: Floats, lower: Floats, upper: Floats, colour: str) -> None:
        centres = np.linspace(*self._times, 2 * self._shape[1] + 1)[1::2]
        top, bottom = (self._rows(_at(centres, times, edge), 2) for edge in (upper, lower))
        down = np.arange(2 * self._shape[0])[:, None]
        inside = (top <= down) & (down <= bottom) & (top >= 0)
        high, low = inside[::2], inside[1::2]
        self._paper[high & low] = self._ink[high ^ low] = colour
        self._glyphs[high & ~low], self._glyphs[low & ~high] = "▀", "▄"

    def line(self, times: Floats, values: Floats, colour: str) -> None:
        height, width = self._shape
        rows = self._rows(_at(np.linspace(*self._times, 2 * width + 1), times, values), 4)
        top, bottom = np.minimum(rows[:-1], rows[1:]), np.maximum(rows[:-1], rows[1:])
        down = np.arange(4 * height)[:, None]
        dots = (top <= down) & (down <= np.maximum(bottom - 1, top)) & (top >= 0)
        bits = np.einsum("hywx,yx->hw", dots.reshape(height, 4, width, 2), _DOTS)
        self._glyphs[bits > 0] = [chr(0x2800 + code) for code in bits[bits > 0]]
        self._ink[bits > 0] = colour

    def points(self, times: Floats, values: Floats, colour: str) -> None:
        shown = (times >= self._times[0]) & (times <= self._times[1])
        cells = self._rows(values[shown], 1), self._columns(times[shown])
        self._glyphs[cells], self._ink[cells] = "●", colour

    def mark(self, time: float, label: str, colour: str, *, left: bool) -> None:
        """A vertical rule, with its label underneath, to its left or right, if there is room."""
        if self._times[0] <= time <= self._times[1]:
            column = int(self._columns(np.array(time)))
            free = self._glyphs[:, column] == " "
            self._glyphs[free, column], self._ink[free, column] = "┊", colour
            text = Text(f"{label}┘" if left else f"└{label}", colour)
            marks, start = self._marks, AXIS + column + (1 - len(text) if left else 0)
            if start >= 0 and marks.plain[start : start + len(text)] == " " * len(text):
                self._marks = Text.assemble(marks[:start], text, marks[start + len(text) :])

    def __rich__(self) -> Text:
        height = self._shape[0]
        text = Text(no_wrap=True, overflow="crop")
        for row, above in enumerate(reversed(range(height))):
            level = self._lowest + above * self._step
            text.append(" " * AXIS if above % 2 else f"{level:4.2f} ", "dim")
            cells = zip(self._ink[row], self._paper[row], self._glyphs[row], strict=True)
            for (ink, paper), run in groupby(cells, lambda cell: cell[:2]):
                text.append("".join(cell[2] for cell in run), f"{ink} on {paper}")
            text.append("\n")
        return text.append(self._marks)

    def _columns(self, times: Floats) -> Ints:
        width = self._shape[1]
        return np.asarray(np.interp(times, self._times, (0, width - 1e-6)), np.int64)

    def _rows(self, values: Floats, per_line: int) -> Ints:
        """Counted from the top, and -1 where there is no value."""
        rows = np.interp(values, self._values, (per_line * self._shape[0] - 1e-6, 0))
        return np.nan_to_num(rows, nan=-1).astype(np.int64)


def _at(wanted: Floats, times: Floats, values: Floats) -> Floats:
    if not len(times):
        return np.full(len(wanted), np.nan)
    return np.asarray(np.interp(wanted, times, values, np.nan, np.nan))
