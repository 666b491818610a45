import html
import re
import subprocess
import sys
from dataclasses import replace
from datetime import UTC, datetime

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

from softsensor.offline.assessment import Assessment
from softsensor.offline.report import Report
from softsensor.offline.report.page import render, write_report
from softsensor.sensor.records import Decision, Estimates, Outcome
from tests.programs import need
from tests.sensors import furnace_events, furnace_settings, trained

AWKWARD = '$$x^2$$ @x </script></td><img src="x"><!-- & {{ 7 * 7 }} 温度'
PLOTS = ["trend", "residuals", "parity", "histogram", "convergence", "front"]
START = 1.7e9
QUIET = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
    *("--host-resolver-rules=MAP * ~NOTFOUND", "--no-proxy-server"),
]


@pytest.fixture(scope="module")
def model():
    rows, labs = furnace_events(480)
    inputs = (AWKWARD, *furnace_settings().inputs[1:])
    return trained(
        furnace_settings(target=AWKWARD * 2, inputs=inputs, model="auto"), rows, labs
    ).champion.model


def made_up(model, count, change=lambda times, values: None, ragged=False):
    """A report on noise with a stop in the middle: a row a minute, and a lab result in five.

    In a `ragged` one the quality and the interval change with every row, so it compresses badly.
    """
    rng = np.random.default_rng(0)
    times = START + 60.0 * np.arange(count) if model.timed else np.arange(count, dtype=float)
    values = np.sin(np.arange(count) * 30 / count) + 0.2 * rng.normal(size=count)
    values[count // 2 : count * 6 // 10] = np.nan
    values[3::50] = np.nan
    change(times, values)
    uncertain = rng.random(count) < (0.5 if ragged else 0.1)
    quality = np.where(np.isnan(values), 2, uncertain).astype(np.uint8)
    below, above = rng.uniform(0.2, 0.4, (2, count)) if ragged else (0.3, 0.3)
    numbers = values, values - below, values + above
    estimates = Estimates(
        times, times + 180, *numbers, quality, *[[()] * count] * 2, np.ones(count, int)
    )
    known = np.flatnonzero(np.isfinite(values))
    at = known[np.linspace(0, len(known) - 1, max(count // 5, 1)).astype(int)]
    actual = values[at] + 0.2 * rng.normal(size=len(at))
    baselines = {"Last lab value": np.roll(actual, 1), "PLS with a bias update": actual + 0.01}
    found = Assessment(
        times[at], actual, *(n[at] for n in numbers), baselines, 0, at < 0, "", [0.2]
    )
    outcomes = Outcome.PROMOTED, Outcome.REJECTED, Outcome.ROLLED_BACK
    decisions = [
        Decision(time, outcomes[i % 3], "schedule", AWKWARD, 1)
        for i, time in enumerate(times[::500])
    ]
    return Report(AWKWARD, AWKWARD, estimates, found, model, [AWKWARD], [AWKWARD], decisions)


class Plots:
    """The plots of an open report, used with the mouse. Times are in milliseconds."""

    def __init__(self, page):
        self.page, self.frame = page, page.frames[-1]
        self.frame.wait_for_function("() => window.Bokeh?.documents[0]?.is_idle")

    def ask(self, name, expression):
        """The value of JavaScript about a `plot` and its `view`, once it has been drawn."""
        self.frame.locator(f"#{name}").scroll_into_view_if_needed()
        return self.frame.evaluate(f"""async () => {{
            const view = [...Bokeh.index].find(view => view.el.parentNode.id == "{name}");
            await new Promise(requestAnimationFrame);
            // Bokeh can leave `ready` pending for ever when one repaint overtakes another.
            await Promise.race([view.ready, new Promise(done => setTimeout(done, 500))]);
            const plot = view.model;
            return {expression};
        }}""")

    def span(self, name, axis="x"):
        return self.ask(name, f"[plot.{axis}_range.start, plot.{axis}_range.end]")

    def layer(self, name, layer, column="x"):
        source = f"plot.renderers.find(r => r.name == '{layer}').data_source"
        return self.ask(name, f"Array.from(({source}).data.{column})")

    def painted(self, name, colour):
        """The width and height of the part of a plot that has one of the page's colours."""
        return self.ask(
            name,
            f"""(({{canvas}}) => {{
                const hex = getComputedStyle(document.body).getPropertyValue("--{colour}");
                const rgb = hex.match(/\\w\\w/g).map(pair => parseInt(pair, 16)), xs = [], ys = [];
                const copy = new OffscreenCanvas(canvas.width, canvas.height).getContext("2d");
                copy.drawImage(canvas, 0, 0);
                const {{data}} = copy.getImageData(0, 0, canvas.width, canvas.height);
                const near = i => rgb.every((value, at) => Math.abs(data[4 * i + at] - value) < 16);
                for (let i = 0; i < data.length / 4; i++)
                    if (data[4 * i + 3] > 90 && near(i))
                        xs.push(i % canvas.width), ys.push(Math.floor(i / canvas.width));
                return [xs, ys].map(v => v.sort((a, b) => a - b).at(-1) - v[0] + 1 || 0);
            }})(view.canvas_view.primary)""",
        )

    def pixel(self, name, x, y=None):
        y = np.mean(self.span(name, "y")) if y is None else y
        scales = f"[view.frame.x_scale.compute({x}), view.frame.y_scale.compute({y})]"
        across, down = self.ask(name, scales)
        box = self.frame.locator(f"#{name}").bounding_box()
        return box["x"] + across, box["y"] + down

    def zoom(self, start, end):
        # Both are found first: Bokeh takes a pause with the button down for a press, not a drag.
        start, end = self.pixel("trend", start), self.pixel("trend", end)
        self.page.mouse.move(*start)
        self.page.mouse.down()
        self.page.mouse.move(*end, steps=2)
        self.page.mouse.up()

    def reads(self, name, x, y, text):
        self.page.mouse.move(*self.pixel(name, x, y), steps=2)
        pattern = re.compile(r"\s*".join(map(re.escape, text.split())))
        expect(self.frame.locator(".bk-tooltip-content", has_text=pattern)).to_be_visible()


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=need("chromium"), args=QUIET)


@pytest.fixture
def show(browser, tmp_path):
    """Opens a report far from UTC. The test fails if the page complains or asks for anything."""
    page, path = browser.new_page(timezone_id="Asia/Kathmandu"), tmp_path / "report.html"
    troubles = []
    page.on("pageerror", troubles.append)
    page.on("console", lambda said: said.type in ("error", "warning") and troubles.append(said))
    page.on("request", lambda sent: sent.url == path.as_uri() or troubles.append(sent))

    def show(report, framed=False):
        if framed:
            page_text = html.escape(render(report))
            size = 'width="1200" height="700" frameborder="0"'
            frame = f'<iframe sandbox="allow-scripts" {size} srcdoc="{page_text}">'
            path.write_text(frame + "</iframe>", "utf-8-sig")
        else:
            write_report(path, report)
        page.goto(path.as_uri())
        return Plots(page)

    yield show
    page.close()
    assert not troubles


def clock(time):
    return f"{datetime.fromtimestamp(time, UTC):%Y-%m-%d %H:%M:%S}"


def row_text(estimates, row):
    value, lower, upper = (
        f"{round(column[row], 4):.10g}"
        for column in (estimates.estimate, estimates.lower, estimates.upper)
    )
    quality = ("good", "uncertain")[estimates.quality[row]]
    return f"Estimate: {value} 90% interval: {lower} to {upper} Quality: {quality}"


def test_a_browser_draws_it_all_from_the_one_file_and_names_stay_text(model, show):
    plots = show(made_up(model, 3000))
    page = plots.page
    assert page.title() == page.inner_text("h1") == AWKWARD
    assert set(page.locator("#tags td:first-child").all_inner_texts()) == {*model.settings.inputs}
    methods = page.locator("#metrics td:first-child").all_inner_texts()
    assert methods == ["Soft sensor", "Last lab value", "PLS with a bias update"]
    assert "does not beat PLS" in page.inner_text("#verdict")
    assert not page.locator("img, iframe, [src], [href]:not([href^='data:']), .thinned").count()
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    label = plots.ask("trend", "[plot.left[0].axis_label.type, plot.left[0].axis_label.text]")
    assert label == ["PlainText", AWKWARD[:39] + "…"]
    policy = page.get_attribute("meta[http-equiv]", "content")
    assert re.match(r"default-src 'none';.* script-src( 'sha256-\S+')+;", policy)

    assert page.locator("[role=figure]").count() == len(PLOTS)
    for colour in ("blue", "lab"):
        width, height = plots.painted("trend", colour)
        assert width > 950 and height > 150
    assert np.ptp(np.concatenate(plots.layer("trend", "band", "ys"))) > 2
    for mark in ("promoted", "rejected", "rolled_back", "uncertain", "bad"):
        assert plots.layer("trend", mark)
    assert all(plots.painted("trend", colour)[0] > 300 for colour in ("green", "amber", "red"))
    for name, colour in zip(PLOTS[1:5], ("lab", "lab", "blue", "blue"), strict=True):
        assert plots.painted(name, colour)[0] > 250
    assert plots.painted("front", "lab")[0] and plots.painted("front", "blue")[0]

    page.emulate_media(color_scheme="dark")
    assert plots.painted("trend", "blue")[0] > 950


@pytest.mark.parametrize(("framed", "zone"), [(False, "UTC"), (True, "")])
def test_a_drag_zooms_and_the_pointer_reads_rows_and_lab_results(model, show, framed, zone):
    report = replace(made_up(model, 3000), zoned=bool(zone))
    times, found = report.estimates.times, report.assessment
    plots = show(report, framed)
    whole = plots.span("trend")
    plots.zoom(times[1000] * 1000, times[1100] * 1000)
    assert plots.span("trend") == pytest.approx(times[[1000, 1100]] * 1000, abs=300_000)
    assert plots.span("residuals") == plots.span("trend")

    text = f"Time: {clock(times[1040])} {zone} {row_text(report.estimates, 1040)}"
    plots.reads("trend", times[1040] * 1000, None, text)
    text = f"{clock(times[1053])} {zone} Estimate: - 90% interval: - Quality: bad"
    plots.reads("trend", times[1053] * 1000, None, text)
    lab = np.searchsorted(found.sampled, times[1070])
    text = f"Sample: {clock(found.sampled[lab])} {zone} Lab result: {round(found.actual[lab], 4)}"
    plots.reads("trend", found.sampled[lab] * 1000, found.actual[lab], text)

    plots.frame.dblclick("#trend")
    assert plots.span("trend") == whole


def test_a_million_rows_make_a_small_page_that_keeps_a_spike_and_the_gaps(model, show, tmp_path):
    def change(times, values):
        values[123_456] = 4
        times[800_001:] += 30 * 86400

    report = made_up(model, 1_000_000, change, ragged=True)
    times = report.estimates.times * 1000
    plots = show(report)
    assert (tmp_path / "report.html").stat().st_size < 6_000_000
    assert "of 1,000,000 rows" in plots.page.inner_text(".thinned")
    assert max(map(max, plots.layer("trend", "estimate", "ys"))) == 4
    lines = plots.layer("trend", "estimate", "xs")
    assert len(lines) == 3
    assert lines[1][-1] <= times[800_000] < times[800_001] <= lines[2][0]

    for reach in (20_000, 1000, 50):
        plots.zoom(times[123_456 - reach], times[123_456 + reach])
    text = f"{clock(times[123_456] / 1000)} UTC {row_text(report.estimates, 123_456)}"
    plots.reads("trend", times[123_456], None, text)


def test_a_year_of_minutes_is_not_thinned(model):
    assert 'class="thinned"' not in render(made_up(model, 525_600))


def test_an_untimed_table_counts_rows_and_a_wild_lab_result_flattens_nothing(model, show):
    report = made_up(replace(model, timed=False), 300)
    found = report.assessment
    found.actual[20] = 4500
    plots = show(report)
    assert plots.span("trend") == [0, 299]
    for name in ("trend", "residuals", "parity"):
        assert np.ptp(plots.span(name, "y")) < 20
    assert np.ptp(plots.span("histogram")) < 20
    plots.reads("trend", 40, None, f"Row: 40 {row_text(report.estimates, 40)}")
    low, high = plots.span("trend", "y")
    plots.reads("trend", found.sampled[20], high - (high - low) / 200, "Lab result: 4500")


def test_one_lab_result_and_a_flat_estimate_still_make_a_page(model, show):
    report = made_up(model, 3)
    for numbers in (report.estimates.estimate, report.estimates.lower, report.estimates.upper):
        numbers[:] = 0
    tuned = replace(model.tuned, convergence=np.empty(0), front=np.empty((0, 2)))
    plots = show(replace(report, model=replace(model, tuned=tuned)))
    assert not re.search(r"\b(nan|inf)\b", plots.page.inner_text("body"), re.IGNORECASE)
    assert plots.painted("trend", "blue")[0] > 950
    assert not plots.page.locator("#front, #convergence").count()


def test_axes_have_a_readable_number_of_distinct_ticks(model, show):
    def change(times, values):
        times[-1] += 2e9

    plots = show(made_up(model, 30, change))
    for span in np.geomspace(5, 2e9, 9):
        plots.ask("trend", f"plot.x_range.setv({{end: {(START + span) * 1000}}})")
        plots.ask("trend", f"plot.y_range.setv({{start: 5, end: {5 + span / 1e4}}})")
        ticks = "a.formatter.doFormat(view.owner.get_one(a).tick_coords.major[at])"
        for labels in plots.ask("trend", f"[...plot.below, ...plot.left].map((a, at) => {ticks})"):
            assert 2 <= len(set(labels)) == len(labels) <= 12


def test_importing_the_page_does_not_import_bokeh():
    check = "import sys, softsensor.offline.report.page; sys.exit('bokeh' in sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)
