"""The report's plots, in Bokeh. In the browser, charts.js fills them with the rows in view."""

import zlib
from base64 import b64encode
from typing import Any

import numpy as np
from bokeh import models
from bokeh.document import Document
from bokeh.models.annotations.geometry import Slope
from bokeh.plotting import figure

from softsensor.arrays import Floats
from softsensor.offline.report import Report

ROOM = 4_400_000  # for rows and lab results, so that with Bokeh's 1.3 MB a page is under 6 MB
TIPS = {"Estimate": "@estimate", "90% interval": "@interval"}
TICKS: dict[str, Any] = {"days": "%d %b %Y", "months": "%b %Y", "seconds": "%T", "minsec": "%T"}
TICKS |= dict.fromkeys(["minutes", "hourmin", "hours"], "%d %b %H:%M")
MARKS = {"rejected": ("soft", 0.06), "promoted": ("green", 1), "rolled_back": ("red", 1)}


def describe(report: Report) -> dict[str, Any]:
    """All that charts.js needs, as JSON."""
    rows, labs, timed = report.estimates, report.assessment, report.model.timed
    unit = 1000 if timed else 1  # Bokeh counts time in milliseconds
    plots, document = _along_time(report, unit) | _small_plots(report), Document()
    for plot in plots.values():
        document.add_root(plot)
    # Digits finer than a thousandth of the interval say nothing, and would not compress.
    width = np.median(labs.upper - labs.lower) or np.abs(labs.actual).max() or 1
    scale = 10 ** max(3 - np.floor(np.log10(width)), 0)

    def whole(table: Any, *names: str) -> dict[str, Floats]:
        """The estimates, and other columns' distances from them, as whole numbers."""
        base = np.rint(table.estimate * scale)
        return {"estimate": base} | {n: np.rint(getattr(table, n) * scale) - base for n in names}

    errors = labs.estimate - labs.actual
    columns = whole(labs, "lower", "upper", "actual") | {"time": np.rint(labs.sampled * unit)}
    results = _pack(columns, [errors, -errors, labs.actual, -labs.actual], ROOM // 2)
    known = np.isfinite(rows.estimate)
    joined = known[:-1] & known[1:] & (rows.times[1:] <= rows.valid_until[:-1])
    starts, ends = known & ~np.append(False, joined), known & ~np.append(joined, False)
    # Each unbroken run of estimates has a number, so a gap shows whichever rows are kept.
    others = {"time": np.rint(rows.times * unit), "quality": rows.quality, "run": starts.cumsum()}
    scores = [rows.estimate, -rows.estimate, rows.upper, -rows.lower, rows.quality, starts, ends]
    return {
        "document": document.to_json(deferred=False),
        "plots": [*plots],
        "rows": _pack(whole(rows, "lower", "upper") | others, scores, ROOM - len(results["data"])),
        "labs": results,
        "scale": scale,
        "zone": (" UTC" if report.zoned else "") if timed else None,
    }


def _pack(columns: dict[str, Any], scores: list[Any], room: int, block: int = 1) -> dict[str, Any]:
    """A table in `room` characters, thinned if need be to each block's highest-scoring rows."""
    keep = np.zeros(total := len(columns["time"]), bool)
    keep[[0, -1]] = True
    for score in scores:
        blocks = np.append(score, np.full(-total % block, np.nan)).reshape(-1, block)
        keep[np.fmax(blocks, -np.inf).argmax(axis=1) + np.arange(0, total, block)] = True
    kept = {name: column[keep] for name, column in columns.items()}
    kept |= {name: np.diff(kept[name], prepend=0) for name in kept.keys() & {"time", "run"}}
    # Like bytes compress best together: every number's first byte, then every second one.
    planes = np.concatenate([*kept.values()], dtype="<f8").view(np.uint8).reshape(-1, 8).T
    data = b64encode(zlib.compress(planes.tobytes(), 4)).decode()
    if len(data) > room:
        return _pack(columns, scores, room, max(4, int(block * max(1.25, len(data) / room))))
    return {"data": data, "names": [*kept], "kept": int(keep.sum()), "total": total, "block": block}


def _along_time(report: Report, unit: int) -> dict[str, Any]:
    timed, times = report.model.timed, report.estimates.times
    when = "Row" if not timed else "Time, UTC" if report.zoned else "Time"
    last = max(times[-1], report.assessment.sampled[-1], times[0] + 1)
    span = models.Range1d(start=times[0] * unit, end=last * unit, bounds="auto", min_interval=unit)
    shared = {"x_range": span, "y_range": (0, 1), "x_axis_type": "datetime" if timed else "linear"}
    trend = _figure(when, report.model.settings.target, 380, "x", **shared)
    residuals = _figure(when, "Estimate − lab", 260, "x", **shared)
    for plot in trend, residuals:
        ticks = models.DatetimeTickFormatter(**TICKS, context=None)
        plot.xaxis.formatter = ticks if timed else models.NumeralTickFormatter(format="0,0[.]00")
        _draw(plot, "patches", "band", "blue", alpha=0.17)
    trend.extra_y_ranges = {"frame": models.Range1d(start=0, end=1)}
    upright = {"x0": "x", "x1": "x", "y0": 0, "y_range_name": "frame"}
    for outcome, (colour, height) in MARKS.items():
        made = [d.time for d in report.decisions if d.outcome == outcome and d.trigger != "first"]
        data = {"x": np.array(made) * unit}
        _draw(trend, "segment", outcome, colour, data, y1=height, line_dash="4 3", **upright)
    for quality, colour in ("uncertain", "amber"), ("bad", "red"):
        _draw(trend, "segment", quality, colour, y1=0.02, line_width=2, **upright)
    _draw(trend, "multi_line", "estimate", "blue", line_width=1.4, line_join="bevel")
    _draw(trend, "scatter", "lone", "blue", size=3)
    tips = {"Time" if timed else "Row": "@time", **TIPS, "Quality": "@quality"}
    _hover(trend, _draw(trend, "vstrip", "rows", "blue", color=None), tips, "below")
    return {"trend": _with_labs(trend), "residuals": _with_labs(residuals, guide=0)}


def _small_plots(report: Report) -> dict[str, Any]:
    found, tuned = report.assessment, report.model.tuned
    both, errors = _limits(np.append(found.actual, found.estimate)), found.estimate - found.actual
    plots = {"parity": _with_labs(_figure("Lab", "Estimate", 400, x_range=both, y_range=both), 1)}
    limits, side = _limits(np.append(errors, -errors)), np.clip(0.75 * len(errors) ** 0.5, 4, 25)
    counts, edges = np.histogram(errors.clip(*limits), 2 * int(side) + 1, limits)
    plot = _figure("Estimate − lab", "Lab results", 400, y_range=(0, 1.04 * counts.max()))
    plot.yaxis.ticker.min_interval = 1
    data = {"left": edges[:-1], "right": edges[1:], "top": counts}
    bars = _draw(plot, "quad", "bars", "blue", data, bottom=0, fill_alpha=0.7)
    plots["histogram"] = _hover(plot, bars, {"Error": "@left to @right", "Lab results": "@top"})
    if len(steps := np.flatnonzero(np.isfinite(tuned.convergence))):
        plot = _figure("Iteration", "Best fitness", 300, y_range=_limits(tuned.convergence[steps]))
        line = _draw(plot, "line", "fitness", "blue", {"x": steps, "y": tuned.convergence[steps]})
        plots["convergence"] = _hover(plot, line, {"Iteration": "@x", "Best fitness": "@y"})
    if len(tuned.front):
        plot, (x, y) = _figure("Error", "Diversity", 300), tuned.front.T
        chosen = {"x": x[tuned.chosen], "y": y[tuned.chosen]}
        _draw(plot, "scatter", "chosen", "blue", chosen, size=14, fill_color=None, line_width=2)
        dots = _draw(plot, "scatter", "elms", "lab", {"x": x, "y": y}, size=5)
        plots["front"] = _hover(plot, dots, {"Error": "@x", "Diversity": "@y"})
    return plots


def _figure(x: str, y: str, height: int, zoom: str = "", **options: Any) -> Any:
    """An empty plot, which zooms in both directions or only in that of `zoom`."""
    options |= {"tools": f"{zoom}box_zoom,{zoom}pan,{zoom}wheel_zoom,reset", "active_scroll": None}
    plot: Any = figure(height=height, active_drag=f"{zoom}box_zoom", **options)
    plot.update(sizing_mode="stretch_width", toolbar_location="above", min_border_right=30)
    plot.update(background_fill_color=None, border_fill_color=None, outline_line_color=None)
    plot.toolbar.logo = plot.xgrid.grid_line_color = plot.yaxis.axis_line_color = None
    plot.ygrid.tags, plot.min_border_left = ["rule"], 76
    for axis, label in (plot.xaxis[0], x), (plot.yaxis[0], y if len(y) <= 40 else f"{y[:39]}…"):
        axis.axis_label = models.PlainText(text=label)  # a string with $$ would be read as LaTeX
        axis.update(tags=["soft"], axis_label_text_font_style="normal", minor_tick_line_color=None)
    return plot


def _draw(plot: Any, glyph: str, name: str, colour: str, data: Any = None, **style: Any) -> Any:
    """Adds a layer, in one of the page's CSS colours. Without `data`, charts.js fills it."""
    source = models.ColumnDataSource(data or {c: [] for c in ("x", "y", "xs", "ys", "x0", "x1")})
    layer = getattr(plot, glyph)(source=source, name=name, **style)
    layer.glyph.tags = [colour]
    return layer


def _hover(plot: Any, layer: Any, tips: dict[str, str], side: Any = "above") -> Any:
    tool = models.HoverTool(renderers=[layer], tooltips=[*tips.items()], attachment=side)
    plot.add_tools(tool.clone(limit=1, visible=False, point_policy="follow_mouse"))
    return plot


def _with_labs(plot: Any, guide: float | None = None) -> Any:
    """Adds the lab results, and a dashed line through zero with the gradient `guide`."""
    plot.add_layout(Slope(gradient=guide, y_intercept=0, line_dash="dashed", tags=["soft"]))
    dots = _draw(plot, "scatter", "lab", "lab", fill_alpha=0.8, line_color=None)
    return _hover(plot, dots, {"Sample": "@time", "Lab result": "@actual"} | TIPS)


def _limits(values: Floats) -> tuple[float, float]:
    """An axis for all the values, except wild ones that would flatten the rest."""
    low, high = np.quantile(values, [0.01, 0.99], method="nearest")
    room = 2 * (high - low) or np.inf
    low, high = max(values.min(), low - room), min(values.max(), high + room)
    margin = max(0.04 * (high - low), 1e-6 * abs(high)) or 1.0
    return low - margin, high + margin
