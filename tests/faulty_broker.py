"""The embedded broker, with faults on request."""

from ctypes import c_int, c_int64, c_size_t

from confluent_kafka import KafkaError

from softsensor.demo.broker import Broker

_PRODUCE = 0  # the request's number in the Kafka protocol
_ALL = -1


class FaultyBroker(Broker):
    """Its nodes are numbered from 1."""

    def down(self, node: int = _ALL) -> None:
        """Drop all connections and refuse new ones. The messages are kept."""
        self._call("broker_set_down", node)

    def up(self, node: int = _ALL) -> None:
        self._call("broker_set_up", node)

    def move_leader(self, topic: str, partition: int, node: int) -> None:
        self._call("partition_set_leader", topic.encode(), partition, node)

    def fail_produce(self, count: int, error: int = KafkaError.NOT_ENOUGH_REPLICAS) -> None:
        """Answer the next `count` produce requests, of any client, with a Kafka error code."""
        push = self._library.rd_kafka_mock_push_request_errors_array
        push(self._cluster, _PRODUCE, c_size_t(count), (c_int * count)(*[error] * count))

    def delete_records(self, topic: str, partition: int, before: int) -> None:
        """Drop a partition's oldest messages, as retention does."""
        self._call("partition_delete_records", topic.encode(), partition, c_int64(before))

    def recreate_topic(self, topic: str, partitions: int) -> None:
        """Replace a topic by an empty one. This broker has no other way to add partitions."""
        self._call("topic_delete", topic.encode())
        self.create_topic(topic, partitions)
