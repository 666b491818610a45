import numpy as np
import pandas as pd
import pytest

from softsensor.demo.furnace import blast_furnace
from softsensor.formats.exports.plant_data import PlantData
from softsensor.formats.storage.model_file import load_model
from softsensor.models.metrics import rmse
from softsensor.offline.holdout import train_and_test
from softsensor.search.workers import InProcess
from softsensor.sensor.records import LabResult
from tests.offline.commands import cells, refused, run
from tests.sensors import furnace_events, furnace_settings


def table(rows, seed):
    """Independent rows, with no time column."""
    rng = np.random.default_rng(seed)
    a, b, idle = rng.uniform(-1, 1, (3, rows))
    y = 10 + 2 * a - b + np.sin(2 * a) + 0.05 * rng.normal(size=rows)
    return pd.DataFrame({"a": a, "b": b, "[red]idle\x1b[2J": idle, "y": y})


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("training")


@pytest.fixture(scope="module")
def untimed(folder):
    table(150, 0).to_csv(folder / "table.csv", index=False)
    options = "--target", "y", "--tolerance", "0.1", "--report", folder / "table.html"
    return run("train", folder / "table.csv", "--out", folder / "table.model", *options)


@pytest.fixture(scope="module")
def timed(folder):
    """The furnace's readings and its lab results, in a file each."""
    furnace = blast_furnace(720)
    furnace.drop(columns=["silicon", "reported"]).to_csv(folder / "readings.csv", index=False)
    furnace[["time", "silicon"]].dropna().to_csv(folder / "labs.csv", index=False)
    options = "--target", "silicon", "--labs", folder / "labs.csv", "--model", "kelm", "--seed", 3
    return run("train", folder / "readings.csv", "--out", folder / "furnace.model", *options)


def test_train_shows_held_out_errors_and_what_it_found(untimed):
    error, _, mape, r2, _, hits = cells(untimed, "Soft sensor")
    assert 0.03 < float(error) < 0.15
    assert float(mape.rstrip("%")) < 2
    assert float(r2) > 0.99
    assert int(hits.rstrip("%")) > 50
    assert "Hit rate ±0.1" in untimed
    assert (cells(untimed, "a")[1], cells(untimed, "b")[1]) == ("raises", "lowers")
    assert "Dead time" not in untimed


def test_a_tags_name_stays_text_in_the_terminal(untimed):
    assert "\x1b" not in untimed
    assert "[red]idle" in untimed


def test_the_saved_model_has_every_result_and_the_options(folder, untimed, timed):
    assert len(load_model(folder / "table.model")[0].examples) == 150
    model = load_model(folder / "furnace.model")[0].model
    assert (len(model.examples), model.settings.model, model.settings.seed) == (60, "kelm", 3)
    assert "Dead time" in timed


def test_predict_gives_each_row_its_estimate_whatever_the_columns_order(folder, untimed):
    fresh = table(300, 1)
    fresh.iloc[:, 2::-1].to_csv(folder / "fresh.csv", index=False)
    run("predict", folder / "table.model", folder / "fresh.csv", "--out", folder / "fresh.out")
    written = pd.read_csv(folder / "fresh.out")
    assert list(written["row"]) == list(range(1, 301))
    assert rmse(fresh["y"], written["estimate"]) < 0.15


def test_predict_does_not_depend_on_the_lab(folder, timed):
    furnace = blast_furnace(500, first=720)
    furnace.to_csv(folder / "later.csv", index=False)
    furnace.drop(columns=["silicon", "reported"]).to_csv(folder / "blind.csv", index=False)
    run("predict", folder / "furnace.model", folder / "later.csv", "--out", folder / "one.out")
    run("predict", folder / "furnace.model", folder / "blind.csv", "--out", folder / "many.out")
    one, many = (
        pd.read_csv(folder / name, parse_dates=["time"]) for name in ("one.out", "many.out")
    )
    pd.testing.assert_frame_equal(one, many, rtol=1e-5)
    assert list(one["time"]) == list(furnace["time"])
    assert (one["estimate"] - furnace["silicon"]).std() < 0.6 * furnace["silicon"].std()


def test_held_out_results_cannot_reach_the_model_that_is_scored_on_them():
    rows, labs = furnace_events(540)
    honest = train_and_test(
        PlantData(furnace_settings(), rows, labs, True, True, True, []), InProcess()
    )
    assert sum(lab.sampled > honest.learned_until for lab in labs) == 9
    labs = [
        LabResult(lab.sampled, lab.known, lab.value + 0.05 * (lab.sampled > honest.learned_until))
        for lab in labs
    ]
    altered = train_and_test(
        PlantData(furnace_settings(), rows, labs, True, True, True, []), InProcess()
    )
    np.testing.assert_array_equal(altered.estimates.estimate, honest.estimates.estimate)
    assert altered.engine.champion.examples.y.sum() == pytest.approx(
        honest.engine.champion.examples.y.sum() + 0.45
    )


def test_bad_input_gets_one_clear_message(folder, untimed, timed, monkeypatch):
    monkeypatch.chdir(folder)
    table(33, 0).to_csv("few.csv", index=False)
    table(9, 0).drop(columns="b").to_csv("narrow.csv", index=False)
    blast_furnace(9).drop(columns=["time", "reported"]).to_csv("timeless.csv", index=False)
    for arguments, message in {
        "train few.csv --target y --out new": "33 are usable",
        "train few.csv --target y --out few.csv": "would overwrite few.csv",
        "predict table.model narrow.csv --out new": "'b'",
        "predict table.model few.csv --out table.model": "would overwrite table.model",
        "predict few.csv table.csv --out new": "the model file few.csv",
        "predict furnace.model timeless.csv --out new": "no time column",
    }.items():
        assert message in refused(*arguments.split())
    assert not (folder / "new").exists()
