"""Nothing is lost to a broker's faults or a bad stop."""

import time
from contextlib import closing

import pytest
from confluent_kafka import KafkaError
from kafka import TopicPartition

from softsensor.errors import SoftSensorError
from softsensor.service.kafka.clients import group_id, open_admin, reach
from softsensor.service.kafka.producer import Producer
from softsensor.service.state.sqlite import Database
from softsensor.service.state.store import Store, open_store
from tests.clusters import until
from tests.faulty_broker import FaultyBroker
from tests.serving import LIVE, LIVE_LABS, Site, assert_same, expected, seconds, serving
from tests.states import open_sensor


@pytest.fixture
def faulty(tmp_path):
    with FaultyBroker(nodes=2) as broker:
        yield Site(broker, tmp_path).add()


def once_each(messages):
    unique = {message["time"]: message for message in messages}
    return sorted(unique.values(), key=lambda message: seconds(message["time"]))


def committed(site, name="silicon"):
    partition, group = TopicPartition(site.readings, 0), group_id(name)
    with closing(open_admin(reach(site.config.kafka)[0])) as admin:
        offsets = admin.list_group_offsets({group: [partition]})[group]
    return offsets[partition].offset if partition in offsets else -1


def test_a_stop_stores_everything_and_commits_it_under_the_sensors_group(site):
    site.send_rows(LIVE[:40])
    site.send_labs(LIVE_LABS[:2])
    with serving(site.add().config) as running:
        before = running.reaches(LIVE.times[39]).status
    assert committed(site) == 40
    assert_same(site.published(), open_store(site.config, "silicon").published(0))
    with serving(site.config) as running:
        after = running.until(lambda health: health.lag == 0).status
    assert (after.estimates, after.lab_results) == (before.estimates, before.lab_results)
    assert after.rmse == pytest.approx(before.rmse) and len(site.published()) == 40


def test_nothing_is_stored_or_committed_before_it_is_acknowledged(site):
    site.send_rows(LIVE[:30])
    site.send_labs(LIVE_LABS)

    class Unanswered(Producer):
        def settle(self):
            pass

    with serving(site.add().config, parts={"producer": Unanswered}, drain=0.3) as running:
        running.reaches(LIVE.times[29])
    assert open_sensor(site.config, "silicon").time < LIVE.times[0] and committed(site) <= 0
    with serving(site.config) as running:
        running.reaches(LIVE.times[29])
    assert_same(site.published()[-30:], expected(LIVE[:30], LIVE_LABS))


def test_a_checkpoint_that_cannot_be_stored_stops_it_and_is_not_committed(site):
    class Full(Store):
        def save(self, *_):
            raise SoftSensorError("the disk is full")

    site.add().send_rows(LIVE[:10])
    parts = {"store": lambda config, name: Full(Database(config.state, name))}
    with pytest.raises(SoftSensorError, match="full"), serving(site.config, parts=parts) as running:
        running.until(lambda health: False)
    assert committed(site) <= 0


def test_an_outage_a_new_leader_and_refused_sends_lose_nothing(faulty):
    site, broker = faulty, faulty.broker
    site.send_labs(LIVE_LABS)
    site.send_rows(LIVE[:20])
    broker.fail_produce(2)
    broker.fail_produce(2, KafkaError.TOPIC_AUTHORIZATION_FAILED)
    with serving(site.config, broker_down=1.0) as running:
        until(lambda: len(once_each(site.published())) == 20)
        for node in (1, 2):
            for topic in (site.readings, site.estimates):
                broker.move_leader(topic, 0, node)
            site.send_rows(part := LIVE[10 + 10 * node : 20 + 10 * node])
            running.reaches(part.times[-1])
        broker.down()
        running.until(lambda health: health.lag is None)
        assert not running.service.health.ready
        broker.up()
        site.send_rows(LIVE[40:60])
        running.reaches(LIVE.times[59])
    assert_same(once_each(site.published()), expected(LIVE[:60], LIVE_LABS))


def test_reading_stops_while_too_much_is_unacknowledged(faulty):
    site, broker = faulty, faulty.broker
    for topic, node in ((site.readings, 1), (site.labs, 1), (site.estimates, 2)):
        broker.move_leader(topic, 0, node)
    with serving(
        site.config, unacknowledged_bytes=10_000, producer_stuck=0.5, batch_records=10
    ) as running:
        running.until(lambda health: health.lag == 0)
        broker.down(2)
        site.send_rows(LIVE[:200])
        running.reaches(LIVE.times[0])
        running.until(lambda health: not running.service.health.ready)
        time.sleep(0.3)
        assert running.until(bool).status.time < LIVE.times[50]
        broker.up(2)
        running.reaches(LIVE.times[199])
    assert_same(once_each(site.published()), expected(LIVE[:200]))


def test_offsets_lost_to_retention_are_reported(faulty):
    site = faulty
    site.send_rows(LIVE[:10])
    with serving(site.config) as running:
        running.reaches(LIVE.times[9])
    site.send_rows(LIVE[10:25])
    site.send_rows(LIVE[25:40])
    site.broker.delete_records(site.readings, 0, 25)
    with serving(site.config) as running:
        assert running.reaches(LIVE.times[39]).gaps == 15
    assert len(site.published()) == 25


def test_added_partitions_and_a_topic_made_anew_are_read(faulty):
    site = faulty
    site.send_rows(LIVE[:20])
    with serving(site.config) as running:
        running.reaches(LIVE.times[19])
        site.broker.recreate_topic(site.readings, 3)
        site.send_rows(LIVE[20:25], partition=lambda *_: 2)
        running.reaches(LIVE.times[24])
        site.send_rows(LIVE[25:30])
        running.reaches(LIVE.times[29])
    assert_same(site.published(), expected(LIVE[:30]))


def test_a_second_scorer_is_refused_but_disjoint_ones_share_a_folder(site):
    site.add().add("twin").send_rows(LIVE[:5])
    with serving(site.config, ["silicon"], claim=0.1) as first:
        first.reaches(LIVE.times[4])
        with (
            pytest.raises(SoftSensorError, match="another scorer"),
            serving(site.config, claim=0.1) as second,
        ):
            second.until(bool)
        with serving(site.config, ["twin"], claim=0.1) as second:
            second.reaches(LIVE.times[4], "twin")
    assert len(site.published()) == len(site.published("twin")) == 5


def test_a_sensor_added_later_reads_from_the_start_and_repeats_nothing_for_the_others(site):
    for part, name in ((LIVE[:10], "silicon"), (LIVE[10:20], "twin")):
        site.send_rows(part)
        with serving(site.add(name).config) as running:
            for sensor in site.sensors:
                assert not running.reaches(part.times[-1], sensor).rejected["late"]
    for name in site.sensors:
        assert_same(site.published(name), expected(LIVE[:20]))


def test_lab_and_dead_letter_topics_without_a_leader_do_not_hold_up_estimates(faulty):
    site, broker = faulty, faulty.broker
    site.send(site.readings, b"junk")
    site.send_rows(LIVE[:10])
    leaders = {site.readings: 1, site.estimates: 1, site.labs: 2, site.dead_letters: 2}
    for topic, node in leaders.items():
        broker.move_leader(topic, 0, node)
    broker.down(2)
    with serving(site.config, broker_down=1.0, dead_letter=0.3) as running:
        until(lambda: open_sensor(site.config, "silicon").time == LIVE.times[9])
        broker.up(2)
        site.send_labs(LIVE_LABS[:1])
        site.send_rows(LIVE[10:30])
        running.until(lambda health: health.status.last_lab_time == LIVE_LABS[0].sampled)


def test_a_dead_letter_topic_is_found_on_first_use_or_done_without(faulty):
    site = faulty.add("twin", topics={"dead_letters": "nowhere"})
    client = "kafka:\n  client: {allow_auto_create_topics: false, max_block_ms: 1000}"
    site.path.write_text(site.path.read_text().replace("kafka:", client))
    site.send(site.readings, b"junk")
    site.send_rows(LIVE[:10])
    with serving(site.config, dead_letter=2.0):
        until(lambda: open_sensor(site.config, "twin").time == LIVE.times[9])
    assert [letter["sensor"] for letter in site.read(site.dead_letters)] == ["silicon"]
