"""The service with readings that are late, or whose clock is wrong."""

from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from softsensor.arrays import Rows
from softsensor.demo.furnace import TAGS, TARGET
from softsensor.sensor.records import LabState
from tests.clusters import until
from tests.serving import LIVE, LIVE_LABS, PERIOD, seconds, serving
from tests.states import open_sensor

DAY = 86400


def moved(rows, by):
    return Rows(rows.times + by, rows.values)


def lab_states(site, rows):
    entries = open_sensor(site.config, "silicon").lab_entries
    return [entry.state for entry in entries if rows.times[0] <= entry.sampled <= rows.times[-1]]


def test_a_tag_that_comes_an_hour_late_is_named(site):
    tags, readings = list(TAGS), []
    for row in range(60):
        for column, tag in enumerate(tags):
            at = row - 12 * (column == 0 and row >= 10)
            if at >= 10 or at == row:
                time = LIVE.times[at] * 1000
                readings.append(
                    {"tagPath": tag, "value": LIVE.values[at, column], "timestamp": time}
                )
    site.send(site.readings, *readings)
    with serving(site.add(format="ignition").config) as running:
        running.reaches(LIVE.times[57])
    assert all(f"stale:{tags[0]}" in m["reasons"] for m in site.published()[22:58])


@pytest.mark.parametrize("order", [1, -1])
def test_buffered_rows_serve_their_lab_results(site, order):
    site.send_labs(LIVE_LABS)
    site.send_rows(LIVE[:20])
    site.send_rows(LIVE[92:120])
    with serving(site.add().config) as running:
        running.reaches(LIVE.times[119])
        site.send_rows(LIVE[20:92][::order])
        site.send_rows(LIVE[120:130])
        running.reaches(LIVE.times[129])
        until(lambda: sum(s is not LabState.UNUSABLE for s in lab_states(site, LIVE[20:92])) == 6)


@pytest.mark.parametrize("count, ahead", [(3, 30 * DAY), (50, 12 * PERIOD)])
def test_a_sensor_that_was_stopped_with_its_clock_ahead_scores_the_true_rows(site, count, ahead):
    false, true = moved(LIVE[20 : 20 + count], ahead), LIVE[20 + count : 80 + count]
    site.send_labs(LIVE_LABS)
    site.send_rows(LIVE[:20])
    site.send_rows(false)
    with serving(site.add().config) as running:
        running.reaches(false.times[-1])
    site.send_rows(true)
    with serving(site.config) as running:
        running.until(lambda health: health.status.time == true.times[-1])
    published = site.published()[-len(true) :]
    assert [seconds(m["time"]) for m in published] == true.times.tolist()
    assert all(m["estimate"] is not None for m in published)
    states = lab_states(site, LIVE[: 60 + count])
    assert len(states) >= 5 and LabState.UNUSABLE not in states


def test_a_clock_that_goes_back_too_far_to_follow_is_announced_and_nothing_is_lost(site, caplog):
    site.send_rows(LIVE[:20])
    site.send_rows(moved(LIVE[20:40], -365 * DAY))
    with serving(site.add().config, silence=0.5) as running:
        health = running.until(lambda health: health.silent and health.rejected["late"] == 20)
    assert health.status.time == LIVE.times[19] and "went back too far" in caplog.text


def test_a_backfill_of_the_repeated_autumn_hour_keeps_its_rows_and_lab_results(site):
    times = datetime(2025, 10, 25, 20, tzinfo=UTC).timestamp() + PERIOD * np.arange(100)

    def local(time):
        return datetime.fromtimestamp(time, ZoneInfo("Europe/Berlin")).isoformat()[:19]

    rows = [dict(zip(TAGS, values, strict=True)) for values in LIVE.values[:100].tolist()]
    site.send(site.labs, *({"time": local(t), TARGET: t % 7} for t in times[6:90:12]), stamp=1)
    site.send(site.readings, *(r | {"time": local(t)} for t, r in zip(times, rows, strict=True)))
    with serving(site.add(trained=False, timezone="Europe/Berlin").config) as running:
        running.reaches(times[-1])
    assert [seconds(m["time"]) for m in site.published()] == times.tolist()
    entries = open_sensor(site.config, "silicon").lab_entries
    assert [entry.sampled for entry in entries] == times[6:90:12].tolist()
