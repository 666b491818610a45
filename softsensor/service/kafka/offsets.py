"""Offsets committed to Kafka. They are only for lag tools: a sensor's own are in its state."""

import logging
import threading

from kafka import OffsetAndMetadata
from kafka.errors import KafkaError, NoError

from softsensor.errors import SoftSensorError
from softsensor.formats.config.schema import Kafka
from softsensor.service.kafka.clients import group_id, open_admin
from softsensor.service.kafka.consumer import partition_of
from softsensor.service.throttled_log import ThrottledLog

log = logging.getLogger(__name__)


class OffsetCommitter:
    """Commits each sensor's latest stored offsets under its own group. Failures harm nothing."""

    def __init__(self, kafka: Kafka) -> None:
        self._kafka, self._admin = kafka, open_admin(kafka)
        self._due: dict[str, dict[str, int]] = {}
        self._wake, self._closed = threading.Event(), threading.Event()
        self._warnings = ThrottledLog(log)
        self._thread = threading.Thread(target=self._run, name="commit", daemon=True)
        self._thread.start()

    def commit(self, sensor: str, offsets: dict[str, int]) -> None:
        self._due[sensor] = offsets
        self._wake.set()

    def _run(self) -> None:
        while self._due or not self._closed.is_set():
            if not self._due:
                self._wake.wait()
                self._wake.clear()
                continue
            sensor = list(self._due)[0]  # noqa: RUF015 (in one step: another thread adds to it)
            offsets = self._due.pop(sensor)
            try:
                self._send(sensor, offsets)
            except (KafkaError, RuntimeError) as error:
                if self._closed.is_set():
                    return
                self._warnings.warn(
                    "commit",
                    f"Cannot commit to {group_id(sensor)}, so lag tools are behind: {error}",
                )
                self._due.setdefault(sensor, offsets)
                if not self._closed.wait(5):
                    self._reconnect()

    def _send(self, sensor: str, offsets: dict[str, int]) -> None:
        outcomes = self._admin.alter_group_offsets(
            group_id(sensor),
            {partition_of(key): OffsetAndMetadata(at, "", -1) for key, at in offsets.items()},
        )
        if outcomes and NoError not in outcomes.values():  # some may be of topics that are gone
            raise next(iter(outcomes.values()))()

    def _reconnect(self) -> None:
        """The client never forgets a group's coordinator, which may have moved."""
        try:
            self._admin.describe_cluster()  # while nothing answers, a new client is no use
            old, self._admin = self._admin, open_admin(self._kafka)
            old.close()
        except (KafkaError, RuntimeError, SoftSensorError):
            pass

    def close(self) -> None:
        self._closed.set()
        self._wake.set()
        self._thread.join(5)
        self._admin.close()
