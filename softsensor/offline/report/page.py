"""The report: one HTML page with no scripts, which needs nothing outside itself."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from softsensor.formats.atomic import replacing
from softsensor.models.dynamic.tuning import Hyperparameters
from softsensor.models.metrics import r2, rmse
from softsensor.offline.assessment import Assessment, number
from softsensor.offline.findings import decision_table, ranked_tags, tag_table
from softsensor.offline.report.plot import Axis, Plot, number_axis, thinned, time_axis
from softsensor.sensor.lifecycle.model import Model
from softsensor.sensor.records import Decision, Estimates, Outcome, Quality

WIDE, HALF = 1080, 516
CLOSE_UP = 100
"""Lab results in the second, closer view of the trend."""
MOST_DECISIONS = 200


@dataclass(frozen=True)
class Report:
    title: str
    summary: str
    estimates: Estimates
    assessment: Assessment
    model: Model
    notes: Sequence[str] = ()
    warnings: Sequence[str] = ()  # reasons to doubt the verdict
    decisions: Sequence[Decision] = ()
    zoned: bool = True


def write_report(path: Path, report: Report) -> None:
    pages = Environment(
        loader=PackageLoader(__package__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    found, tuned = report.assessment, report.model.tuned
    first, last = report.estimates.times[[0, -1]]
    close_up = None
    if len(found.sampled) > 2 * CLOSE_UP:
        close_up = _trend(report, found.sampled[-CLOSE_UP], found.sampled[-1], 280)
    page = pages.get_template("page.html").render(
        report=report,
        assessment=found,
        rmse=number(rmse(found.actual, found.estimate)),
        r2=number(r2(found.actual, found.estimate), ".2f"),
        trend=_trend(report, first, last, 360),
        close_up=close_up,
        close_up_results=CLOSE_UP,
        residuals=_residuals(report),
        parity=_parity(found),
        histogram=_histogram(found),
        tags=tag_table(report.model),
        shares=[insight.importance for _, insight in ranked_tags(report.model)],
        decisions=decision_table(report.decisions[-MOST_DECISIONS:], report.zoned),
        convergence=_convergence(tuned),
        front=_front(tuned),
        thinned=not thinned(found.estimate - found.actual).all(),
    )
    with replacing(path) as file:
        file.write(page.encode(errors="replace"))


def _when(report: Report, first: float, last: float) -> Axis:
    if report.model.timed:
        return time_axis("Time, UTC" if report.zoned else "Time", first, last)
    return number_axis("Row", np.array([first, last]), whole=True)


def _trend(report: Report, first: float, last: float, height: int) -> Plot:
    estimates, found = report.estimates, report.assessment
    part = slice(
        max(np.searchsorted(estimates.times, first, "right") - 1, 0),
        np.searchsorted(estimates.times, last, "right"),
    )
    times, lower, upper = estimates.times[part], estimates.lower[part], estimates.upper[part]
    inside = (first <= found.sampled) & (found.sampled <= last)
    sampled, actual = found.sampled[inside], found.actual[inside]
    shown = thinned(found.estimate[inside] - actual)
    y = number_axis(report.model.settings.target, lower, upper, actual)
    plot = Plot(_when(report, first, last), y, WIDE, height)
    lapsed = np.append(False, times[1:] > estimates.valid_until[part][:-1])
    plot.band("band", times, lower, upper, lapsed)
    for outcome, length in (
        (Outcome.REJECTED, 18),
        (Outcome.PROMOTED, 0),
        (Outcome.ROLLED_BACK, 0),
    ):
        made = [d.time for d in report.decisions if d.outcome is outcome and d.trigger != "first"]
        plot.marks(outcome, np.array(made, float), length)
    for quality in (Quality.UNCERTAIN, Quality.BAD):
        plot.marks(quality.name.lower(), times[estimates.quality[part] == quality], 6)
    plot.line("estimate", times, estimates.estimate[part], lapsed)
    plot.dots(_dot_style(shown.sum()), sampled[shown], actual[shown])
    return plot


def _residuals(report: Report) -> Plot:
    found = report.assessment
    errors = found.estimate - found.actual
    above, below = found.estimate - found.lower, found.estimate - found.upper
    shown = thinned(errors)
    x = _when(report, *report.estimates.times[[0, -1]])
    plot = Plot(x, number_axis("Estimate − lab", errors, above, below), WIDE, 240)
    plot.band("band", found.sampled, below, above, np.zeros(len(errors), bool))
    plot.line("guide", np.array([x.low, x.high]), np.zeros(2))
    plot.dots(_dot_style(shown.sum()), found.sampled[shown], errors[shown])
    return plot


def _parity(found: Assessment) -> Plot:
    x, y = (number_axis(name, found.actual, found.estimate) for name in ("Lab", "Estimate"))
    plot, shown = Plot(x, y, HALF, 400), thinned(found.estimate - found.actual)
    plot.line("guide", np.array([x.low, x.high]), np.array([x.low, x.high]))
    plot.dots(_dot_style(shown.sum()), found.actual[shown], found.estimate[shown])
    return plot


def _histogram(found: Assessment) -> Plot:
    errors = found.estimate - found.actual
    x = number_axis("Estimate − lab", errors, -errors)
    bins = int(np.clip(np.sqrt(len(errors)) * 0.75, 4, 25)) * 2 + 1
    counts, _ = np.histogram(x.share(errors), bins, (0, 1))
    y = number_axis("Lab results", np.array([0.0, counts.max()]), whole=True)
    plot = Plot(x, Axis(y.label, 0, y.high, y.ticks), HALF, 400)
    plot.bars("bar", counts.astype(float))
    return plot


def _convergence(tuned: Hyperparameters) -> Plot | None:
    if not np.isfinite(tuned.convergence).any():
        return None
    steps = np.arange(len(tuned.convergence), dtype=float)
    x = number_axis("Iteration", steps, whole=True)
    plot = Plot(x, number_axis("Best fitness", tuned.convergence), HALF, 300)
    plot.line("estimate", steps, tuned.convergence)
    return plot


def _front(tuned: Hyperparameters) -> Plot | None:
    if not len(tuned.front):
        return None
    error, diversity = tuned.front.T
    plot = Plot(number_axis("Error", error), number_axis("Diversity", diversity), HALF, 300)
    for style in ("chosen", "hollow"):
        plot.dots(style, error[tuned.chosen], diversity[tuned.chosen])
    plot.dots("lab", error, diversity)
    return plot


def _dot_style(count: int) -> str:
    return "lab" if count <= 300 else "lab crowded"
