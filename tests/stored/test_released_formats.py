"""What released versions stored must open whole. Never write these files again: add new ones.

Each was made from the first 480 rows of the simulated furnace. The state then scored 120 more.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from softsensor.arrays import Rows
from softsensor.formats.storage.model_file import load_model
from softsensor.sensor.engine import Engine
from softsensor.sensor.records import Decision, Estimates
from softsensor.sensor.settings import SensorSettings
from softsensor.service.state.store import Store, restore


@pytest.fixture(params=["version-1"])
def folder(request, tmp_path):
    return Path(shutil.copytree(Path(__file__).parent / request.param, tmp_path / "stored"))


@pytest.fixture
def expected(folder):
    found = json.loads((folder / "expected.json").read_text())
    return found | {"rows": Rows(np.array(found["times"]), np.array(found["values"]))}


def test_a_model_file_gives_the_estimates_that_it_gave(folder, expected):
    estimates = Engine.from_model(load_model(folder / "silicon.model")).score(expected["rows"])
    np.testing.assert_allclose(estimates.estimate, expected["from_model"], atol=1e-4)


def test_a_state_folder_goes_on_where_it_stopped(folder, expected):
    store = Store(folder, "silicon")
    stored, stream = store.load()
    sensor = restore(SensorSettings(target="silicon"), stored)
    assert stream.offsets == expected["offsets"]
    assert sensor.status().lab_results == expected["lab_results"]
    assert [d.outcome for d in store.read("decision", Decision)] == expected["decisions"]
    assert len(Estimates.join(store.read("published", Estimates))) == 120
    estimates = sensor.score(expected["rows"])
    np.testing.assert_allclose([estimates.estimate, estimates.upper], expected["live"], atol=1e-4)
