import logging
import socket
import ssl
import subprocess
import threading
from contextlib import closing, suppress

import pytest
from kafka import KafkaProducer

from softsensor.demo.furnace import TAGS
from softsensor.errors import SoftSensorError
from softsensor.formats.config.schema import Kafka
from softsensor.formats.messages.encode import reading_messages
from softsensor.service.kafka import clients
from tests.offline.commands import refused
from tests.programs import need
from tests.serving import LIVE, serving

SECRET = "hunter2-secret"
IMPATIENT = {"bootstrap_timeout_ms": 300}


def test_an_unreachable_broker_is_one_clear_message(site):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{reserved.getsockname()[1]}"
        text = site.add().path.read_text().replace(site.broker.address, address)
        site.path.write_text(text.replace("kafka:", f"kafka:\n  client: {IMPATIENT}"))
        assert f"cannot reach Kafka at {address}" in refused("serve", site.path)


@pytest.mark.parametrize(
    ("client", "advice"),
    [
        ({"sasl_plain_pasword": SECRET}, "did you mean 'sasl_plain_password'"),
        ({"sasl_plain_password": SECRET}, "security_protocol"),
        ({"ssl_cafile": SECRET}, "security_protocol"),
        ({"request_timeout_ms": SECRET}, "wrong kind of value"),
        ({"acks": 0}, "set by softsensor"),
    ],
)
def test_wrong_options_are_refused_without_repeating_their_values(broker, client, advice):
    with pytest.raises(SoftSensorError, match=advice) as refusal:
        clients.reach(Kafka(brokers=broker.address, client=client))
    assert SECRET not in str(refusal.value)


@pytest.mark.parametrize("opener", ["open_admin", "open_consumer", "open_producer"])
def test_every_client_speaks_tls_then_sasl_and_logs_no_secret(opener, tmp_path, caplog):
    """The server is a TLS socket that grants a PLAIN handshake, and notes what it then hears."""
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    names = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run([need("openssl"), *request.split(), *names], check=True, capture_output=True)
    context, heard = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), []
    context.load_cert_chain(certificate, key)
    # Version 0 answers: the APIs (Metadata, SaslHandshake, ApiVersions), then the mechanisms.
    versions = bytes.fromhex("0000 00000003 000300000001 001100000000 001200000000")
    answers = [bytes.fromhex("0023 00 00 000000"), versions, b"\0\0\0\0\0\1\0\5PLAIN"]

    def listen():
        with suppress(OSError), context.wrap_socket(server.accept()[0], server_side=True) as peer:
            stream = peer.makefile("rb")
            for answer in [*answers, None]:
                heard.append(stream.read(int.from_bytes(stream.read(4))))
                if answer:
                    peer.sendall((len(answer) + 4).to_bytes(4) + heard[-1][4:8] + answer)
            stream.close()

    client = {
        "bootstrap_timeout_ms": "1000",
        "security_protocol": "SASL_SSL",
        "ssl_cafile": str(certificate),
        "ssl_ciphers": "HIGH",
        "sasl_mechanism": "PLAIN",
        "sasl_plain_username": 4711,
        "sasl_plain_password": SECRET,
    }
    with socket.create_server(("127.0.0.1", 0)) as server, caplog.at_level(logging.DEBUG):
        threading.Thread(target=listen, daemon=True).start()
        kafka = Kafka(brokers=f"127.0.0.1:{server.getsockname()[1]}", client=client)
        with pytest.raises(SoftSensorError) as refusal:
            getattr(clients, opener)(kafka)
    assert heard[-1].endswith(f"\x004711\x00{SECRET}".encode())
    assert SECRET not in caplog.text + str(refusal.value) + repr(kafka)


def test_compressed_topics_are_read(site):
    config = site.add().config
    messages = reading_messages(LIVE[:4], TAGS, config.sensors["silicon"].format)
    for codec, (_, _, value) in zip(("gzip", "snappy", "lz4", "zstd"), messages, strict=True):
        options = {"bootstrap_servers": site.broker.address, **site.broker.client}
        with closing(KafkaProducer(compression_type=codec, **options)) as sender:
            sender.send(site.readings, value + b" " * 1000).get(30)
    with serving(config) as running:
        running.reaches(LIVE.times[3])
    assert len(site.published()) == 4
