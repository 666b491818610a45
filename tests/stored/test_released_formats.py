"""What released versions stored must open whole. Never write those files again: add new ones.

All come from the simulated furnace, and were written by the release itself. Between them, the
files `learning`, `frozen` and `settings` of version 1 have every stored field off its default.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from softsensor import SoftSensor
from softsensor.arrays import Rows
from softsensor.demo.furnace import TAGS, blast_furnace
from softsensor.formats.storage.codec import pack, read_tree, unpack
from softsensor.formats.storage.migrations import VERSION
from softsensor.formats.storage.model_file import ModelFile
from softsensor.sensor.engine import Engine
from softsensor.sensor.reconfigure import reconfigure
from softsensor.sensor.records import LabResult
from softsensor.sensor.replay import replay
from softsensor.sensor.settings import SensorSettings
from softsensor.sensor.state import Snapshot
from softsensor.service.state.store import Checkpoint
from tests.sensors import train
from tests.states import store_in

KEPT = Path(__file__).parent
NEW_REASONS = "no_past", "wide_interval", "clearing"
MOVED_SINCE_1 = {
    "state.memory.inputs": "state.inputs",
    "state.memory.off": "state.inputs.off",
    "state.memory.waiting": "state.waiting_labs",
    "state.memory.window_from": "state.window_start",
    "state.memory": "state.history",
    "state.roster.promised": "state.registry.previous_rmse",
    "state.roster.watched": "state.registry.checks_done",
    "state.roster": "state.registry",
    "state.track": "state.monitor.calibration",
    "state.uptime": "state.monitor.restart",
    "state.latest": "state.monitor.latest",
    ".familiarity.": ".novelty.",
    ".dynamics.": ".features.",
    ".insights.": ".effects.",
    "merger.waiting": "merger.waiting.table",
    ".doubted": ".doubted.table",
}


@pytest.fixture
def folder(tmp_path):
    return Path(shutil.copytree(KEPT / "version-1", tmp_path / "stored"))


@pytest.fixture(scope="module")
def expected():
    return json.loads((KEPT / "version-1/estimates.json").read_text())


def leaves(tree, path=""):
    if isinstance(tree, dict | list) and tree:
        for key, branch in tree.items() if isinstance(tree, dict) else enumerate(tree):
            yield from leaves(branch, f"{path}.{key}")
    else:
        yield path, tree


def assert_all_there(old, opened):
    """Every value that version 1 stored is in what has been opened."""
    new = dict(leaves(read_tree(pack(opened))[0]))
    for path, value in leaves(old):
        for before, now in MOVED_SINCE_1.items():
            path = path.replace(before, now)
        if path.endswith(".ensemble.projection"):  # it has been multiplied into the layer
            projection = value
            continue
        if path.endswith(".ensemble.layer.weights"):
            value = projection @ value
        widened = path.endswith((".table", ".published"))
        found = new[path][:, : value.shape[1]] if widened else new[path]
        np.testing.assert_array_equal(found, value, path, strict=isinstance(value, np.ndarray))


def assert_estimates(found, expected, names=("estimate",)):
    """Version 1 gave all rows one width. Each now has its own, around that."""
    width, then = (
        np.subtract(one["upper"], one["lower"])
        for one in (vars(found) if hasattr(found, "times") else found, expected)
    )
    assert 0.7 < np.nanmedian(width / then) < 1.4
    for name in names:
        np.testing.assert_allclose(getattr(found, name), expected[name], rtol=0, atol=1e-4)
    assert list(found.model) == expected["model"]


@pytest.mark.parametrize("name", ["silicon", "learning", "frozen"])
def test_every_value_in_a_state_is_there_before_and_after_it_is_written_again(folder, name):
    store = store_in(folder, name)
    with store.database.transaction(write=False) as tables:
        kinds = "state", "stream", "rows", "raw", "profile", "model", "decision", "published"
        old = {kind: [read_tree(blob)[0] for blob in tables.fetch(kind)] for kind in kinds}
        labs = [json.loads(entry) for entry in tables.labs()]
    (state,), (stream,), (profile,) = old["state"], old["stream"], old["profile"]
    snapshot = {"state": state, "labs": labs, "models": old["model"]}
    snapshot["profile"] = None if state["memory"].pop("profile_void") else profile
    for kind in ("rows", "raw"):
        blocks = old[kind]
        snapshot[kind] = {
            key: np.concatenate([block[key] for block in blocks]) for key in blocks[0]
        }
    for version in (1, VERSION):
        with store.database.transaction(write=False) as tables:
            assert tables.version == version
        assert_all_there({"snapshot": snapshot, "stream": stream}, opened := store.load())
        assert_all_there(old["decision"], store.decisions())
        assert_all_there(
            old["published"][0], store.published()[: len(old["published"][0]["times"])]
        )
        store.save(opened)


@pytest.mark.parametrize("name", ["silicon", "settings", "untimed"])
def test_every_value_in_a_model_file_is_there(name):
    data = (KEPT / f"version-1/{name}.model").read_bytes()
    assert_all_there(read_tree(data)[0], unpack(data, ModelFile))


@pytest.mark.parametrize("name", ["learning", "frozen"])
def test_a_state_goes_on_as_the_release_went_on(folder, expected, name):
    snapshot = store_in(folder, name).load().snapshot
    sensor = Engine(reconfigure(snapshot, snapshot.state.settings))
    found = sensor.score(Rows(*map(np.array, expected["later"].values()))).estimates
    assert_estimates(found, expected[name])
    amiss = map(tuple.__add__, found.reasons, found.notes)
    assert [set(words) - set(NEW_REASONS) for words in amiss] == [
        *map(set, expected[name]["reasons"])
    ]


def test_files_with_default_settings_give_the_estimates_that_they_gave(folder):
    then = json.loads((folder / "expected.json").read_text())
    rows = Rows(np.array(then["times"]), np.array(then["values"]))
    snapshot = store_in(folder).load().snapshot
    found = Engine(reconfigure(snapshot, SensorSettings(target="silicon"))).score(rows).estimates
    np.testing.assert_allclose(found.estimate, then["live"][0], atol=1e-4)
    table = pd.DataFrame(rows.values, pd.to_datetime(rows.times, unit="s"), list(TAGS))
    predicted = SoftSensor.load(folder / "silicon.model").predict(table)
    np.testing.assert_allclose(predicted["estimate"], then["from_model"], atol=1e-4)


def test_a_state_that_has_no_rows_yet_opens(folder):
    stored = store_in(folder, "empty").load()
    blank = Snapshot.blank(stored.snapshot.state.settings)
    assert pack(stored) == pack(Checkpoint(blank, stored.stream))


def test_model_files_give_the_estimates_that_they_gave(folder, expected):
    times, values = expected["later"].values()
    table = pd.DataFrame(values, pd.to_datetime(times, unit="s", utc=True), list(TAGS)[:6])
    sensor = SoftSensor.load(folder / "settings.model")
    assert_estimates(sensor.predict(table), expected["settings.model"])
    updated = sensor.update(table)["estimate"]
    np.testing.assert_allclose(updated, expected["settings.model"]["estimate"], rtol=0, atol=1e-4)
    sensor.save(folder / "again.model")
    assert_estimates(
        SoftSensor.load(folder / "again.model").predict(table), expected["settings.model"]
    )
    table = pd.DataFrame(expected["untimed.model"]["values"], columns=list(TAGS)[:6])
    found = SoftSensor.load(folder / "untimed.model").predict(table)
    assert_estimates(found, expected["untimed.model"])


@pytest.mark.filterwarnings("ignore:with no `lab_delay`")
def test_a_model_file_goes_on_learning_until_a_new_model_beats_it(folder):
    sensor = SoftSensor.load(folder / "silicon.model")
    table = blast_furnace(2600, first=6000)
    table["silicon"] += 0.06 + 0.002 * (table["blast_temp"] - table["blast_temp"].mean())
    early, late = table[:200], table[200:]
    fixed, learning = sensor.predict(early), sensor.update(early)
    errors = [(one["estimate"] - early["silicon"])[100:].abs().mean() for one in (fixed, learning)]
    assert errors[1] < 0.7 * errors[0] and learning["model"].nunique() == 1
    sensor.save(folder / "again.model")
    found = sensor.update(late)
    assert found["model"].iloc[-1] > learning["model"].iloc[-1]
    again = SoftSensor.load(folder / "again.model").update(late)
    np.testing.assert_allclose(again["estimate"], found["estimate"], atol=1e-4)


def test_a_state_goes_on_learning_until_a_new_model_beats_it(folder):
    snapshot = store_in(folder).load().snapshot
    sensor = Engine(reconfigure(snapshot, SensorSettings(target="silicon")))
    old, table = sensor.champion, blast_furnace(1500, first=6000)
    times, learned = sensor.time + sensor.period * np.arange(1, 1501), len(old.examples)
    values = table["silicon"] + 0.002 * (table["blast_temp"] - table["blast_temp"].mean())
    sensor.add_labs(
        [LabResult(t, t + 3600, v) for t, v in zip(times, values, strict=True) if v == v]
    )
    rows = Rows(times, table[list(sensor.settings.inputs)].to_numpy())
    sensor.score(rows[:100])
    assert sensor.champion is old and len(old.examples) > learned
    assert not len(old.model.tuned.ensemble.steps.height)
    replay(sensor, rows, train)
    assert len(sensor.champion.model.tuned.ensemble.steps.height)


def test_a_sensor_of_version_2_that_was_saved_during_a_retraining_goes_on():
    then = pd.read_csv(KEPT / "version-2/estimates.csv")
    sensor = SoftSensor.load(KEPT / "version-2/partway.model")
    found = sensor.update(blast_furnace(len(then), first=then["row"][0]))
    assert_estimates(found, then.to_dict("list"), ("estimate", "lower", "upper"))
