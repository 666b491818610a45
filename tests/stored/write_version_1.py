"""Writes files of format version 1 in which no stored field is at its default, and a backtest.

Run it with the release that wrote version 1: `python -m tests.stored.write_version_1`.
"""

import dataclasses
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from pydantic import BaseModel

from softsensor.demo.furnace import TAGS, blast_furnace
from softsensor.formats.model_file import save_model
from softsensor.offline import training
from softsensor.offline.scoring import predict
from softsensor.search.workers import InProcess
from softsensor.sensor.merging import MergerState, Partition
from softsensor.sensor.records import BAD, SILENT, Decision, Estimates, LabResult, Rows
from softsensor.sensor.retraining import retrain
from softsensor.sensor.settings import SensorSettings
from softsensor.service.store import Store, StreamState, restore
from tests.offline.commands import run
from tests.sensors import furnace_events, play, trained

FOLDER = Path(__file__).parent / "version-1"
INPUTS = list(TAGS)[:5]
SETTINGS = {
    "target": "silicon",
    "inputs": INPUTS,
    "seed": 7,
    "period": "5min",
    "lateness": "90s",
    "lab_delay": "45min",
    "timezone": "Europe/Berlin",
    "exclude": [{"start": "2025-01-01T05:30:00", "end": "2025-01-01T07:30:00+01:00"}],
    "running": {"tag": "basicity", "above": 0.5, "below": 3.0, "settle": "20min"},
    "tolerance": 0.03,
    "range": [0.05, 2.0],
    "tags": {"coal_rate": {"dead_time": "70min", "span": "40min", "range": [1.0, 90.0]}},
    "retrain": {"every": "30h", "window": "20d", "approval": "manual", "timeout": "11min"},
}


def events():
    """A change of ore, a stop of over a day, bad readings, and every kind of lab result."""
    rows, labs = furnace_events(2100, change=700)
    rows = Rows(rows.times, rows.values[:, :6].copy())
    rows.values[1250:1600, 5] = 0.0
    rows.values[1640:1660, 0] = BAD
    rows.values[1650:1655, 1] = SILENT
    labs[20] = replace(labs[20], value=0.2, censored=True)
    labs[70] = replace(labs[70], value=labs[70].value * 10)
    labs.append(LabResult(labs[60].sampled, labs[62].known, None))
    labs.append(replace(labs[1], sampled=labs[1].sampled + 300, known=labs[1].known + 300))
    return rows, labs


def write_state(name, sensor, stream, published, later):
    store = Store(FOLDER, name)
    store.path.unlink(missing_ok=True)
    changes = sensor.checkpoint()
    changes = rare(changes) if name == "frozen" else changes
    store.save(changes, stream, published)
    stored, stream = store.load()
    visit([stored.state, stored.rows, stored.raw, stored.profile, stored.labs, stored.models])
    visit([stream, store.read("decision", Decision), store.read("published", Estimates)])
    return numbers(restore(stored.state.settings, stored).score(later))


def rare(changes):
    """Values that no one moment of a sensor's life has all together."""
    state, now = changes.state, float(changes.rows.times[-1])
    state.memory.thinned_to, state.memory.profile_void = 1234, True
    state.memory.waiting.append(LabResult(now - 7, now + 9000, 0.1, True))
    running = state.memory.inputs.running
    running.stopped = running.down = state.uptime.in_doubt = True
    schedule = state.schedule
    schedule.fresh, schedule.in_hand, schedule.asked, schedule.running = 9, 4, "request", "drift"
    schedule.failures, schedule.not_before = 3, now + 1200
    schedule.changed_at, schedule.since_change = now - 40_000, 11
    changes.rows.merged[1:4] = 2, 3, 4
    return changes


def numbers(estimates):
    found = {name: getattr(estimates, name).tolist() for name in ("estimate", "lower", "upper")}
    return found | {"reasons": estimates.reasons, "model": estimates.model.tolist()}


moved, seen = set(), set()


def visit(value):
    if isinstance(value, BaseModel):
        fields = {
            n: f.get_default(call_default_factory=True) for n, f in type(value).model_fields.items()
        }
    elif dataclasses.is_dataclass(value):
        fields = {
            f.name: f.default if f.default_factory is dataclasses.MISSING else f.default_factory()
            for f in dataclasses.fields(value)
        }
    else:
        items = value.values() if isinstance(value, dict) else value
        for item in items if isinstance(value, dict | list | tuple) else ():
            visit(item)
        return
    for name, default in fields.items():
        own, key = getattr(value, name), f"{type(value).__name__}.{name}"
        seen.add(key)
        empty = own is None or (isinstance(own, np.ndarray) and not own.size)
        if not empty and repr(own) != repr(default):
            moved.add(key)
        visit(own)


def write_states(expected):
    rows, labs = events()
    later = rows[1680:1800]
    expected["later"] = {"times": later.times.tolist(), "values": later.values.tolist()}
    for name, model in (("learning", "auto"), ("frozen", "kelm")):
        sensor = trained(SensorSettings(**SETTINGS, model=model), rows[:600], labs)
        published, _ = play(sensor, rows[600:1200])
        if name == "learning":
            sensor.promote(max(sensor.models))
        published = Estimates.join([published, sensor.score(rows[1200:1640])])
        sensor.switch_tag("oxygen", on=False)
        published = Estimates.join([published, sensor.score(rows[1640:1680])])
        challenger = retrain(sensor.request_retraining(), InProcess())
        trial = replace(challenger.model.trial, estimates=challenger.model.trial.values + 1e-3)
        sensor.deliver(replace(challenger, model=replace(challenger.model, trial=trial)))
        if name == "frozen":
            sensor.promote(2)
            sensor.freeze(True)
        else:
            sensor._state.roster.promised, sensor._state.roster.watched = 0.021, 1
        now, columns = sensor.time, sensor.settings.columns
        merger = MergerState(
            columns,
            float(rows.times[599]),
            now,
            now + np.arange(6.0),
            {"plant:1": Partition(now + 5, 1.79e9, np.array([[now + 9e4, 2, 5.5, 1.79e9, 77]]))},
            np.array([[now + 4, 1, 41.5, 1.79e9, 75], [now + 5, 0, BAD, 1.79e9 + 1, 76]]),
            np.array([[now - 60, np.inf, 0.47, 1, 1.79e9 + 2]]),
        )
        offsets, rejected = {"plant:1": 78, "labs:0": 12}, {"late": 2, "not_json": 5}
        stream = StreamState("silicon", merger, "Europe/Berlin", True, 300.0, offsets, rejected, 6)
        expected[name] = write_state(name, sensor, stream, published, later)


def write_models(expected):
    rows, labs = events()
    later = rows[1680:1800]
    settings = SensorSettings(**SETTINGS, model="ensemble")
    model = training.train(settings, rows[:700], labs[:59], True, InProcess()).model
    save_model(model, FOLDER / "settings.model")
    expected["settings.model"] = numbers(predict(model, later))

    x = np.random.default_rng(0).uniform(-1, 1, (120, 6))
    table = Rows(np.arange(120.0), x)
    results = [LabResult(t, t, v) for t, v in zip(table.times, x[:, 0] + x[:, 1] ** 2, strict=True)]
    settings = SensorSettings(target="y", inputs=list(TAGS)[:6])
    model = training.train(settings, table[:100], results[:100], False, InProcess()).model
    save_model(model, FOLDER / "untimed.model")
    expected["untimed.model"] = numbers(predict(model, table[100:])) | {"values": x[100:].tolist()}


def write_backtest():
    table = blast_furnace(1700, change=900)
    table.loc[800:830, "blast_temp"] = -9999
    table.loc[1000:1100, "coal_rate"] = table.loc[1000, "coal_rate"]
    table.loc[1200:1260, "blast_flow"] = 0
    table.loc[1404, "silicon"] *= 10
    folder = FOLDER.parent / "backtest"
    folder.mkdir(exist_ok=True)
    table.to_csv(folder / "plant.csv", index=False)
    (folder / "sensor.yaml").write_text(
        "target: silicon\nrunning: {tag: blast_flow, above: 2000, settle: 30min}\n"
        "retrain: {every: 20h}\n"
    )
    options = "--config", folder / "sensor.yaml", "--start", "2025-01-03T12:00:00Z"
    run("backtest", folder / "plant.csv", *options, "--out", folder / "estimates.csv")
    pd.read_csv(folder / "estimates.csv").round(7).to_csv(folder / "estimates.csv", index=False)


if __name__ == "__main__":
    found = {}
    write_states(found)
    write_models(found)
    write_backtest()
    (FOLDER / "estimates.json").write_text(json.dumps(found))
    assert seen == moved, sorted(seen - moved)
    print(len(seen), "fields, each off its default")
