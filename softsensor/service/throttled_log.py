"""Warnings about lasting trouble, which would otherwise fill the log."""

import logging
import time

EVERY = 60.0


class ThrottledLog:
    def __init__(self, log: logging.Logger) -> None:
        self._log, self._next = log, dict[str, float]()

    def warn(self, kind: str, text: str) -> None:
        """Log at most one warning of each kind a minute."""
        if (now := time.monotonic()) >= self._next.get(kind, now):
            self._next[kind] = now + EVERY
            self._log.warning("%s", text)
