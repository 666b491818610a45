import signal
import subprocess
import sys
from types import SimpleNamespace

import pytest
import yaml
from kafka.errors import KafkaError

from softsensor.demo.broker import CLIENT
from softsensor.errors import SoftSensorError
from tests.brokers import new_topic, open_broker, producer, read_topic
from tests.faulty_broker import FaultyBroker


def test_messages_come_back_from_their_partitions():
    with open_broker() as broker:
        topic = new_topic(broker, partitions=3)
        with producer(broker) as client:
            for n in range(3):
                client.send(topic, b"%d" % n, partition=n)
        assert [(r.partition, r.value) for r in read_topic(broker, topic)] == [
            (0, b"0"),
            (1, b"1"),
            (2, b"2"),
        ]


def test_the_command_prints_settings_that_work_and_stops_on_sigterm():
    command = [sys.executable, "-m", "softsensor", "broker"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            kafka = yaml.safe_load("".join([process.stdout.readline() for _ in range(4)][2:]))
            broker = SimpleNamespace(address=kafka["kafka"]["brokers"][0], client=CLIENT)
            with producer(broker) as sender:
                sender.send("new", b"hello")
            assert broker.address.startswith("127.0.0.1:")
            assert [record.value for record in read_topic(broker, "new")] == [b"hello"]
        finally:
            process.send_signal(signal.SIGTERM)
        assert process.wait(30) == 0


def test_each_fault_takes_effect():
    with FaultyBroker(nodes=2) as broker, producer(broker) as client:
        topic = new_topic(broker)
        with pytest.raises(SoftSensorError, match="already exists"):
            broker.create_topic(topic)
        client.send(topic, b"a").get(30)

        broker.down()
        waiting = client.send(topic, b"b")
        with pytest.raises(KafkaError, match="Timeout"):
            waiting.get(0.3)
        broker.up()
        waiting.get(30)

        broker.move_leader(topic, 0, 1)
        broker.down(2)
        client.send(topic, b"c").get(30)
        broker.delete_records(topic, 0, before=1)
        assert [record.value for record in read_topic(broker, topic)] == [b"b", b"c"]

        broker.fail_produce(1, error=10)
        with pytest.raises(KafkaError, match="MessageSizeTooLarge"):
            client.send(topic, b"refused").get(30)

        broker.up(2)
        broker.recreate_topic(topic, 2)
        assert read_topic(broker, topic) == []
