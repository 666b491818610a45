"""`SoftSensor` and `read_export`, used as a notebook would."""

import doctest
import re
from datetime import timedelta
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from softsensor import SoftSensor, SoftSensorError, read_export
from softsensor.demo.furnace import TAGS, blast_furnace
from softsensor.offline import soft_sensor
from tests.offline.commands import run

START = 600
NUMBERS = ["estimate", "lower", "upper"]
SETTINGS = {"target": "silicon", "model": "kelm", "running": {"tag": "blast_flow", "above": 2000}}


def assert_same(found, expected):
    pd.testing.assert_frame_equal(found, expected, rtol=0, atol=1e-5, check_freq=False)


@pytest.fixture(scope="module")
def table():
    """A change of ore, and faults that first show after the start."""
    table = blast_furnace(1100, change=650).set_index("time")
    table.iloc[700:720, 0] = -9999
    table.iloc[730:750, :8] = np.nan
    table.iloc[800:830, 2] = 0
    table.loc[table.index[864], "silicon"] *= 10
    table.loc[table.index[852], "reported"] = pd.Timestamp("2025-01-04", tz="UTC")  # at midnight
    return table


@pytest.fixture(scope="module")
def result(table):
    return SoftSensor(**SETTINGS).backtest(table, table.index[START])


@pytest.fixture(scope="module")
def saved(table, tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "silicon.model"
    SoftSensor(**SETTINGS).fit(table[:START]).save(path)
    return path


@pytest.fixture
def sensor(saved):
    return SoftSensor.load(saved)


def test_a_backtest_has_estimates_scores_tags_and_a_verdict(table, result, tmp_path):
    assert result.estimates.index.equals(table.index[START:])
    assert result.estimates["model"].nunique() > 1
    assert {"missing:blast_temp", "plant_down", "lab_suspect"} <= set(
        "|".join(result.estimates["reasons"]).split("|")
    )
    errors = (result.estimates["estimate"] - table["silicon"])[table["reported"] <= table.index[-1]]
    assert result.scores.loc["Soft sensor", "rmse"] == pytest.approx((errors**2).mean() ** 0.5)
    assert result.tags["importance"].sum() == pytest.approx(1)
    assert result.tags.loc["blast_temp", "dead_time"] < timedelta(hours=1)
    assert "The sensor beats the last lab value" in result.verdict
    result.to_html(str(tmp_path / "report.html"))
    assert result.verdict.splitlines()[0] in (tmp_path / "report.html").read_text()
    assert result._repr_html_().count("<") == 2


@pytest.mark.parametrize("seed", range(2))
def test_updates_in_any_batches_give_the_backtests_estimates(table, result, sensor, seed):
    cuts = np.random.default_rng(seed).integers(START, len(table), 30)
    cuts = np.unique([START, *cuts, 700, 701, 732, 733, 852, 853, len(table)])
    parts = [sensor.update(table[first:last]) for first, last in pairwise(cuts)]
    assert_same(pd.concat(parts), result.estimates)


def test_saving_and_loading_changes_nothing_even_while_a_retraining_runs(
    table, result, sensor, tmp_path
):
    decided = [pd.Timestamp(d.time, unit="s", tz="UTC") for d in result.report.decisions[1:]]
    cuts, parts = sorted({START, *table.index.searchsorted(decided), 815, len(table)}), []
    for first, last in pairwise(cuts):
        parts.append(sensor.update(table[first:last]))
        sensor.save(tmp_path / "partway.model")
        sensor = SoftSensor.load(tmp_path / "partway.model")
    assert_same(pd.concat(parts), result.estimates)


def test_saving_and_loading_changes_nothing_after_old_rows_are_merged(tmp_path):
    table = blast_furnace(82_000).set_index("time")
    table.loc[np.arange(len(table)) % 1200 > 0, ["silicon", "reported"]] = None
    sensor = SoftSensor("silicon", model="kelm", retrain={"every": "1000d"}).fit(table[:70_000])
    sensor.update(table[70_000:79_000])
    sensor.save(tmp_path / "partway.model")
    loaded = SoftSensor.load(tmp_path / "partway.model")
    assert len(loaded._engine.history_rows) < 70_000
    assert_same(loaded.update(table[79_000:]), sensor.update(table[79_000:]))


def test_the_command_line_and_read_export_give_the_same(table, result, tmp_path):
    export, out, start = tmp_path / "plant.csv", tmp_path / "out.csv", table.index[START]
    table.to_csv(export, sep=";", decimal=",", float_format="%.17g")
    (config := tmp_path / "sensor.yaml").write_text(str(SETTINGS))
    run("backtest", export, "--config", config, "--start", start, "--out", out)
    written = pd.read_csv(out, keep_default_na=False, na_values=dict.fromkeys(NUMBERS, ""))
    assert list(written) == list(result.estimates)
    np.testing.assert_allclose(written[NUMBERS], result.estimates[NUMBERS], atol=1e-7)
    assert list(written["reasons"]) == list(result.estimates["reasons"])
    read = SoftSensor.from_config(config).backtest(read_export(export), start)
    assert_same(read.estimates.rename_axis("time"), result.estimates)


def test_predict_learns_nothing_and_agrees_with_the_command(table, result, sensor, saved, tmp_path):
    later = table[START:700]
    predicted = sensor.predict(later)
    assert_same(sensor.predict(later.drop(columns=["silicon", "reported"])), predicted)
    assert_same(sensor.update(later), result.estimates[: len(later)])
    first = result.estimates["estimate"].iloc[0]
    assert predicted["estimate"].iloc[0] == pytest.approx(first, abs=1e-6)
    later.to_csv(tmp_path / "later.csv", float_format="%.17g")
    run("predict", saved, tmp_path / "later.csv", "--out", tmp_path / "out.csv")
    np.testing.assert_allclose(pd.read_csv(tmp_path / "out.csv")[NUMBERS], predicted[NUMBERS])
    assert sensor.predict(table[:50])["estimate"].notna().all()


@pytest.mark.parametrize(
    "form",
    [
        lambda table: table.reset_index(),
        lambda table: table.reset_index().astype({"time": str}),
        lambda table: table.set_axis(table.index.astype(str)),
        lambda table: table.reset_index().set_axis(table.index),
        lambda table: table.tz_convert("Asia/Tokyo"),
        lambda table: table.sample(frac=1, random_state=0),
        lambda table: table.iloc[:, ::-1].assign(remark="ok then", spare=1.0),
        lambda table: table.convert_dtypes(),
        lambda table: table.astype({"silicon": "Sparse[float]"}),
        lambda table: table.astype({"oxygen": object, "silicon": str}),
    ],
)
def test_a_table_in_another_form_gives_the_same_on_its_own_index(table, result, sensor, form):
    later = form(table[START:640])
    found = sensor.update(later)
    assert found.index.equals(later.index)
    assert_same(found.set_index("time", drop=False).sort_index(), result.estimates[:40])


def test_lab_results_may_come_apart_and_after_their_rows(table, result, sensor):
    rows, labs = table[list(TAGS)], table[["silicon", "reported"]].dropna()
    first = sensor.update(rows[START : START + 3])
    assert sensor.update(rows[:0], labs[50:51]).empty
    second = sensor.update(rows[START + 3 : 640], labs[51:54])
    assert_same(pd.concat([first, second]), result.estimates[:40])


def test_a_correction_beside_new_rows_hides_none_of_their_results(table, sensor):
    correction = pd.Series([0.5], table.index[588:589])
    sensor.update(table[START:660], labs=correction)
    learned = {entry.sampled: entry.value for entry in sensor._engine.lab_entries}
    assert learned[table.index[588].timestamp()] == 0.5
    assert learned[table.index[636].timestamp()] == table["silicon"].iloc[636]


def test_a_late_result_may_come_on_a_line_of_its_own(table, result, sensor):
    first = sensor.update(table[START : START + 3].assign(silicon=np.nan))
    line = table[START : START + 1][["silicon", "reported"]]
    second = sensor.update(pd.concat([line, table[START + 3 : 640]])[list(table)])
    assert_same(pd.concat([first, second[1:]]), result.estimates[:40])


def test_a_result_with_no_reported_time_takes_the_usual_delay_in_any_batch(table, sensor, saved):
    later, other = table[START:640].copy(), SoftSensor.load(saved)
    later.loc[later.index[12], "reported"] = pd.NaT
    assert_same(
        pd.concat([sensor.update(later[at : at + 1]) for at in range(40)]), other.update(later)
    )


def test_update_warns_if_it_cannot_know_when_results_came(table):
    plain = table.drop(columns="reported")
    with pytest.warns(UserWarning, match="no `lab_delay`"):
        SoftSensor(**SETTINGS).fit(plain[:START]).update(plain[START:620])


def test_a_backtests_inputs_make_fit_agree_on_a_tag_that_moves_only_later(table):
    table = table[:640].assign(spare=np.maximum(np.arange(640) - START, 0) ** 0.5)
    result = SoftSensor(**SETTINGS).backtest(table, START)
    assert "spare" in result.inputs
    sensor = SoftSensor(**SETTINGS, inputs=result.inputs).fit(table[:START])
    assert_same(sensor.update(table[START:]), result.estimates)


def test_a_loaded_sensor_chooses_its_inputs_afresh(table, sensor):
    assert "oxygen" not in sensor.fit(table[:START].drop(columns="oxygen")).inputs


def test_single_rows_pass_through_the_repeated_autumn_hour():
    table = blast_furnace(640, start=pd.Timestamp("2025-10-23T21:00Z").timestamp()).set_index(
        "time"
    )
    local = table.drop(columns="reported").tz_convert("Europe/Berlin").tz_localize(None)
    sensor = SoftSensor(**SETTINGS, timezone="Europe/Berlin", lab_delay="1h").fit(local[:START])
    found = pd.concat([sensor.update(local[at : at + 1]) for at in range(START, 640)])
    assert local.index.duplicated().sum() == 12
    assert list(found["time"]) == list(table.index[START:])


def test_what_if_gives_the_settled_change(table, sensor):
    latest = table.iloc[START - 1][list(TAGS)].astype(float)
    steady = pd.DataFrame(
        [latest] * 400, pd.date_range(table.index[START - 1], periods=400, freq="1s")
    )
    moved = steady.assign(coal_rate=latest["coal_rate"] + 1)
    before, after = (sensor.predict(t)["estimate"].iloc[0] for t in (steady, moved))
    assert sensor.what_if({"coal_rate": +1}) == pytest.approx(after - before, abs=1e-5)
    assert 0.008 < sensor.what_if({"coal_rate": +1}) < 0.03  # the furnace's gain is about 0.016
    assert sensor.what_if({}) == 0


def test_a_table_without_times_is_fitted_and_updated():
    x = np.random.default_rng(0).uniform(-1, 1, (200, 2))
    table = pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "y": 5 + x[:, 0] + x[:, 1] ** 2})
    sensor = SoftSensor("y", model="kelm").fit(table[:150])
    found = pd.concat([sensor.update(table[150:160]), sensor.update(table[160:])])
    assert list(found["row"]) == list(range(151, 201))
    assert (found["estimate"] - table["y"]).abs().max() < 0.05


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda s, t: s.update(t[START - 1 :]), "has had rows up to"),
        (lambda s, t: s.update(t[START:].drop(columns="oxygen")), "no column 'oxygen'"),
        (lambda s, t: s.update(t[START:].tz_localize(None)), "zone"),
        (lambda s, t: s.update(t[START:][list(TAGS)].reset_index(drop=True)), "has no times"),
        (lambda s, t: s.update(t[START:].to_numpy()), "give a DataFrame"),
        (lambda s, t: s.update(t[START:].rename(columns={"basicity": "oxygen"})), "2 columns"),
        (lambda s, t: s.update(t[START:], ray="nowhere"), "no Ray address"),
        (lambda s, t: s.fit(t[:100]), "too few lab results"),
        (lambda s, t: s.fit(t[:0]), "is empty"),
        (lambda s, t: s.fit("nowhere.csv"), "cannot be read"),
        (lambda s, t: s.backtest(t.drop(columns="reported")), "`lab_delay`"),
        (lambda s, t: s.backtest(t, "soon"), "'soon' is not a time"),
        (lambda s, t: s.backtest(t, tolerances=[-1]), "above zero"),
        (lambda s, t: s.save(None), "give a file's path"),
        (lambda s, t: s.update(t[-1:].shift(freq="36500D")), "far in the future"),
        (lambda s, t: s.what_if({"coal": 1}), "did you mean 'coal_rate'"),
        (lambda s, t: s.what_if({"coal_rate": "up"}), "should be a number"),
        (lambda s, t: s.save("no/such/folder.model"), "cannot write"),
        (lambda s, t: SoftSensor.load("nowhere.model"), "cannot read"),
        (lambda s, t: SoftSensor("silicon").update(t), "call `fit` first"),
        (lambda s, t: SoftSensor("silicon", lab_dely="2h"), "did you mean 'lab_delay'"),
        (lambda s, t: SoftSensor("silicon", lab_delay=2), "^lab_delay: .*with a unit"),
        (lambda s, t: SoftSensor("a", inputs=["a"]), "^the target 'a' cannot"),
        (lambda s, t: SoftSensor(), "^target: this is required"),
    ],
)
def test_a_mistake_is_one_clear_error_and_changes_nothing(
    table, sensor, saved, tmp_path, call, message
):
    with pytest.raises(SoftSensorError, match=message):
        call(sensor, table)
    sensor.save(tmp_path / "after.model")
    assert (tmp_path / "after.model").read_bytes() == saved.read_bytes()


def test_an_interrupted_update_changes_nothing(table, result, sensor):
    def impatient(share):
        if share > 0.3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        sensor.update(table[START:], progress=impatient)
    assert_same(sensor.update(table[START:700]), result.estimates[:100])


class TestReadExport:
    def test_a_wide_export(self, tmp_path):
        (path := tmp_path / "wide.csv").write_text(
            "Zeit;Fluss;Sorte;Tot;SI\n13.03.2026 08:00;1,5;a;Bad;\n13.03.2026 08:01;Bad;b;Bad;0,4\n"
        )
        table = read_export(str(path), timezone="Europe/Berlin")
        assert table.index[1] == pd.Timestamp("2026-03-13T07:01Z")
        assert list(table) == ["Fluss", "Sorte", "SI"] and list(table.pop("Sorte")) == ["a", "b"]
        np.testing.assert_array_equal(table, [[1.5, np.nan], [np.inf, 0.4]])
        assert "wide.csv: left out Tot: no numbers" in table.attrs["notes"]

    def test_a_long_export_is_put_on_a_grid(self, tmp_path):
        (path := tmp_path / "long.csv").write_text(
            "time,tag,value,quality\n2026-03-13 08:00:10,A,1,Good\n2026-03-13 08:00:50,B,2,Good\n"
            "2026-03-13 08:01:20,A,3,Bad\n"
        )
        table = read_export(path, period="1min")
        assert list(table.index.strftime("%H:%M%z")) == ["08:01", "08:02"]
        np.testing.assert_array_equal(table[["A", "B"]], [[1, 2], [np.inf, np.nan]])
        assert list(table["sampled"].dt.strftime("%M:%S")) == ["00:50", "01:20"]

    @pytest.mark.parametrize("shape", ["wide", "long"])
    def test_lab_statuses_and_sampling_times_act_as_in_the_file(self, tmp_path, shape):
        table = blast_furnace(560).drop(columns="reported")
        table["status"] = table["silicon"].notna().map({True: "Approved", False: None})
        table.loc[516, ["silicon", "status"]] = 0.55, "Rejected"
        if shape == "long":
            table = table.melt(["time", "status"], var_name="tag").dropna(subset="value")
            table.loc[table["tag"] != "silicon", "status"] = "Good"
            table["time"] -= pd.to_timedelta(pd.factorize(table["tag"])[0] * 7, unit="s")
        table.to_csv(path := tmp_path / "export.csv", index=False)
        sensor = SoftSensor("silicon", model="kelm", lab_delay="30min", period="5min")
        direct, read = (sensor.backtest(t, 480) for t in (path, read_export(path, period="5min")))
        np.testing.assert_allclose(
            read.estimates["estimate"], direct.estimates["estimate"], atol=1e-6
        )
        assert_same(read.scores, direct.scores)
        if shape == "long":
            first, last = table["time"].quantile([0.9, 1.0]).dt.floor("5min")
            sensor.fit(table[table["time"] <= first])
            later = table[(table["time"] > first) & (table["time"] <= last)]
            assert sensor.update(later[later["tag"] != "oxygen"])["estimate"].notna().all()

    def test_an_ambiguous_one_names_the_keyword_that_decides(self, tmp_path):
        (path := tmp_path / "dates.csv").write_text(
            "time,A\n01/02/2026 08:00,1\n01/02/2026 09:00,2\n"
        )
        with pytest.raises(SoftSensorError, match="pass date_order="):
            read_export(path)
        assert read_export(path, date_order="dmy").index[0].month == 2
        with pytest.raises(SoftSensorError, match="did you mean 'date_order'"):
            read_export(path, dateorder="dmy")


def test_the_docstrings_example_runs():
    assert doctest.testmod(soft_sensor) == (0, 5)


def test_the_notebook_guide_runs_in_under_15_lines(tmp_path, monkeypatch, capsys):
    page = (Path(__file__).parents[2] / "docs/guides/notebook.md").read_text("utf-8")
    export, guide, *later = re.findall("```python\n(.*?)```", page, re.DOTALL)
    assert len(guide.splitlines()) < 15
    monkeypatch.chdir(tmp_path)
    names = {}
    for code in (export, guide, *later):
        exec(code, names)
    assert "The sensor beats the last lab value" in capsys.readouterr().out
    assert SoftSensor.load("silicon.model").inputs == tuple(TAGS)
