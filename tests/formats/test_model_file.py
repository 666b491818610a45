from dataclasses import replace

import numpy as np
import pytest

from softsensor.errors import SoftSensorError
from softsensor.formats.storage.codec import pack, unpack
from softsensor.formats.storage.model_file import ModelFile, load_model, save_model
from softsensor.sensor.starting import predict_only
from tests.sensors import furnace_events, furnace_settings, trained


@pytest.fixture(scope="module")
def model():
    settings = furnace_settings(model="auto", timezone="Asia/Tokyo", retrain={"every": "90min"})
    return trained(settings, *furnace_events(600)).champion


@pytest.fixture
def saved(model, tmp_path):
    save_model(tmp_path / "silicon.model", model, None)
    return tmp_path / "silicon.model"


def test_a_loaded_model_gives_the_same_estimates(model, saved):
    (loaded, _), (rows, _) = load_model(saved), furnace_events(100, first=700)
    assert loaded.model.settings.model_dump() == model.model.settings.model_dump()
    a, b = (predict_only(m).score(rows).estimates for m in (model, loaded))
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
    saved.write_bytes(saved.read_bytes().replace(b'"version":2', b'"version":9', 1))
    with pytest.raises(SoftSensorError, match=r"format version 9.*upgrade"):
        load_model(saved)


def test_a_model_that_no_longer_gives_its_estimates_is_refused(saved):
    stored = unpack(saved.read_bytes(), ModelFile)
    saved.write_bytes(pack(replace(stored, expected=stored.expected + 0.01)))
    with pytest.raises(SoftSensorError, match="no longer gives"):
        load_model(saved)


def test_a_new_model_file_is_private_and_one_that_was_shared_stays_so(model, saved):
    assert saved.stat().st_mode & 0o777 == 0o600
    saved.chmod(0o640)
    save_model(saved, model, None)
    assert saved.stat().st_mode & 0o777 == 0o640
