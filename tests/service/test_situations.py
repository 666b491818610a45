"""What the service does with a plant's bad days."""

import time

import numpy as np
import pytest

from softsensor.arrays import Rows
from softsensor.demo.furnace import TAGS, TARGET
from softsensor.errors import SoftSensorError
from softsensor.formats.messages.decode import ReadingDecoder
from softsensor.formats.times import format_time
from softsensor.sensor.records import LabState
from softsensor.service.kafka.producer import Producer
from softsensor.service.scorer import Service
from tests.brokers import new_topic
from tests.clusters import until
from tests.health import get
from tests.serving import (
    HISTORY,
    LABS,
    LIVE,
    LIVE_LABS,
    ROWS,
    LocalRetrainer,
    assert_same,
    expected,
    first_sensor,
    seconds,
    serving,
    write_history,
)
from tests.states import open_sensor, store_in


def row(time, index=0):
    return {"time": time} | dict(zip(TAGS, LIVE.values[index].tolist(), strict=True))


def test_bad_messages_are_counted_dead_lettered_passed_and_never_retried(site):
    bad = {
        b"\x00\xff": "not_json",
        None: "empty",
        b"[" * 100_000: "too_deep",
        b'{"time": "2099-01-01T00:00:00Z", "blast_temp": 1}': "impossible_time",
        b'{"time": 0, "blast_temp": 1}': "impossible_time",
        b'{"time": "2020-01-01T00:00:00", "blast_temp": 1}': "timezone",
    }
    site.send_rows(LIVE[:10])
    site.send(site.readings, *bad, row(LIVE.times[10] + 5 * 3600), row(LIVE.times[3]))
    site.send(site.labs, {"time": LIVE.times[0], TARGET: "lost"})
    for part in (LIVE[10:20], LIVE[20:30]):
        site.send_rows(part)
        with serving(site.add(trained=not site.sensors).config) as running:
            health = running.reaches(part.times[-1])
    assert_same(site.published(), expected(LIVE[:30]))
    letters = site.read(site.dead_letters)
    reasons = [*bad.values(), "time_jump", "bad_value"]
    assert sorted(letter["reason"] for letter in letters) == sorted(reasons)
    assert {r: n for r, n in health.rejected.items() if n} == {
        r: reasons.count(r) for r in reasons
    } | {"late": 1}
    letter = next(letter for letter in letters if letter["reason"] == "too_deep")
    assert (letter["topic"], letter["offset"]) == (site.readings, 12)
    assert letter["message"].startswith("[[[") and len(letter["message"]) < 10_000


def test_a_silent_stream_is_announced_and_delayed_data_is_still_scored(site):
    site.send_rows(LIVE[:5])
    with serving(site.add().config, silence=0.5) as running:
        running.until(lambda health: health.silent and health.status.time == LIVE.times[4])
        site.send_rows(LIVE[5:10])
        running.reaches(LIVE.times[9])
    assert_same(site.published(), expected(LIVE[:10]))
    notice = next(m for m in site.read(site.estimates) if m["kind"] == "status")
    assert (notice["quality"], notice["reasons"]) == ("bad", ["stream_silent"])
    assert notice["estimate"] is None and seconds(notice["time"]) > time.time() - 600


def test_sensors_share_one_decoding_and_unused_tags_reach_no_metric(site):
    decoded = []

    class Counting(ReadingDecoder):
        def decode(self, records, now):
            decoded.extend(records)
            return super().decode(records, now)

    unused = {f"unused{number}": 1.0 for number in range(3000)}
    site.send(site.readings, *(row(LIVE.times[i], i) | unused for i in range(10)))
    site.add().add("twin").add("other", trained=False, inputs=list(TAGS)[:2][::-1])
    with serving(site.config, parts={"decoder": Counting}) as running:
        for name in site.sensors:
            running.reaches(LIVE.times[9], name)
        metrics = get(running.service.port, "/metrics")[1]
    assert len(decoded) == 10 and "twin" in metrics and "unused" not in metrics
    for name in ("silicon", "twin"):
        assert_same(site.published(name), expected(LIVE[:10]))
    inputs = open_sensor(site.config, "other").history_rows.values
    np.testing.assert_allclose(inputs, LIVE.values[:10, 1::-1], rtol=1e-6)


def test_a_history_in_local_time_beside_a_stream_in_utc_is_refused_until_timezone_is_set(site):
    history = str(write_history(site.folder / "history.csv", zoned=False))
    later = Rows(LIVE.times - 3600, LIVE.values)[:20]
    site.send_rows(later)
    with (
        pytest.raises(SoftSensorError, match="set `timezone`"),
        serving(site.add(trained=False, history=history).config) as running,
    ):
        running.reaches(later.times[-1])
    assert not site.published()
    with serving(site.add(trained=False, history=history, timezone="Etc/GMT-1").config) as running:
        running.reaches(later.times[-1])
    assert [seconds(m["time"]) for m in site.published()] == later.times.tolist()


def test_with_no_history_it_collects_says_so_and_then_trains(site):
    """On a backlog it does not wait for Ray, which here never answers."""
    site.send_rows(ROWS[:450], zoned=False)
    labs = [{"time": format_time(lab.sampled)[:-1], TARGET: lab.value} for lab in LABS[:37]]
    site.send(site.labs, *labs, stamp=1)
    with serving(site.add(trained=False).config) as running:
        running.reaches(ROWS.times[449])
    first, *_, last = published = site.published()
    assert len(published) == 450 and not first["time"].endswith("Z")
    assert (first["quality"], first["reasons"], first["estimate"]) == ("bad", ["collecting"], None)
    assert last["model"] == 1 and last["estimate"] is not None


def test_what_the_history_covers_is_skipped_and_each_lab_result_counts_once(site):
    site.send_rows(ROWS[: HISTORY + 40])
    site.send_labs(LABS[:52] + LABS[50:52])
    with serving(site.add().config) as running:
        health = running.reaches(LIVE.times[39])
    assert health.status.lab_results == 52 and not any(health.rejected.values())
    assert_same(site.published(), expected(LIVE[:40], LIVE_LABS[:2]))


def test_lab_results_are_corrected_and_withdrawn_even_with_no_reading_after_them(site):
    one, two = LIVE_LABS[:2]
    site.send_rows(LIVE[:40])
    site.send_labs([one, two])
    with serving(site.add().config) as running:
        count = running.reaches(LIVE.times[39]).status.lab_results
        words = [(one.sampled, one.value + 0.01), (two.sampled, None)]
        site.send(site.labs, *({"time": sampled, TARGET: value} for sampled, value in words))
        running.until(lambda health: health.status.lab_results == count - 1)
    first, second = open_sensor(site.config, "silicon").lab_entries[-2:]
    assert (first.value, second.state) == (one.value + 0.01, LabState.WITHDRAWN)


def test_an_analyser_on_the_readings_topic_gives_one_result_for_each_cycle(site):
    held = [LIVE_LABS[index // 12].value for index in range(36)]
    site.send(
        site.readings, *(row(LIVE.times[i], i) | {TARGET: held[i]} for i in range(36)), stamp=1
    )
    site.send_rows(LIVE[36:40])
    with serving(site.add(trained=False, topics={"labs": site.readings}).config) as running:
        running.reaches(LIVE.times[39])
    entries = open_sensor(site.config, "silicon").lab_entries
    new = [entry.value for entry in entries]
    assert new == held[::12]


def test_sensors_on_different_partitions_do_not_block_each_other(site):
    """Each must wait for the other's partition, in case its own tags turn up there."""
    topic, tags, sizes = new_topic(site.broker, "shared", 2), list(TAGS), []
    site.send_rows(LIVE[:300], "umh", topic, lambda _, key: tags.index(key.decode()) // 4)
    for name, own in (("left", tags[:4]), ("right", tags[4:])):
        site.add(name, False, {"readings": topic}, inputs=own, format="umh", period="5min")

    class Watched(Service):
        def _score(self, now):
            sizes.extend(each.merger.size for each in self.pipelines.values())
            super()._score(now)

    with serving(site.config, kind=Watched, waiting_readings=300, batch_records=40) as running:
        for name in site.sensors:
            assert not running.reaches(LIVE.times[297], name).rejected["late"]
    assert max(sizes) < 300


def test_factorisations_beyond_the_budget_are_dropped_without_changing_estimates(site):
    budget = 1.5 * first_sensor().champion.blend.cache_bytes
    site.send_rows(LIVE[:50])
    site.send_labs(LIVE_LABS)
    with serving(site.add().add("b").add("c").config, factor_bytes=budget) as running:
        for name in site.sensors:
            running.reaches(LIVE.times[49], name)
    assert (
        sum(p.engine.champion.blend.cache_bytes > 0 for p in running.service.pipelines.values())
        == 1
    )
    for name in site.sensors:
        assert_same(site.published(name), expected(LIVE[:50], LIVE_LABS))


def test_one_stray_time_without_a_zone_does_not_shut_out_the_rest(site):
    site.send(site.readings, row(format_time(LIVE.times[0])[:-1]))
    with serving(site.add(trained=False).config) as running:
        running.reaches(LIVE.times[0])
        site.send_rows(LIVE[1:10])
        running.reaches(LIVE.times[9])
    assert len(site.published()) == 10


def test_a_defect_in_one_sensor_leaves_the_others_running(site):
    class Defective(Producer):
        def send(self, topic, key, values, **options):
            assert key != b"odd"
            super().send(topic, key, values, **options)

    with serving(site.add().add("odd").config, parts={"producer": Defective}) as running:
        running.until(lambda health: health.lag == 0, "odd")
        site.send_rows(LIVE[:10])
        running.until(lambda _: running.service.health.failed == ("odd",))
        site.send_rows(LIVE[10:20])
        running.reaches(LIVE.times[19])
    with serving(site.config) as running:
        running.reaches(LIVE.times[19], "odd")
    assert len(site.published()) == len(site.published("odd")) == 20


def test_changed_settings_keep_all_and_another_target_is_refused(site):
    site.send_rows(LIVE[:30])
    site.send_labs(LIVE_LABS[:2])
    with serving(site.add(inputs=list(TAGS)[:-1]).config, retrainer=LocalRetrainer()) as running:
        running.reaches(LIVE.times[29])
    with (
        pytest.raises(SoftSensorError, match="are for the target 'silicon'"),
        serving(site.add(trained=False, target="sulfur").config) as running,
    ):
        running.reaches(LIVE.times[29])
    with serving(site.add(trained=False).config) as running:
        site.send_rows(LIVE[30:31])
        status = running.until(lambda health: health.status.time == LIVE.times[30]).status
    assert (status.lab_results, status.model, len(site.published())) == (52, 1, 31)


def test_a_sensor_that_is_still_collecting_takes_a_history_that_is_added(site):
    site.send_rows(LIVE[:5])
    with serving(site.add(trained=False).config) as running:
        running.reaches(LIVE.times[4])
    history = str(write_history(site.folder / "history.csv"))
    with serving(site.add(trained=False, history=history).config) as running:
        site.send_rows(LIVE[5:10])
        running.reaches(LIVE.times[9])
    published = site.published()
    assert len(published) == 10
    found = [message["estimate"] for message in published[5:]]
    assert found == pytest.approx(expected(LIVE[:10]).estimate[5:], abs=0.01)


def test_a_zone_mistake_stops_only_its_own_sensor(site):
    history = str(write_history(site.folder / "history.csv", zoned=False))
    site.send_rows(LIVE[:20])
    with serving(site.add().add("local", trained=False, history=history).config) as running:
        running.reaches(LIVE.times[19])
        running.until(lambda _: running.service.health.failed == ("local",))


def test_sensors_join_and_leave_a_running_scorer_and_lose_nothing(site):
    site.add().add("twin").send_labs(LIVE_LABS)
    retrainer, turns = (
        LocalRetrainer(),
        (["silicon"], ["silicon", "twin"], ["twin"], ["twin", "silicon"]),
    )
    with serving(site.config, turns[0], retrainer) as running:
        for turn, names in enumerate(turns):
            running.service.assign(names)
            until(lambda names=names: list(running.service.health.sensors) == names)
            site.send_rows(part := LIVE[80 * turn : 80 * turn + 80])
            for name in names:
                running.reaches(part.times[-1], name)
            if names == ["twin"]:
                assert [name for name, _ in retrainer.jobs] == ["twin"]
                other = store_in(site.config.state).database
                assert other.claim(0)
                other.release()
    for name in site.sensors:
        assert_same(site.published(name), expected(LIVE[:320], LIVE_LABS))


def test_a_sensor_that_cannot_join_yet_stops_no_other_and_joins_once_it_can(site, caplog):
    other = store_in(site.add().add("twin").config.state, "twin").database
    assert other.claim(0)
    with serving(site.config, ["silicon"], claim=0.1, drain=1.0) as running:
        running.until(bool)
        running.service.assign(["silicon", "twin"])
        until(lambda: "another scorer is running the sensor twin" in caplog.text)
        site.send_rows(LIVE[:10])
        running.reaches(LIVE.times[9])
        other.release()
        running.reaches(LIVE.times[9], "twin")
        with pytest.raises(SoftSensorError, match="at least one"):
            running.service.assign([])


def test_a_sensor_that_catches_up_beside_one_that_is_ahead_gets_whole_rows(site):
    topic = new_topic(site.broker, "uneven", 2)
    site.send_rows(LIVE, "umh", topic, lambda _, key: int(key == b"blast_temp"))
    for name in ("silicon", "twin"):
        site.add(name, topics={"readings": topic}, format="umh")
        with serving(site.config, waiting_readings=1000) as running:
            assert not running.reaches(LIVE.times[-5], name).rejected["late"]
    assert_same(site.published("twin")[:590], expected(LIVE[:590]))
