"""Every use of kafka-python's internals. Check each one before allowing another version of it."""

import logging
from typing import Any

from kafka import KafkaAdminClient, KafkaProducer
from kafka.errors import KafkaTimeoutError, NodeNotReadyError, UnknownBrokerIdError
from kafka.net.compat import KafkaNetClient


class Admin(KafkaAdminClient):  # type: ignore[misc]
    # Its connections use this option, but its constructor does not know it.
    DEFAULT_CONFIG = KafkaAdminClient.DEFAULT_CONFIG | {"ssl_ciphers": None}


class Connections(KafkaNetClient):  # type: ignore[misc]
    """Takes a leader that is not among the listed brokers as one that is not ready yet.

    Metadata can say that while a broker restarts. kafka-python raises, and then its producer
    spins and its consumer never fetches from that broker again.
    """

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        manager, connect = self._manager, self._manager.get_connection

        def get_connection(node: int | str, *arguments: Any, **named: Any) -> Any:
            try:
                return connect(node, *arguments, **named)
            except UnknownBrokerIdError:
                manager.update_backoff(node)
                manager.cluster.request_update()
                raise NodeNotReadyError(node) from None

        manager.get_connection = get_connection


class _LastComplaint(logging.Handler):
    """kafka-python logs each retry, logs its options in debug, and raises only "timed out"."""

    text = ""

    def emit(self, record: logging.LogRecord) -> None:
        if str(record.msg).startswith("Bootstrap connection to"):
            self.text = str(record.args[1] if isinstance(record.args, tuple) else "")


complaint = _LastComplaint()
_logger = logging.getLogger("kafka")
_logger.setLevel(logging.WARNING)
_logger.addHandler(complaint)
_logger.propagate = False


def close_producer(producer: KafkaProducer) -> None:
    """Without waiting long for a broker that is down."""
    try:
        producer.close(timeout=0.5)
    except KafkaTimeoutError:
        # close() raises before it gets to these.
        producer._sender.force_close()
        producer._closed = True
