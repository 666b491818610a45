"""Kafka clients. Each gets the user's options, and none of them is ever logged."""

import threading
from concurrent.futures import Future
from contextlib import closing
from typing import Any

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer
from kafka.errors import KafkaError

from softsensor.errors import SoftSensorError
from softsensor.formats.config.schema import Kafka
from softsensor.formats.wording import nearest
from softsensor.service.kafka.compat import Admin, Connections, complaint
from softsensor.service.kafka.compat import close_producer as close_producer

PATIENCE_MS = 8000
"""How long to try to reach the brokers at the start."""

# `softsensor broker` cannot negotiate versions, and answers a fetch only when its wait is over.
_THROWAWAY = {"api_version": (2, 3), "fetch_max_wait_ms": 10}
_COMMON = {
    "client_id": "softsensor",
    "bootstrap_timeout_ms": PATIENCE_MS,
    "reconnect_backoff_max_ms": 2000,
    "metrics_enabled": False,
}
_CONSUMER = {"fetch_max_wait_ms": 100, "fetch_max_bytes": 4 * 2**20}
_PRODUCER = {"linger_ms": 2, "batch_size": 2**18, "max_block_ms": 2000}
_OURS = {
    "group_id": None,
    "enable_auto_commit": False,
    "auto_offset_reset": "none",
    # A poll must take in every answer that has come, or a partition could seem to be at its end.
    "max_poll_records": 2**31,
    "acks": -1,
    # After one refused batch, the idempotent producer fails every later send. One request at a
    # time keeps the order without it.
    "enable_idempotence": False,
    "max_in_flight_requests_per_connection": 1,
    "transactional_id": None,
    "key_serializer": None,
    "value_serializer": None,
    "key_deserializer": None,
    "value_deserializer": None,
}


def group_id(sensor: str) -> str:
    return f"softsensor.{sensor}"


def reach(kafka: Kafka) -> tuple[Kafka, bool]:
    """Make sure that the brokers answer.

    Returns the settings to use, and whether the broker is the throwaway one, which needs more.
    """
    local = all(broker.startswith(("127.", "localhost:")) for broker in kafka.brokers)
    tuned = kafka.model_copy(update={"client": _THROWAWAY | kafka.client})
    with closing(open_admin(tuned if local else kafka)) as admin:
        try:
            throwaway = local and admin.describe_cluster()["cluster_id"].startswith("mockCluster")
        except (KafkaError, AttributeError):
            throwaway = False
    return tuned if throwaway else kafka, throwaway


def list_topics(kafka: Kafka) -> set[str]:
    """Those that this user may see."""
    with closing(open_admin(kafka)) as admin:
        try:
            return set(admin.list_topics())
        except KafkaError as error:
            raise SoftSensorError(f"cannot list the topics: {error}") from None


def open_consumer(kafka: Kafka) -> KafkaConsumer:
    """One that belongs to no group, and must be told where to start."""
    return _open(KafkaConsumer, kafka, _CONSUMER | {"allow_auto_create_topics": False})


def open_producer(kafka: Kafka) -> KafkaProducer:
    return _open(KafkaProducer, kafka, _PRODUCER)


def open_admin(kafka: Kafka) -> KafkaAdminClient:
    return _open(Admin, kafka, {"request_timeout_ms": 5000})


def _open(kind: Any, kafka: Kafka, tuning: dict[str, Any]) -> Any:
    options: dict[str, Any] = _COMMON | tuning | _options(kafka.client) | _OURS
    options["kafka_client"] = Connections
    options = {key: value for key, value in options.items() if key in kind.DEFAULT_CONFIG}
    complaint.text, client = "", Future[Any]()

    def connect() -> None:
        try:
            client.set_result(kind(bootstrap_servers=list(kafka.brokers), **options))
        except Exception as error:
            client.set_exception(error)

    # kafka-python would wait for ever on a TLS handshake that gets no answer.
    threading.Thread(target=connect, daemon=True).start()
    try:
        return client.result(options["bootstrap_timeout_ms"] / 1000 + 1)
    except (KafkaError, OSError, ValueError, RuntimeError) as error:
        cause = (complaint.text or str(error) or "no answer").removeprefix("KafkaConnectionError: ")
        raise SoftSensorError(
            f"cannot reach Kafka at {', '.join(kafka.brokers)} ({cause}); "
            "check that it is running, and check `kafka.brokers` and `kafka.client`"
        ) from None


def _options(client: dict[str, Any]) -> dict[str, Any]:
    """The user's options as kafka-python wants them. An error never repeats a value."""
    defaults = KafkaConsumer.DEFAULT_CONFIG | KafkaProducer.DEFAULT_CONFIG
    options = {}
    for key, value in client.items():
        if key in _OURS or key == "bootstrap_servers":
            raise SoftSensorError(f"kafka.client.{key} is set by softsensor; leave it out")
        if key not in defaults:
            raise SoftSensorError(f"kafka.client has no option {key!r}; {nearest(key, defaults)}")
        try:
            options[key] = _convert(key, value, defaults[key])
        except (KeyError, TypeError, ValueError):
            raise SoftSensorError(
                f"kafka.client.{key} has the wrong kind of value; see kafka-python's documentation"
            ) from None
    protocol = options.get("security_protocol", "PLAINTEXT")
    if protocol not in ("PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"):
        raise SoftSensorError(
            "kafka.client.security_protocol must be PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL"
        )
    for layer in ("ssl", "sasl"):
        if layer.upper() not in protocol and any(key.startswith(f"{layer}_") for key in options):
            raise SoftSensorError(
                f"kafka.client has {layer}_ options, which {protocol} ignores; "
                "set its `security_protocol`"
            )
    return options


def _convert(key: str, value: Any, default: Any) -> Any:
    """What comes from the environment is text, whatever it stands for."""
    if value is None:
        return None
    if key == "api_version":
        return tuple(map(int, value if isinstance(value, list | tuple) else str(value).split(".")))
    if isinstance(default, bool):
        return {"true": True, "false": False}[str(value).lower()]
    if isinstance(default, int | float) or key.endswith("_bytes"):
        return int(value)
    return str(value) if isinstance(value, int) else value
