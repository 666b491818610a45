"""However the same events reach the service, it makes the same estimates of them."""

import numpy as np
import pytest

from softsensor import SoftSensor
from softsensor.demo.furnace import TAGS, TARGET, blast_furnace
from softsensor.formats.messages.encode import lab_message, reading_messages
from softsensor.formats.messages.presets import PRESETS, MessageFormat
from tests.brokers import new_topic, producer
from tests.serving import (
    HISTORY,
    LIVE,
    LIVE_LABS,
    PERIOD,
    SAME,
    LocalRetrainer,
    Site,
    assert_same,
    expected,
    serving,
)


@pytest.mark.parametrize("live", [False, True], ids=["backlog", "live"])
def test_serve_gives_the_estimates_of_a_backtest(site, live):
    """A backtest takes a retraining to last ten minutes, so here it is made to last as long."""
    rows, table = LIVE[:300], blast_furnace(HISTORY + 300)
    result = SoftSensor(TARGET, model="kelm").backtest(table, table["time"][HISTORY])
    swaps = [decision.time for decision in result.report.decisions[1:]]
    labs = [lab for lab in LIVE_LABS if lab.known <= rows.times[-1]]
    cuts = np.random.default_rng(0).choice(rows.times, 10 * live).tolist()
    allowed = []

    def ready(request):
        return bool(allowed) and request.window.rows.times[-1] == allowed.pop() - PERIOD

    assert swaps
    if not live:
        site.send_labs(labs)
    with serving(site.add().config, retrainer=LocalRetrainer(ready)) as running:
        for end in sorted({*swaps, *cuts, rows.times[-1]}):
            if live:
                site.send_labs([lab for lab in labs if lab.known <= end])
                labs = [lab for lab in labs if lab.known > end]
            count = rows.times.searchsorted(end, "right")
            site.send_rows(rows[:count])
            rows = rows[count:]
            running.reaches(end)
            if end in swaps:
                allowed.append(end)
                running.until(lambda h, end=end: sum(h.status.retrains.values()) > swaps.index(end))
    assert_same(site.published(), result.report.estimates)


def test_every_message_shape_gives_the_same_estimates(broker, tmp_path):
    site, rows = Site(broker, tmp_path), LIVE[:120]
    home_made = {"tag": "meta.name", "value": "data.v", "time": "data.at", "time_unit": "us"}
    shapes = {name: name for name in PRESETS} | {"home_made": home_made}
    site.send_labs(LIVE_LABS)
    for name, layout in shapes.items():
        topic = new_topic(broker, name)
        site.send_rows(rows, layout, topic)
        site.add(name, format=layout, topics={"readings": topic})
    with serving(site.config) as running:
        for name in shapes:
            assert not any(running.reaches(rows.times[-3], name).rejected.values())
    truth = expected(rows[:-2], LIVE_LABS)
    for name in shapes:
        assert_same(site.published(name)[: len(truth)], truth)


@pytest.mark.parametrize("room", [2_000_000, 2000], ids=["roomy", "crowded"])
def test_tags_on_four_partitions_as_a_backlog(broker, tmp_path, room):
    site, rows = Site(broker, tmp_path, partitions=4), LIVE[:400]
    # Uneven shares, so that some partitions run far ahead of others.
    shares = dict(zip(TAGS, [0, 0, 0, 0, 1, 1, 2, 3], strict=True))
    site.send_rows(rows, "umh", partition=lambda _, key: shares[key.decode()])
    site.send_labs(LIVE_LABS)
    with serving(
        site.add(format="umh").config, waiting_readings=room, batch_records=100
    ) as running:
        assert not any(running.reaches(rows.times[-3]).rejected.values())
    assert_same(site.published()[:398], expected(rows[:398], LIVE_LABS))


@pytest.mark.parametrize("live", [False, True], ids=["backlog", "live"])
def test_whole_rows_dealt_over_four_partitions(broker, tmp_path, live):
    site, rows = Site(broker, tmp_path, partitions=4).add(), LIVE[:200]
    dealt = np.random.default_rng(1).integers(4, size=len(rows)).tolist()
    if not live:
        site.send_rows(rows, partition=lambda index, _: dealt[index])
    with serving(site.config) as running:
        if live:
            running.until(lambda health: health.lag == 0)
            site.send_rows(rows, partition=lambda index, _: dealt[index])
        running.reaches(rows.times[-1])
    assert_same(site.published(), expected(rows))


def test_a_backlog_does_not_see_lab_results_before_kafka_did(site):
    """They carry no reported time, so their Kafka timestamps place them among the readings."""
    rows, layout = LIVE[:200], MessageFormat()
    with producer(site.broker) as client:
        # Sixty times as fast as the plant, and years later.
        def stamp(time):
            return round((time - rows.times[0]) / 60 * 1000) + 1_790_000_000_000

        for index, _, value in reading_messages(rows, TAGS, layout):
            client.send(site.readings, value, timestamp_ms=stamp(rows.times[index]))
        for lab in LIVE_LABS:
            value = lab_message(lab, TARGET, reported=False)
            client.send(site.labs, value, timestamp_ms=stamp(lab.known) - 1)
    with serving(site.add().config) as running:
        running.reaches(rows.times[-1])
    truth = expected(rows, LIVE_LABS)
    assert_same(site.published(), truth)
    assert np.abs(truth.estimate - expected(rows).estimate).max() > 10 * SAME


def test_a_restart_changes_nothing(broker, tmp_path):
    """Not even for the row, and the lab results, that were waiting in the merger."""
    site, rows = Site(broker, tmp_path).add(format="kepware"), LIVE[:150]
    site.send_labs(LIVE_LABS)
    for part in (rows[:70], rows[70:]):
        site.send_rows(part, "kepware")
        with serving(site.config) as running:
            running.reaches(part.times[-3])
    truth = expected(rows[:148], LIVE_LABS)
    assert_same(site.published()[:148], truth)
