import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

from softsensor import SoftSensor
from softsensor.arrays import Rows
from softsensor.demo.furnace import PERIOD, blast_furnace
from softsensor.models.metrics import rmse
from softsensor.sensor.events import Events
from softsensor.sensor.records import LabResult, Outcome
from softsensor.sensor.replay import RETRAIN_DELAY, replay
from tests.offline.commands import cells, refused, run
from tests.sensors import furnace_events, furnace_settings, train, trained

ROWS, START = 900, 720
SILICON = "--target", "silicon", "--model", "kelm"


def replayed(rows, labs, train=train, batch=ROWS):
    """The events, and the time of each request for a retraining."""
    sensor, requested = trained(furnace_settings(), rows[:START], labs), []
    events, pending = Events(), None

    def noted(request):
        requested.append(sensor.time)
        return train(request)

    for at in range(START, len(rows), batch):
        later, pending = replay(sensor, rows[at : at + batch], noted, pending=pending)
        events += later
    return events, requested


@pytest.fixture(scope="module")
def plant():
    return furnace_events(ROWS)


@pytest.fixture(scope="module")
def run_through(plant):
    return replayed(*plant)


@pytest.fixture
def result(run_through):
    return run_through[0]


def test_each_row_from_the_start_has_an_estimate(plant, result):
    np.testing.assert_array_equal(result.estimates.times, plant[0].times[START:])
    assert np.isfinite(result.estimates.estimate).all()


def test_a_challenger_can_serve_only_once_its_delay_has_passed(run_through):
    result, requested = run_through
    assert requested
    for asked, decision in zip(requested, result.decisions, strict=True):
        assert decision.time + PERIOD == asked + RETRAIN_DELAY
        following = result.estimates.times.searchsorted(decision.time) + 1
        assert result.estimates.model[following] == decision.champion


def test_nothing_depends_on_the_future_or_on_the_batches(plant, result):
    rows, labs = plant
    # Just before a result arrives, and after a retraining.
    arrival = next(lab.known for lab in labs if lab.known > result.decisions[0].time + PERIOD)
    cut = int(rows.times.searchsorted(arrival))
    values = rows.values.copy()
    values[cut:] += values.std(axis=0)
    labs = [LabResult(x.sampled, x.known, x.value + 0.05 * (x.known >= arrival)) for x in labs]
    altered = replayed(Rows(rows.times[: cut + 5], values[: cut + 5]), labs, batch=7)[0].estimates
    for field in ("estimate", "lower", "upper"):
        before, after = getattr(result.estimates, field), getattr(altered, field)
        np.testing.assert_allclose(after[: cut - START], before[: cut - START], rtol=1e-6)
        assert abs(after[-1] - before[len(after) - 1]) > 1e-4


def test_a_retraining_that_fails_for_any_reason_leaves_the_champion(plant):
    result, _ = replayed(*plant, lambda request: train(replace(request, window=request.window[:0])))
    assert {decision.outcome for decision in result.decisions} == {Outcome.FAILED}
    assert set(result.estimates.model) == {1}


@pytest.fixture
def export(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = blast_furnace(ROWS)
    table.to_csv("reported.csv", index=False)
    table.drop(columns="reported").to_csv("plant.csv", index=False)
    return table


def test_the_command_prints_what_its_file_bears_out(export, result):
    start = export["time"][START].isoformat()
    output = run("backtest", "reported.csv", *SILICON, "--start", start, "--out", "out.csv")
    written = pd.read_csv("out.csv", parse_dates=["time"])
    assert list(written["time"]) == list(export["time"][START:])
    np.testing.assert_allclose(written["estimate"], result.estimates.estimate, rtol=1e-6)

    labs = export.dropna()
    scored = labs[(labs["time"] >= start) & (labs["reported"] <= export["time"].max())]
    ours = written.set_index("time")["estimate"][scored["time"]]
    last = [labs["silicon"][labs["reported"] <= time].iloc[-1] for time in scored["time"]]
    for method, values in {"Soft sensor": ours, "Last lab value": last}.items():
        assert cells(output, method)[0] == f"{rmse(scored['silicon'], values):.4g}"
    assert len(cells(output, "PLS with a bias update")) == 7
    assert len(cells(output, "blast_temp")) == 5
    assert "The sensor beats itself with no inputs" in output
    assert "inputs add nothing" not in output


def unrelated(target, rows=960):
    """A simulated plant whose three inputs wander, and say nothing about its target."""
    rng = np.random.default_rng(0)
    *inputs, level = lfilter([0.2], [1, -0.98], rng.normal(size=(4, rows)))
    level = {"white": 0, "wandering": level, "trending": level + np.linspace(0, 8, rows)}[target]
    results = np.where(np.arange(rows) % 4 == 0, 20 + level + 0.4 * rng.normal(size=rows), np.nan)
    times = pd.date_range("2025-01-01", periods=rows, freq="15min", name="time")
    return pd.DataFrame(dict(zip(["feed", "air", "steam"], inputs, strict=True)), times).assign(
        y=results
    )


@pytest.mark.parametrize("target", ["white", "wandering", "trending"])
def test_with_useless_inputs_the_sensor_is_about_as_good_as_with_none(target):
    result = SoftSensor("y", lab_delay="1h").backtest(unrelated(target))
    errors = result.scores["rmse"]
    assert errors["Sensor with no inputs"] == pytest.approx(errors["Soft sensor"], rel=0.1)
    assert "inputs add nothing" in result.verdict
    assert result.report.assessment.standing != "ahead"
    assert list(result.tags.index) == ["feed", "air", "steam"]
    assert list(result.tags) == ["importance", "gain", "dead_time", "span"]
    assert result.tags.isna().all(axis=None)


@pytest.mark.parametrize(
    ("command", "timed"), [("backtest", True), ("train", True), ("train", False)]
)
def test_useless_inputs_are_not_shown_as_findings(tmp_path, command, timed):
    table, page = unrelated("wandering" if timed else "white", 480), tmp_path / "report.html"
    (table if timed else table.dropna()).to_csv(tmp_path / "plant.csv", index=timed)
    options = "--target", "y", "--model", "kelm", "--report", page, "--out", tmp_path / "out"
    output = run(command, tmp_path / "plant.csv", *options, *["--lab-delay", "1h"] * timed)
    shown = page.read_text("utf-8").partition("<body>")[2].partition("<script")[0]
    for text in output, shown:
        assert "inputs add nothing" in text
        assert "Importance" not in text
    assert 'id="verdict" class="ahead"' not in shown


def test_a_sensor_that_cannot_win_is_told_so_and_starts_at_the_middle_result(export):
    rng = np.random.default_rng(0)
    table = export[["time"]][:70].assign(noise=rng.normal(size=70), silicon=np.arange(70.0) ** 3)
    table[::-1].to_csv("plant.csv", index=False)
    Path("sensor.yaml").write_text(
        "target: silicon\nmodel: kelm\nrange: [0, 45000]\nretrain: {every: 1d}"
    )
    output = run("backtest", "plant.csv", "--config", "sensor.yaml", "--lab-delay", "5min")
    assert "Replayed 35 rows" in output
    assert "The sensor does not beat the last lab value" in output


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("nowhere.csv --target silicon", "'nowhere.csv' does not exist"),
        ("plant.csv --lab-delay 1h", "Give --target"),
        ("plant.csv --target silcon --lab-delay 1h", "silcon"),
        ("plant.csv --target silicon", "give --lab-delay"),
        ("plant.csv --target silicon --lab-delay 2", "write it with a unit"),
        ("plant.csv --target silicon --lab-delay 30d", "too few lab results"),
        ("reported.csv --target silicon --start soon", "'soon' is not a time"),
        ("reported.csv --target silicon --start 2030-01-01", "give a --start between them"),
        ("reported.csv --target silicon --start 2025-01-01T10:00", "too few lab results"),
        ("reported.csv --target silicon --timezone Mars/Olympus", "--timezone"),
        ("reported.csv --target silicon --tolerance nan", "not a number above zero"),
        ("reported.csv --target silicon --file time=", "no time column"),
        ("reported.csv --target silicon --out link.csv", "would overwrite reported.csv"),
        ("reported.csv --target silicon --out a --report a", "would overwrite a"),
        ("reported.csv --target silicon --report none/r.html", "there is no folder"),
    ],
)
def test_bad_input_gets_one_clear_message_and_writes_nothing(export, tmp_path, arguments, message):
    (tmp_path / "link.csv").hardlink_to("reported.csv")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert message in refused("backtest", *arguments.split())
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_help_loads_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "softsensor", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "click" in loaded
    assert not loaded & {"numpy", "pandas", "pydantic", "rich", "ray", "kafka", "yaml"}
    assert "backtest" in done.stdout
