"""Inputs that name a grade, in tables and in rows, on a simulated plant."""

import json
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from softsensor import SoftSensor, read_export
from softsensor.errors import SoftSensorError
from softsensor.formats.exports.plant_data import read_plant_data
from softsensor.formats.messages.decode import ReadingDecoder
from softsensor.formats.messages.encode import reading_messages
from softsensor.formats.messages.presets import MessageFormat
from softsensor.sensor.engine import Engine
from softsensor.sensor.records import BAD
from softsensor.sensor.replay import replay
from softsensor.sensor.settings import Capacity, SensorSettings
from softsensor.sensor.state import Snapshot
from softsensor.sensor.words import LONGEST, is_word, word_code
from tests.made_plants import response, wander
from tests.sensors import train

NAMES = np.array(["PP-101", "PP 205/b", "Güte 3", "rHD"])
ROWS, HISTORY, EVERY = 2000, 1200, 8


def plant(new_from=ROWS):
    """Three grades with their own levels and gains, and a fourth from some row on."""
    rng = np.random.default_rng(0)
    grade = np.repeat(np.cumsum(rng.integers(1, 3, 40)) % 3, rng.integers(50, 90, 40))[:ROWS]
    grade[new_from:] = 3
    a, b = wander(rng, ROWS, 2).T
    level, gain = np.array([[0, 2, -1.5, 7], [1, 0.3, 1.4, 0.8]])[:, grade]
    truth = response(10 + level + gain * a - 0.5 * b, 1, 2)
    lab = np.where(np.arange(ROWS) % EVERY, np.nan, truth + 0.05 * rng.normal(size=ROWS))
    times = pd.date_range("2025-01-01", periods=ROWS, freq="30min", tz="UTC", name="time")
    return pd.DataFrame({"a": 50 + a, "b": 20 + b, "grade": NAMES[grade], "y": lab}, times), truth


def sensor(**settings):
    return SoftSensor("y", lab_delay="1h", **{"model": "kelm", **settings})


def rmse(estimates, truth):
    return float(np.sqrt(np.mean((estimates["estimate"].to_numpy() - truth) ** 2)))


@pytest.fixture(scope="module")
def as_text():
    return sensor().fit(plant()[0][:HISTORY]).predict(plant()[0])


@pytest.mark.parametrize("model", ["auto", "ensemble"])
def test_a_text_tag_is_as_good_as_switches_made_by_hand(model):
    table, truth = plant()
    text, by_hand, without = (
        rmse(sensor(model=model).fit(one[:HISTORY]).predict(one[HISTORY:]), truth[HISTORY:])
        for one in (table, pd.get_dummies(table, dtype=float), table.drop(columns="grade"))
    )
    assert text < min(1.15 * by_hand, without / 3)


def test_numeric_codes_are_a_category_once_that_is_set(as_text):
    table, truth = plant()
    table["grade"] = table["grade"].map(dict(zip(NAMES, [7, 1e6, 0.1, 3], strict=True)))
    coded = sensor(tags={"grade": {"kind": "category"}}).fit(table[:HISTORY]).predict(table)
    assert rmse(coded, truth) == pytest.approx(rmse(as_text, truth), rel=0.1)
    assert (coded["quality"] == "good").mean() > 0.9


@pytest.mark.parametrize("form", ["csv", "parquet", "long", "on change", "spelling"])
def test_a_file_gives_what_the_table_gives(as_text, tmp_path, form):
    table, path = plant()[0], tmp_path / "plant.csv"
    if form == "parquet":
        table.astype({"grade": "category"}).to_parquet(path := tmp_path / "plant.parquet")
    elif form == "long":
        table.reset_index().melt("time", var_name="tag").dropna().to_csv(path, index=False)
    elif form == "on change":
        table.assign(grade=table["grade"].where(table["grade"] != table["grade"].shift())).to_csv(
            path
        )
    elif form == "spelling":
        table.iloc[::5, 2] = " " + table["grade"][::5].str.upper()
        table.to_csv(path)
    else:
        table.to_csv(path, sep=";", decimal=",")
    read = read_export(path)
    assert set(read["grade"].dropna().str.upper()) == set(np.char.upper(NAMES[:3]))
    found = sensor(inputs=["a", "b", "grade"]).fit(read[:HISTORY]).predict(path)
    np.testing.assert_allclose(found["estimate"], as_text["estimate"], atol=1e-3)


@pytest.mark.parametrize("names", [["101", "102", "103X"], ["None", "Low", "High"]])
def test_names_that_look_like_numbers_or_like_nothing_are_grades(as_text, names):
    table, truth = plant()
    table["grade"] = table["grade"].map(dict(zip(NAMES, names, strict=False)))
    found = sensor().fit(table[:HISTORY]).predict(table)
    assert rmse(found, truth) == pytest.approx(rmse(as_text, truth), rel=0.1)


def test_a_new_remark_is_only_noted():
    table = plant()[0].assign(remark=None)
    table.iloc[[0, 310, 620, 905, 1300], -1] = ["start", "pump swap", "audit", "rain", "new shift"]
    found = sensor().fit(table[:HISTORY]).update(table[HISTORY:1500])[100:]
    assert found["notes"].str.contains("unfamiliar:remark").all()
    assert found["quality"].eq("good").mean() > 0.9


def test_rows_without_times_do_not_hold_each_others_quality():
    table = plant()[0][::EVERY].reset_index(drop=True)
    later = table[200:210].copy()
    later.loc[203, "grade"] = "new"
    found = SoftSensor("y", model="kelm").fit(table[:200]).predict(later)
    assert found["reasons"].str.contains("unfamiliar:grade").tolist() == [
        row == 3 for row in range(10)
    ]
    assert not found["reasons"].str.contains("clearing").any()


def test_messages_give_the_rows_that_the_table_gives():
    data, layout = read_plant_data(plant()[0][:300], SensorSettings(target="y")), MessageFormat()
    tags = data.settings.inputs
    sent = [value for *_, value in reading_messages(data.rows, tags, layout, True, data.words)]
    assert json.loads(sent[0])["grade"] in NAMES
    records = [
        SimpleNamespace(offset=at, timestamp=0, key=None, value=one) for at, one in enumerate(sent)
    ]
    readings, refusals = ReadingDecoder(layout, tags).decode(records, 2e9)
    assert not refusals
    np.testing.assert_array_equal(readings.values, data.rows.values.ravel())


def test_a_new_grade_is_uncertain_and_then_learned():
    table, truth = plant(new_from=1300)
    found = sensor().fit(table[:HISTORY]).update(table[HISTORY:])
    assert (found["quality"][:100] == "good").mean() > 0.9
    assert found["reasons"][100:200].str.contains("unfamiliar:grade").all()
    assert not found["reasons"].str.contains("lab_provisional").any()
    assert found["quality"][-150:].eq("good").mean() > 0.9
    assert rmse(found[-150:], truth[-150:]) < 0.15


def test_a_sensor_with_no_history_finds_its_category_and_keeps_it_through_thinning():
    table, truth = plant()
    table = pd.concat([table] * 3).set_axis(pd.date_range("2025", periods=3 * ROWS, freq="30min"))
    table.iloc[np.arange(len(table)) % 40 != 0, 3] = np.nan
    data = read_plant_data(table, SensorSettings(target="y", model="kelm"))
    engine = Engine(Snapshot.blank(data.settings), capacity=Capacity(history_cells=6000))
    engine.add_labs(data.labs)
    estimates = replay(engine, data.rows, train)[0].estimates
    assert len(engine.history_rows) < len(table) - 500
    assert len(np.unique(engine.history_rows.values[:, 2])) == 3
    assert np.sqrt(np.mean((estimates.estimate[-1000:] - truth[-1000:]) ** 2)) < 0.3


def test_a_status_in_place_of_a_grade_or_of_a_number_is_missing():
    table = plant()[0].astype({"a": object})
    fitted = sensor().fit(table[:HISTORY])
    right = fitted.predict(table[HISTORY : HISTORY + 40])
    table.iloc[HISTORY + 10, 2], table.iloc[HISTORY + 20, 0] = "I/O Timeout", "Shutdown"
    found = fitted.predict(table[HISTORY : HISTORY + 40])
    assert found["reasons"].iloc[[10, 20]].tolist() == ["missing:grade", "missing:a"]
    assert np.abs(found["estimate"] - right["estimate"]).max() < 0.5
    assert (
        fitted.predict(table[HISTORY + 20 : HISTORY + 21])["reasons"]
        .str.contains("missing:a")
        .all()
    )


def test_an_identifier_is_no_input_and_a_category_has_no_gain():
    table = plant()[0][:HISTORY].assign(batch=[f"B{row // 20}" for row in range(HISTORY)])
    fitted = sensor().fit(table)
    assert fitted.inputs == ("a", "b", "grade")
    assert any("batch: its words seldom come back" in note for note in fitted.notes)
    with pytest.raises(SoftSensorError, match="grade is a category"):
        fitted.what_if({"grade": 1})


def test_any_text_has_a_code_that_survives_storage_or_is_bad():
    rng = np.random.default_rng(0)
    texts = ["x" + "".join(map(chr, rng.integers(33, 0xE000, 6))) for _ in range(2000)]
    codes = np.array(list(map(word_code, texts)))
    assert is_word(codes).all() and (codes.astype(np.float32) == codes).all()
    assert len(set(codes)) == len(set(texts))
    for text in [
        "",
        "--",
        "Bad Input",
        "#N/A",
        "#DIV/0!",
        "NaN",
        "12,5",
        "<0.05",
        "x" * (LONGEST + 1),
    ]:
        assert word_code(text) == BAD
