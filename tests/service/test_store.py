import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from softsensor.errors import SoftSensorError
from softsensor.formats.storage.codec import pack
from softsensor.sensor.engine import Engine
from softsensor.sensor.events import Events
from softsensor.sensor.records import LabState
from softsensor.sensor.settings import Capacity
from softsensor.service.state.sqlite import Database
from softsensor.service.state.store import Checkpoint, Store
from tests.sensors import furnace_events
from tests.serving import HISTORY, LIVE, LIVE_LABS, SAME, expected, first_store
from tests.states import store_in


@pytest.fixture
def store(tmp_path):
    shutil.copy(first_store().database.path, tmp_path / "silicon.sqlite")
    return store_in(tmp_path)


def test_a_sensor_restored_after_any_checkpoint_goes_on_as_if_never_stopped(store):
    stored = store.load()
    sensor = Engine(stored.snapshot)
    sensor.add_labs(LIVE_LABS)
    for at in range(0, 300, 5):
        events = sensor.score(LIVE[at : at + 5])
        store.save(Checkpoint(sensor.snapshot(), stored.stream), events)
        if at % 70 == 0:
            sensor = Engine(store.load().snapshot)
    truth, log = expected(LIVE[:300], LIVE_LABS), store.published()
    np.testing.assert_allclose(log.estimate, truth.estimate, rtol=0, atol=SAME)
    assert log.reasons == truth.reasons
    assert store.published(*LIVE.times[[7, 9]]).times.tolist() == LIVE.times[7:10].tolist()
    with store.database.transaction(write=False) as tables:
        assert len(tables.fetch("published")) < 5


@pytest.mark.parametrize("seed", range(3))
def test_what_is_loaded_is_what_was_saved_whatever_changed_in_between(store, seed):
    rng, stored = np.random.default_rng(seed), store.load()
    rows, labs = furnace_events(9000, first=HISTORY)
    small = Capacity(history_cells=8 * 2000, ledger_entries=60, window=50)
    sensor = Engine(stored.snapshot, capacity=small)
    sensor.add_labs(labs[::10])
    while rows:
        count = rng.choice([1, 30, 1500])
        sensor.score(rows[:count])
        rows = rows[count:]
        sensor.freeze(bool(rng.random() < 0.2))
        sensor.overrule_lab(sensor.lab_entries[-3].sampled, LabState.WITHDRAWN)
        if rng.random() < 0.7:  # the others are checkpoints that were never stored
            store.save(saved := Checkpoint(sensor.snapshot(), stored.stream))
            assert pack(Store(store.database).load()) == pack(saved)


def test_a_checkpoint_writes_only_what_is_new(store):
    statements = []

    class Traced(Database):
        def connect(self):
            db = super().connect()
            db.set_trace_callback(statements.append)
            return db

    store = Store(Traced(store.database.path.parent, store.name))
    stored = store.load()
    sensor = Engine(stored.snapshot)
    sensor.score(LIVE[:3])
    statements.clear()
    store.save(Checkpoint(sensor.snapshot(), stored.stream))
    writes = [text for text in statements if text.startswith(("REPLACE", "DELETE"))]
    assert [text.split("'")[1] for text in writes] == ["stream", "state", "rows", "raw"]
    assert all(text.startswith("REPLACE") and len(text) < 20_000 for text in writes)


def test_the_file_stops_growing(store):
    store = Store(store.database, published_bytes=(50_000, 10**9))
    stored, day, sizes = store.load(), expected(LIVE[:288]), []
    for number in range(240):
        store.save(stored, Events([replace(day, times=day.times + number * 86400)]))
        sizes.append(store.database.path.stat().st_size)
    assert sizes[-1] < 1.05 * sizes[120] and 90 <= len(store.published()) / 288 < 100


def test_a_full_disk_is_said_plainly_and_harms_nothing(store):
    class Cramped(Database):
        def connect(self):
            db = super().connect()
            db.execute("PRAGMA max_page_count = 1")  # no more pages than it has
            return db

    path = store.database.path
    store, before = Store(Cramped(path.parent, store.name)), path.read_bytes()
    stored = store.load()
    sensor = Engine(stored.snapshot)
    events = sensor.score(LIVE)
    with pytest.raises(SoftSensorError, match=r"disk is full.*free space"):
        store.save(Checkpoint(sensor.snapshot(), stored.stream), events)
    assert path.read_bytes() == before


def change(store, statement):
    with closing(sqlite3.connect(store.database.path)) as db, db:
        db.execute(statement)


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        (lambda store: store.database.path.write_bytes(b"not a database" * 99), "is damaged"),
        (
            lambda store: store.database.path.write_bytes(store.database.path.read_bytes()[:9000]),
            "is damaged",
        ),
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
    before = store.database.path.read_bytes()
    with pytest.raises(SoftSensorError, match=f"silicon.sqlite.*{message}"):
        store.load()
    assert store.database.path.read_bytes() == before


@pytest.mark.parametrize("back_to", [0, 250, 400, 599])
@pytest.mark.parametrize("in_one_checkpoint", [False, True])
def test_estimates_after_the_clock_is_set_back_replace_those_from_then_on(
    store, back_to, in_one_checkpoint
):
    stored, sent = store.load(), expected(LIVE)
    sent = replace(sent, reasons=[("long enough to fill blocks" * 5,)] * len(sent))
    again = replace(sent, model=sent.model + 1)[back_to : back_to + 5]
    for part in sent[:200], sent[200:400]:
        store.save(stored, Events([part]))
    for parts in [[sent[400:], again]] if in_one_checkpoint else [[sent[400:]], [again]]:
        store.save(stored, Events(parts))
    log = store.published()
    assert log.times.tolist() == sent.times[: back_to + 5].tolist()
    assert log.model.tolist() == [1] * back_to + [2] * len(again)
    assert len(store.published(sent.times[max(back_to - 1, 0)])) == len(again) + bool(back_to)
