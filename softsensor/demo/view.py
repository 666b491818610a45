"""The demo on the screen: a live view in a terminal, and plain lines anywhere else."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import groupby

import numpy as np
from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.layout import Layout
from rich.live import Live
from rich.panel import Panel
from rich.progress_bar import ProgressBar
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from softsensor.arrays import Floats, Ints
from softsensor.demo.story import DAY, Story

COLUMN_SECONDS = 1800
SIDE = 30
ESTIMATE, BAND, LAB, HELD = "deep_sky_blue1", "grey23", "orange1", "grey58"
COLOURS = {
    "note": "default",
    "ore": "orchid",
    "drift": "indian_red1",
    "model": "green3",
    "warning": "indian_red1",
    "good": "green3",
    "uncertain": "gold1",
    "bad": "indian_red1",
}
AXIS = 5
"""The characters that a chart's scale takes, on the left."""
_STEPS = (0.005, 0.01, 0.015, 0.02, 0.025, 0.03, 0.04, 0.05, 0.06, 0.07, 0.08, 0.1, 0.15, 0.2)
_DOTS = np.array([[1, 8], [2, 16], [4, 32], [64, 128]])  # each dot's bit in Unicode


@contextmanager
def open_view(story: Story, metrics: str) -> Iterator[Callable[[], None]]:
    """Yields the function that brings the screen up to date."""
    console = Console(markup=False, highlight=False)
    if console.is_interactive and not console.options.ascii_only:
        screen = _Screen(story, metrics)
        with Live(screen, console=console, screen=True, auto_refresh=False) as live:
            yield live.refresh
        if story.latest:  # the last frame stays, with room for what follows it
            console.print(screen, height=max(console.height - 4, 20))
    else:
        console.out(f"A simulated blast furnace. Metrics are at http://{metrics}/metrics")
        yield _Lines(story, console).print
    console.out(_summary(story))


def _summary(story: Story) -> str:
    if not (story.health and story.errors):
        return "The demo has stopped."
    _, error, held = story.errors[-1]
    return (
        f"Error (RMSE) at its worst {max(ours for _, ours, _ in story.errors):.3f}, and at the end "
        f"{error:.3f} with model {story.health.status.model}; holding the last lab value "
        f"{held:.3f}.\nFor your own plant: softsensor init EXPORT --target NAME"
    )


def _clock(story: Story, time: float) -> str:
    day, hour = divmod(int(time - story.start) // 3600, 24)
    return f"day {day + 1:>2} {hour:02}:00"


class _Lines:
    """Each event, and the figures once a day."""

    def __init__(self, story: Story, console: Console) -> None:
        self._story, self._console, self._told, self._next = story, console, 0, story.start + DAY

    def print(self) -> None:
        story, events = self._story, self._story.events[self._told :]
        self._told += len(events)
        for event in events:
            self._console.out(f"{_clock(story, event.time)}  {event.text}")
        if story.now >= self._next and story.latest and story.estimates and story.errors:
            self._next += DAY
            _, estimate, lower, upper = story.estimates[-1]
            self._console.out(
                f"{_clock(story, story.now)}  silicon {estimate:.3f} ({lower:.3f} to {upper:.3f}), "
                f"{story.latest['quality']}, model {story.latest['model']}, "
                f"error {story.errors[-1][1]:.3f}"
            )


class Chart:
    """Drawn with braille dots: two across and four down in each character.

    What is drawn later covers what was drawn before.
    """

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


@dataclass
class _Fitted:
    """Draws a chart in the room that it is given, less a line for its marks."""

    draw: Callable[[int, int], Chart]

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        yield self.draw(options.max_width, (options.height or 1) - 1)


class _Screen:
    def __init__(self, story: Story, metrics: str) -> None:
        self._story, self._metrics = story, metrics
        self._spinner = Spinner("dots", "retraining on Ray", style=ESTIMATE)

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        lines = 3 if (options.height or console.height) < 32 else 5
        silicon = [("━ estimate", ESTIMATE), ("█ 90% interval", "grey46"), ("● lab", LAB)]
        error = [("━ sensor", ESTIMATE), ("━ last lab value", HELD)]
        screen, body, charts, side = Layout(), Layout(), Layout(), Layout(size=SIDE)
        charts.split_column(
            Layout(_panel(_Fitted(self._trend), "Silicon, %", *silicon), ratio=4),
            Layout(_panel(_Fitted(self._error), "Error (RMSE)", *error), ratio=3),
        )
        side.split_column(
            Layout(_panel(self._now(), "Now"), ratio=4),
            Layout(_panel(self._drift(), "Drift", ("1 = alarm", HELD)), ratio=3),
        )
        body.split_row(charts, side)
        events = _panel(self._events(lines), "Events", (f"http://{self._metrics}/metrics", HELD))
        screen.split_column(Layout(self._header(), size=1), body, Layout(events, size=lines + 2))
        yield screen

    def _header(self) -> Table:
        story, header = self._story, Table.grid(expand=True)
        header.add_column(no_wrap=True)
        header.add_column(justify="right", no_wrap=True)
        left = (story.end - story.now) / story.speed
        header.add_row(
            Text.assemble((" softsensor ", "bold reverse"), " a simulated blast furnace"),
            Text(f"{_clock(story, story.now)} · {left:.0f} s left · Ctrl-C stops ", "dim"),
        )
        return header

    def _trend(self, width: int, height: int) -> Chart:
        story = self._story
        # Moving by whole characters keeps what is already drawn steady.
        span = COLUMN_SECONDS * max(width - AXIS, 1)
        end = max(COLUMN_SECONDS * (story.now // COLUMN_SECONDS + 1), story.start + span)
        chart = Chart(width, height, (end - span, end), (0.2, 0.8))
        times, estimates, lower, upper = np.reshape(story.estimates, (-1, 4)).T
        chart.band(times, lower, upper, BAND)
        chart.line(times, estimates, ESTIMATE)
        sampled, values = np.reshape(story.labs, (-1, 2)).T
        chart.points(sampled, values, LAB)
        return self._marked(chart)

    def _error(self, width: int, height: int) -> Chart:
        story = self._story
        times, ours, held = np.reshape(story.errors, (-1, 3)).T
        top = np.max([*ours, *held, 0.08])
        chart = Chart(width, height, (story.start, story.end), (0, 1.1 * top))
        chart.line(times, held, HELD)
        chart.line(times, ours, ESTIMATE)
        return self._marked(chart)

    def _marked(self, chart: Chart) -> Chart:
        for event in sorted(self._story.events, key=lambda event: event.kind == "model"):
            if event.mark:
                chart.mark(event.time, event.mark, COLOURS[event.kind], left=event.kind == "ore")
        return chart

    def _now(self) -> RenderableType:
        story = self._story
        if not (story.latest and story.health and story.estimates):
            step = "Starting Ray" if story.health else "Training the first model"
            return Group(Text(step), ProgressBar(1, story.trained, pulse=bool(story.health)))
        _, estimate, lower, upper = story.estimates[-1]
        status, quality, grid = story.health.status, story.latest["quality"], _grid()
        grid.add_row("estimate", Text(f"{estimate:.3f} ± {(upper - lower) / 2:.3f}", ESTIMATE))
        grid.add_row("last lab", Text(_number(status.last_lab), LAB))
        grid.add_row("error", _number(status.rmse))
        grid.add_row("model", str(story.latest["model"]))
        grid.add_row("quality", Text(quality, f"bold {COLOURS[quality]}"))
        reasons = Text("\n".join(story.latest["reasons"]), COLOURS[quality], no_wrap=True)
        return Group(grid, self._spinner if story.health.retraining else Text(), reasons)

    def _drift(self) -> Table:
        grid = _grid()
        # Alarms come first, since a small terminal has no room for every tag.
        for name, score in sorted(self._story.drift.items(), key=lambda item: item[1] < 1):
            colour = COLOURS["drift" if score >= 1 else "good"]
            bar = ProgressBar(1, score, 7, complete_style=colour, finished_style=colour)
            grid.add_row(name, bar, Text(f"{score:3.1f}", colour))
        return grid

    def _events(self, lines: int) -> Text:
        events = self._story.events
        lasting = [event for event in events[:-1] if event.kind != "note"]
        return Text("\n", no_wrap=True, overflow="ellipsis").join(
            Text.assemble((_clock(self._story, time), "dim"), " ", (text, COLOURS[kind]))
            for time, kind, text, _ in (lasting + events[-1:])[-lines:]
        )


def _panel(content: RenderableType, title: str, *legend: tuple[str, str]) -> Panel:
    heading = Text("  ").join([Text(title, "bold default"), *(Text(*entry) for entry in legend)])
    return Panel(content, title=heading, title_align="left", border_style="grey42")


def _grid() -> Table:
    grid = Table.grid(padding=(0, 1))
    grid.add_column(style="dim", no_wrap=True)
    grid.add_column(no_wrap=True)
    return grid


def _number(value: float | None) -> str:
    return "" if value is None else f"{value:.3f}"
