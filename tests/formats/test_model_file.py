from dataclasses import replace

import numpy as np
import pytest

from softsensor.errors import SoftSensorError
from softsensor.formats.storage.codec import pack, unpack
from softsensor.formats.storage.model_file import ModelFile, load_model, save_model
from softsensor.sensor.engine import Engine
from tests.sensors import furnace_events, furnace_settings, trained


@pytest.fixture(scope="module")
def model():
    settings = furnace_settings(model="auto", timezone="Asia/Tokyo", retrain={"every": "90min"})
    return trained(settings, *furnace_events(600)).model


@pytest.fixture
def saved(model, tmp_path):
    save_model(model, tmp_path / "silicon.model")
    return tmp_path / "silicon.model"


def test_a_loaded_model_gives_the_same_estimates(model, saved):
    loaded, (rows, _) = load_model(saved), furnace_events(100, first=700)
    assert loaded.settings == model.settings
    a, b = (Engine.from_model(m).score(rows) for m in (model, loaded))
    assert np.isfinite(a.lower).all()
    np.testing.assert_array_equal([a.estimate, a.lower], [b.estimate, b.lower])


def test_any_damage_is_a_clear_error(saved):
    whole, rng = saved.read_bytes(), np.random.default_rng(0)
    for at in [0, 12, 30, *rng.integers(len(whole), size=20)]:
        for damaged in (whole[:at], whole[:at] + bytes([whole[at] ^ 0x55]) + whole[at + 1 :]):
            saved.write_bytes(damaged)
            with pytest.raises(SoftSensorError, match=r"silicon\.model (is damaged|was not)"):
                load_model(saved)


def test_a_newer_format_is_refused(saved):
    saved.write_bytes(saved.read_bytes().replace(b'"version":1', b'"version":2', 1))
    with pytest.raises(SoftSensorError, match=r"format version 2.*upgrade"):
        load_model(saved)


def test_a_model_that_no_longer_gives_its_estimates_is_refused(saved):
    stored = unpack(saved.read_bytes(), ModelFile)
    saved.write_bytes(pack(replace(stored, expected=stored.expected + 0.01)))
    with pytest.raises(SoftSensorError, match="no longer gives"):
        load_model(saved)
