import json
import signal
import subprocess
import sys
import time
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
import yaml
from click.testing import CliRunner
from kafka import KafkaConsumer, TopicPartition

from softsensor.cli import main
from softsensor.demo.broker import PARTITION_BYTES, Broker
from softsensor.demo.furnace import TAGS, blast_furnace
from softsensor.demo.plant import HISTORY_ROWS
from softsensor.demo.player import watchable_speed
from softsensor.service.kafka.clients import group_id
from tests.brokers import new_topic, open_broker, read_topic
from tests.clusters import until
from tests.offline.commands import refused, run


class Site:
    """A configuration whose own broker is closed, and whose credentials would be refused."""

    def __init__(self, folder, broker):
        self.broker, self.config, self.data = broker, folder / "site.yaml", folder / "plant.csv"
        self.topics = {name: new_topic(broker, name) for name in ("readings", "labs", "estimates")}
        self.arguments = ["publish", str(self.config), str(self.data), "--broker", broker.address]
        self.arguments[3:3] = ["--speed", "inf"]

    def write(self, table, **sensors):
        table.to_csv(self.data, index=False)
        base = {"target": "silicon", "inputs": list(TAGS), "topics": self.topics}
        kafka = {"brokers": ["127.0.0.1:0"], "client": {"security_protocol": "SASL_SSL"}}
        sensors = {name: base | own for name, own in (sensors or {"silicon": {}}).items()}
        self.config.write_text(yaml.safe_dump({"kafka": kafka, "sensors": sensors}))

    def read(self, name, at_least=0):
        records = read_topic(self.broker, self.topics[name], at_least)
        return [json.loads(record.value) for record in records]


@pytest.fixture
def site(tmp_path):
    with open_broker() as broker:
        yield Site(tmp_path, broker)


def test_every_row_and_lab_result_is_sent_in_order(site):
    site.write(table := blast_furnace(300))
    assert f"300 to {site.topics['readings']}" in run(*site.arguments)
    for name, sent in ("readings", table[["time", *TAGS]]), ("labs", table.dropna()):
        got = pd.DataFrame(site.read(name))
        assert list(pd.to_datetime(got["time"])) == list(sent["time"])
        numbers = list(TAGS) if name == "readings" else ["silicon"]
        assert got[numbers].to_numpy().tolist() == sent[numbers].to_numpy().tolist()
    assert list(pd.to_datetime(got["reported"])) == list(sent["reported"])


def test_nothing_is_sent_before_its_time(site):
    site.write(blast_furnace(40).drop(columns="reported"), silicon={"lab_delay": "1h"})
    began = time.time()
    run(*site.arguments, "--speed", "30000")  # a row each 10 ms
    rows, labs = (read_topic(site.broker, site.topics[name]) for name in ("readings", "labs"))
    assert all(row.timestamp + 1 >= 1000 * began + 10 * n for n, row in enumerate(rows))
    assert rows[11].timestamp <= labs[0].timestamp <= rows[12].timestamp


def test_by_default_a_file_takes_half_a_minute_or_less_but_never_longer_than_it_did():
    assert watchable_speed(np.linspace(0, 30 * 86400, 10_000)) == 86400
    assert watchable_speed(np.linspace(0, 3600, 200)) == 1800
    assert watchable_speed(np.linspace(0, 1, 10_000)) == 1


def test_the_configured_format_is_used(site):
    site.write(blast_furnace(30), silicon={"format": "umh", "period": "5min"})
    run(*site.arguments)
    records = read_topic(site.broker, site.topics["readings"])
    assert [record.key.decode() for record in records] == list(TAGS) * 30
    assert json.loads(records[0].value).keys() == {"value", "timestamp_ms"}


def test_sensors_that_share_topics_share_messages(site):
    site.write(blast_furnace(30), a={"inputs": ["oxygen"]}, b={"inputs": ["oxygen", "basicity"]})
    run(*site.arguments)
    assert [set(row) for row in site.read("readings")] == [{"time", "oxygen", "basicity"}] * 30
    assert len(site.read("labs")) == 3


def test_it_says_what_will_not_work_as_hoped(site):
    site.write(blast_furnace(30).drop(columns="reported"), silicon={"history": "plant.csv"})
    said = CliRunner().invoke(main, site.arguments).stderr
    assert "will skip 30 of these 30 rows" in said
    assert "set `lab_delay`" in said
    site.write(blast_furnace(30)[["time", *TAGS]])
    assert "No lab results are sent" in CliRunner().invoke(main, site.arguments).stderr
    assert len(site.read("readings")) == 60


@pytest.mark.parametrize(
    ("columns", "broker", "complaint"),
    [
        (["time", *TAGS], "nonsense", "HOST:PORT"),
        (["time", "oxygen"], None, "blast_temp"),
        (list(TAGS), None, "has no times"),
    ],
)
def test_bad_input_is_refused_before_anything_is_sent(site, columns, broker, complaint):
    site.write(blast_furnace(30)[columns])
    assert complaint in refused(*site.arguments[:-1], broker or site.broker.address)
    assert site.read("readings") == []


def test_a_file_that_the_embedded_broker_cannot_hold_waits_for_its_reader(tmp_path):
    tags = {tag: tag + "_" * 200 for tag in TAGS}
    with Broker() as broker:
        site = Site(tmp_path, broker)
        site.write(blast_furnace(5000).rename(columns=tags), silicon={"inputs": [*tags.values()]})
        command = [sys.executable, "-m", "softsensor", *site.arguments]
        reader = KafkaConsumer(
            bootstrap_servers=broker.address,
            group_id=group_id("silicon"),
            auto_offset_reset="earliest",
            auto_commit_interval_ms=50,
            **broker.client,
        )
        with closing(reader), subprocess.Popen(command, stderr=subprocess.PIPE) as player:
            assert any(b"keeps only 5 MiB" in line for line in player.stderr)
            reader.assign([TopicPartition(site.topics["readings"], 0)])
            got = []
            until(lambda: got.extend(*reader.poll(100).values() or [[]]) or len(got) >= 5000)
            assert player.wait(60) == 0
    assert [record.offset for record in got] == list(range(5000))
    assert sum(len(record.value) for record in got) > 1.5 * PARTITION_BYTES


def test_the_endless_plant_writes_its_history_and_goes_on_from_it(site):
    site.write(blast_furnace(1), silicon={"history": "history.csv"})
    command = [sys.executable, "-m", "softsensor.demo.plant", str(site.config), *site.arguments[5:]]
    with subprocess.Popen(command) as plant:
        try:
            first = site.read("readings", at_least=2)[0]
        finally:
            plant.send_signal(signal.SIGTERM)
        assert plant.wait(60) == 0
    history = pd.read_csv(site.config.with_name("history.csv"))
    assert len(history) == HISTORY_ROWS
    assert pd.Timestamp(first["time"]) - pd.Timestamp(history["time"].iloc[-1]) == pd.Timedelta(
        "1s"
    )
    assert first.keys() == {"time", *TAGS}
