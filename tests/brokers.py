"""The broker for a test: the embedded one, or the one at SOFTSENSOR_TEST_BROKER (host:port)."""

import os
import time
import uuid
from contextlib import closing, contextmanager

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, TopicPartition

from softsensor.demo.broker import Broker


class ExternalBroker:
    """A real broker. The topics that a test creates on it are deleted afterwards."""

    def __init__(self, address):
        self.address, self.client, self._topics = address, {}, []

    def create_topic(self, name, partitions=1):
        self._admin.create_topics({name: {"num_partitions": partitions, "replication_factor": 1}})
        self._topics.append(name)

    def __enter__(self):
        self._admin = KafkaAdminClient(bootstrap_servers=self.address)
        return self

    def __exit__(self, *_):
        with closing(self._admin):
            if self._topics:
                self._admin.delete_topics(self._topics)


def open_broker():
    """A context manager with `address`, `client` and `create_topic`."""
    address = os.environ.get("SOFTSENSOR_TEST_BROKER")
    return ExternalBroker(address) if address else Broker()


def new_topic(broker, name="topic", partitions=1):
    """Creates a topic whose name no other test has."""
    name = f"{name}-{uuid.uuid4().hex[:8]}"
    broker.create_topic(name, partitions)
    return name


@contextmanager
def producer(broker):
    """A producer that is flushed on leaving."""
    client = KafkaProducer(bootstrap_servers=broker.address, linger_ms=5, **broker.client)
    with closing(client):
        yield client
        client.flush(30)


def read_topic(broker, topic, at_least=0, timeout=60):
    """All of a topic's records, partition by partition, once it has `at_least` that many."""
    with closing(KafkaConsumer(bootstrap_servers=broker.address, **broker.client)) as consumer:
        partitions = [TopicPartition(topic, p) for p in consumer.partitions_for_topic(topic)]
        consumer.assign(partitions)
        consumer.seek_to_beginning()
        ends, records, deadline = consumer.end_offsets(partitions), [], time.monotonic() + timeout
        while len(records) < at_least or any(consumer.position(p) < ends[p] for p in partitions):
            assert time.monotonic() < deadline, f"{topic} has only {len(records)} records"
            records += [record for batch in consumer.poll(100).values() for record in batch]
    return sorted(records, key=lambda record: (record.partition, record.offset))
