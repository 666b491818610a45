"""A throwaway Kafka broker in this process: librdkafka's mock cluster, on loopback."""

import ctypes
from ctypes import c_char_p, c_int, c_size_t, c_void_p
from typing import Any, Self

from confluent_kafka import KafkaError, cimpl

from softsensor.errors import SoftSensorError

PARTITION_BYTES = 5 * 2**20
"""What a partition keeps. Older messages are dropped."""
CLIENT = {"api_version": (2, 3)}
"""What kafka-python must be told to work with this broker."""

_PRODUCER = 0


class Broker:
    """Speaks the real protocol over TCP, on free ports, and keeps everything in memory.

    A topic that is not created first gets four partitions when it is first used.
    """

    def __init__(self, nodes: int = 1) -> None:
        # The Python package does not wrap the mock cluster, but links the library that holds it.
        self._library = library = ctypes.CDLL(cimpl.__file__)
        library.rd_kafka_conf_new.restype = c_void_p
        library.rd_kafka_new.restype = c_void_p
        library.rd_kafka_mock_cluster_new.restype = c_void_p
        library.rd_kafka_mock_cluster_bootstraps.restype = c_char_p

        settings = c_void_p(library.rd_kafka_conf_new())
        library.rd_kafka_conf_set(settings, b"log_level", b"3", None, c_size_t(0))
        self._owner = c_void_p(library.rd_kafka_new(_PRODUCER, settings, None, c_size_t(0)))
        self._cluster = c_void_p(library.rd_kafka_mock_cluster_new(self._owner, c_int(nodes)))
        if not self._cluster:
            raise SoftSensorError("the embedded broker cannot listen on 127.0.0.1")
        self.addresses: list[str] = (
            library.rd_kafka_mock_cluster_bootstraps(self._cluster).decode().split(",")
        )
        self.address = self.addresses[0]
        self.client: dict[str, Any] = dict(CLIENT)

    def create_topic(self, name: str, partitions: int = 1) -> None:
        self._call("topic_create", name.encode(), partitions, len(self.addresses))

    def _call(self, function: str, *arguments: object) -> None:
        if code := getattr(self._library, f"rd_kafka_mock_{function}")(self._cluster, *arguments):
            raise SoftSensorError(f"embedded broker, {function}: {KafkaError(code).str()}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._library.rd_kafka_mock_cluster_destroy(self._cluster)
        self._library.rd_kafka_destroy(self._owner)
