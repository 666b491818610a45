"""A lab result beyond a detection limit keeps its side, wherever it goes."""

import json
from math import inf

import pytest

from softsensor.formats.exports.plant_data import read_labs
from softsensor.formats.messages.encode import lab_message
from softsensor.formats.tables.settings import FileSettings
from softsensor.sensor.alignment.lab_queue import LabQueue
from softsensor.sensor.records import LabResult
from softsensor.sensor.settings import SensorSettings
from tests.sensors import blank, furnace_events, furnace_settings


@pytest.mark.parametrize(
    ("cell", "sent"),
    [(">20", ">20.0"), ("≥ 20", ">20.0"), (">=20", ">20.0"), ("<-2", "<-2.0"), ("20", 20)],
)
def test_from_a_file_to_a_message(tmp_path, cell, sent):
    path = tmp_path / "labs.csv"
    path.write_text(f"time,SI\n2026-03-01 08:00,{cell}\n2026-03-01 09:00,5\n", "utf-8")
    first, _ = read_labs(path, SensorSettings(target="SI"), FileSettings()).results
    assert json.loads(lab_message(first, "SI"))["SI"] == sent


def test_through_the_queue_and_into_the_ledger():
    rows, _ = furnace_events(20)
    limits = [(True, "<"), (True, ">"), (True, ""), (False, "")]
    labs = [LabResult(t, t, 20.0, *limit) for t, limit in zip(rows.times, limits, strict=False)]
    (queue := LabQueue()).add([(lab, 0.0) for lab in labs])
    assert queue.take(inf) == labs
    sensor = blank(furnace_settings())
    sensor.score(rows)
    sensor.add_labs(labs[:2])
    assert [entry.side for entry in sensor.lab_entries] == ["<", ">"]
    sensor.add_labs([LabResult(rows.times[0], rows.times[5], 20.0, True, ">")])
    assert [entry.side for entry in sensor.lab_entries] == [">", ">"]
