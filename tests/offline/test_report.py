import html
import json
import os
import re
import subprocess
from dataclasses import replace

import numpy as np
import pytest

from softsensor.offline.assessment import Assessment
from softsensor.offline.report.page import Report, write_report
from softsensor.offline.report.plot import Plot, number_axis, time_axis
from softsensor.sensor.records import Decision, Estimates, Outcome
from tests.programs import need
from tests.sensors import furnace_events, furnace_settings, trained

AWKWARD = '</td><img src="x"> & {{ 7 * 7 }} 温度'
PLOTS = {"trend", "close-up", "parity", "histogram", "residuals", "convergence", "front"}
INSPECT = """<iframe src="report.html" width="1200" height="900"></iframe><pre></pre><script>
onload = () => {
  const page = frames[0].document, all = (root, query) => [...root.querySelectorAll(query)];
  const drawn = plot => Object.fromEntries(all(plot, "path").map(path => {
    const box = path.getBBox(), style = frames[0].getComputedStyle(path);
    const painted = style.stroke != "none" || style.fill != "none";
    return [path.classList[0], {x: box.x, width: box.width, height: box.height, painted}];
  }));
  document.querySelector("pre").textContent = JSON.stringify({
    title: page.title,
    verdict: page.querySelector("#verdict").innerText,
    tags: all(page, "#tags td:first-child").map(cell => cell.innerText),
    methods: all(page, "#metrics td:first-child").map(cell => cell.innerText),
    plots: Object.fromEntries(all(page, "svg[id]").map(plot => [plot.id, drawn(plot)])),
    active: all(page, "script, img, iframe, [src], [href]:not([href^='data:'])").length,
    fetched: frames[0].performance.getEntriesByType("resource").length,
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
  });
};
</script>"""


@pytest.fixture(scope="module")
def model():
    rows, labs = furnace_events(480)
    inputs = (AWKWARD, *furnace_settings().inputs[1:])
    return trained(
        furnace_settings(target=AWKWARD * 2, inputs=inputs, model="auto"), rows, labs
    ).model


def made_up(model, count):
    """A report on noise, one row a minute, with a stop in the middle."""
    rng = np.random.default_rng(0)
    times = 1.7e9 + 60.0 * np.arange(count)
    values = np.sin(np.arange(count) * 30 / count) + 0.2 * rng.normal(size=count)
    values[count // 2 : count * 6 // 10] = np.nan
    values[rng.random(count) < 0.02] = np.nan
    quality = np.where(np.isnan(values), 2, rng.random(count) < 0.1).astype(np.uint8)
    numbers = values, values - 0.3, values + 0.3
    estimates = Estimates(times, times + 180, *numbers, quality, [()] * count, np.ones(count, int))
    at = np.flatnonzero(np.isfinite(values))[::5]
    actual = values[at] + 0.2 * rng.normal(size=len(at))
    baselines = {"Last lab value": np.roll(actual, 1), "PLS with a bias update": actual + 0.01}
    found = Assessment(
        times[at], actual, *(n[at] for n in numbers), baselines, 0, at < 0, "", [0.2]
    )
    outcomes = Outcome.PROMOTED, Outcome.REJECTED
    decisions = [
        Decision(time, outcomes[i % 2], "schedule", AWKWARD, 1)
        for i, time in enumerate(times[::500])
    ]
    return Report(AWKWARD, AWKWARD, estimates, found, model, [AWKWARD], [AWKWARD], decisions)


def in_chromium(page, folder):
    """The page once its scripts have run, and what the browser logged."""
    done = subprocess.run(
        [
            need("chromium"),
            *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
            *("--disable-background-networking", "--disable-component-update"),
            *("--host-resolver-rules=MAP * ~NOTFOUND", "--no-proxy-server"),
            *(["--no-sandbox"] if os.geteuid() == 0 else []),
            *(f"--user-data-dir={folder}", "--allow-file-access-from-files"),
            *("--enable-logging=stderr", "--dump-dom", page.as_uri()),
        ],
        capture_output=True,
        text=True,
        timeout=120,
        check=True,
    )
    return done.stdout, done.stderr


def test_a_browser_draws_it_all_from_the_one_file_and_names_stay_text(model, tmp_path):
    write_report(tmp_path / "report.html", made_up(model, 3000))
    (tmp_path / "inspect.html").write_text(INSPECT)
    page, log = in_chromium(tmp_path / "inspect.html", tmp_path / "profile")
    seen = json.loads(html.unescape(re.search("<pre>(.*?)</pre>", page)[1]))

    assert "CONSOLE" not in log  # where a malformed path or a blocked request would show
    assert (seen["active"], seen["fetched"], seen["overflow"]) == (0, 0, 0)
    assert seen["title"] == AWKWARD
    assert set(seen["tags"]) == set(model.settings.inputs)
    assert seen["methods"] == ["Soft sensor", "Last lab value", "PLS with a bias update"]
    assert "does not beat PLS" in seen["verdict"]
    plots = seen["plots"]
    assert set(plots) == PLOTS
    assert all(path["painted"] for plot in plots.values() for path in plot.values())
    for part in ("band", "estimate", "lab"):
        assert plots["trend"][part]["width"] > 950
        assert plots["trend"][part]["height"] > 150
    assert {"promoted", "rejected", "uncertain", "bad"} <= set(plots["trend"])
    assert plots["parity"]["lab"]["width"] > 300
    assert plots["convergence"]["estimate"]["width"] > 300
    assert {"chosen", "lab"} <= set(plots["front"])


def test_a_million_rows_make_a_small_page(model, tmp_path):
    write_report(tmp_path / "report.html", made_up(model, 1_000_000))
    assert (tmp_path / "report.html").stat().st_size < 500_000


def test_one_lab_result_and_a_flat_estimate_still_make_a_page(model, tmp_path):
    report = made_up(model, 3)
    for numbers in (report.estimates.estimate, report.estimates.lower, report.estimates.upper):
        numbers[:] = 0
    tuned = replace(model.tuned, convergence=np.empty(0), front=np.empty((0, 2)))
    write_report(tmp_path / "report.html", replace(report, model=replace(model, tuned=tuned)))
    page = (tmp_path / "report.html").read_text()
    assert not re.search(r"\b(nan|inf)\b", page)
    assert 'id="trend"' in page
    assert 'id="front"' not in page


def test_a_line_keeps_one_spike_among_many_rows_and_breaks_at_a_gap():
    x, y = np.arange(100_000.0), np.zeros(100_000)
    y[12_345], y[50_000:60_000] = 1, np.nan
    plot = Plot(number_axis("x", x), number_axis("y", y), 500, 200)
    plot.line("estimate", x, y)
    path = plot.paths[0][1]
    assert f" {plot.down(np.array(1.0)):.1f} " in path
    assert path.count("M") == 2


@pytest.mark.parametrize("span", np.geomspace(5, 2e9, 25))
def test_axes_have_a_readable_number_of_distinct_ticks(span):
    for axis in (
        time_axis("", 1.7e9, 1.7e9 + span),
        number_axis("", np.array([5, 5 + span / 1e4])),
    ):
        assert 2 <= len({label for _, label in axis.ticks}) == len(axis.ticks) <= 10
        assert all(axis.low <= value <= axis.high for value, _ in axis.ticks)
