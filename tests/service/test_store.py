import shutil
import sqlite3
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest

from softsensor.errors import SoftSensorError
from softsensor.sensor.records import Estimates
from softsensor.service.state.store import Store, published, restore
from tests.sensors import furnace_settings
from tests.serving import LIVE, LIVE_LABS, SAME, expected, first_sensor, first_store


@pytest.fixture
def store(tmp_path):
    store = Store(tmp_path, "silicon")
    shutil.copy(first_store().path, store.path)
    return store


def log_of(store, since=0.0, until=np.inf):
    return published(SimpleNamespace(state=store.path.parent), store.name, since, until)


def test_a_sensor_restored_after_any_checkpoint_goes_on_as_if_never_stopped(store):
    sensor = first_sensor()
    sensor.add_labs(LIVE_LABS)
    for at in range(0, 300, 5):
        estimates = sensor.score(LIVE[at : at + 5])
        store.save(sensor.checkpoint(), published=estimates)
        if at % 70 == 0:
            sensor = restore(furnace_settings(), store.load()[0])
    truth, log = expected(LIVE[:300], LIVE_LABS), log_of(store)
    np.testing.assert_allclose(log.estimate, truth.estimate, rtol=0, atol=SAME)
    assert log.reasons == truth.reasons
    assert log_of(store, LIVE.times[7], LIVE.times[9]).times.tolist() == LIVE.times[7:10].tolist()
    assert len(store.read("published", Estimates)) < 5


def test_the_file_stops_growing(store, monkeypatch):
    monkeypatch.setattr("softsensor.service.state.store.PUBLISHED_BYTES", (50_000, 10**9))
    changes, day, sizes = first_sensor().checkpoint(), expected(LIVE[:288]), []
    for number in range(240):
        times = day.times + number * 86400
        store.save(changes, published=Estimates(**vars(day) | {"times": times}))
        sizes.append(store.path.stat().st_size)
    assert sizes[-1] < 1.05 * sizes[120] and 90 <= len(log_of(store)) / 288 < 100


def test_a_full_disk_is_said_plainly_and_harms_nothing(store, monkeypatch):
    connect, before, sensor = sqlite3.connect, store.path.read_bytes(), first_sensor()

    def cramped(*arguments, **options):
        db = connect(*arguments, **options)
        db.execute("PRAGMA max_page_count = 1")  # no more pages than it has
        return db

    monkeypatch.setattr(sqlite3, "connect", cramped)
    estimates = sensor.score(LIVE)
    with pytest.raises(SoftSensorError, match=r"disk is full.*free space"):
        store.save(sensor.checkpoint(), published=estimates)
    assert store.path.read_bytes() == before


def change(store, statement):
    with closing(sqlite3.connect(store.path)) as db, db:
        db.execute(statement)


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        (lambda store: store.path.write_bytes(b"not a database" * 99), "is damaged"),
        (lambda store: store.path.write_bytes(store.path.read_bytes()[:9000]), "is damaged"),
        (
            lambda store: change(
                store, "UPDATE parts SET data = substr(data, 1, 999) WHERE kind = 'model'"
            ),
            "is damaged",
        ),
        (lambda store: change(store, "DELETE FROM parts WHERE kind = 'model'"), "is damaged"),
        (lambda store: change(store, "UPDATE labs SET entry = '[]'"), "is damaged"),
        (lambda store: change(store, "PRAGMA user_version = 99"), "version 99.*upgrade"),
    ],
)
def test_a_damaged_or_newer_store_is_refused_and_left_alone(store, harm, message):
    harm(store)
    before = store.path.read_bytes()
    with pytest.raises(SoftSensorError, match=f"silicon.sqlite.*{message}"):
        store.load()
    assert store.path.read_bytes() == before
