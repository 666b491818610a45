"""The HTTP server for Prometheus and for health probes."""

import socket
import threading
from collections.abc import Callable, Mapping
from http import HTTPStatus
from socketserver import ThreadingTCPServer
from urllib.parse import urlsplit

from prometheus_client import MetricsHandler
from prometheus_client.registry import Collector, CollectorRegistry


class Server(ThreadingTCPServer):
    """Serves `collector` at /metrics, and each probe at its path, until it is closed.

    The servers of prometheus_client and http.server ask DNS for their own name, and wait for ever
    on a client that sends nothing. This one hangs up after `patience` seconds.
    """

    allow_reuse_address = True
    daemon_threads = True

    def __init__(
        self,
        address: str,
        collector: Collector,
        probes: Mapping[str, Callable[[], bool]],
        patience: float = 10.0,
    ) -> None:
        class Handler(MetricsHandler):
            registry = CollectorRegistry()
            timeout = patience

            def do_GET(self) -> None:
                path = self.path.partition("?")[0]
                if path in ("/", "/metrics"):
                    super().do_GET()
                elif path in probes:
                    self.answer(HTTPStatus.OK if probes[path]() else HTTPStatus.SERVICE_UNAVAILABLE)
                else:
                    self.answer(HTTPStatus.NOT_FOUND)

            def answer(self, status: HTTPStatus) -> None:
                self.send_response(status)
                self.send_header("Content-Type", "text/plain")
                self.end_headers()
                self.wfile.write(f"{status.phrase}\n".encode())

        Handler.registry.register(collector)
        parts = urlsplit(f"//{address}")
        if not parts.hostname or parts.port is None:
            raise ValueError("it is not written as host:port")
        self.address_family = socket.AF_INET6 if ":" in parts.hostname else socket.AF_INET
        super().__init__((parts.hostname, parts.port), Handler)
        threading.Thread(target=self.serve_forever, args=(0.1,), daemon=True).start()

    def close(self) -> None:
        self.shutdown()
        self.server_close()
