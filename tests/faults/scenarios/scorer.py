"""`softsensor serve` as a process, and what can be seen of it from outside."""

import re
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Self, TypeVar

import psutil

from tests.clusters import descendants, until
from tests.health import get

PATIENCE = 300
T = TypeVar("T")


class Scorer:
    """Leaving it sends SIGTERM. `before` is a command that runs it, such as `prlimit`."""

    def __init__(self, config: Path, before: Sequence[str] = ()) -> None:
        self.began, self.log = time.time(), ""
        self.last_words: str | None = None
        """It is killed the moment that it logs this."""
        self._folder = config.parent
        self.process = psutil.Popen(
            [*before, sys.executable, "-m", "softsensor", "serve", config],
            stderr=subprocess.PIPE,
            text=True,
        )
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()

    def _listen(self) -> None:
        for line in self.process.stderr:
            if self.last_words and self.last_words in line:
                self.process.kill()
            self.log += line

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if not self.ended:
            self.process.terminate()
        try:
            self.wait()
        finally:
            if not self.ended:
                self.process.kill()
            self._listener.join()
            self.process.stderr.close()
            with (self._folder / "serve.log").open("a") as file:
                file.write(f"{self.log}-- ended with {self.process.returncode}\n")

    @property
    def ended(self) -> bool:
        return self.process.poll() is not None

    def wait(self) -> int:
        """Its exit status, once it has ended and the log is whole."""
        until(lambda: self.ended, PATIENCE)
        self._listener.join()
        return self.process.returncode

    def until(self, condition: Callable[[], T], what: str) -> T:
        """The condition's first true value. The scorer must live that long."""
        deadline = time.monotonic() + PATIENCE
        while not (value := condition()):
            assert not self.ended, f"serve ended before {what}: {self.log[-300:]!r}"
            assert time.monotonic() < deadline, f"{PATIENCE} s passed before {what}"
            time.sleep(0.1)
        return value

    def metric(self, name: str, *labels: str) -> list[float]:
        """Its values, in the series that have all these label values."""
        port = self.until(lambda: re.search(r"metrics are on port (\d+)", self.log), "its start")
        try:
            text = get(int(port[1]), "/metrics")[1]
        except ConnectionError:
            return []
        series = re.findall(rf"^softsensor_{name}{{(.*)}} (\S+)$", text, re.MULTILINE)
        return [float(value) for own, value in series if all(f'"{x}"' in own for x in labels)]

    def shows(self, name: str, value: float, *labels: str) -> None:
        self.until(lambda: value in self.metric(name, *labels), f"{name} was {value}")

    def retrainings(self) -> int:
        """How many challengers have been judged in the life of its sensors."""
        outcomes = ("promoted", "rejected")
        return int(sum(sum(self.metric("retrains_total", outcome)) for outcome in outcomes))

    def busy(self, actor: str, among: int | None = None) -> psutil.Process:
        """An actor that is in a call. Ray puts the method in the process's title."""
        found = self.until(lambda: descendants(f"ray::{actor}", among), f"{actor} ran")
        return found[0]

    @contextmanager
    def suspended(self) -> Iterator[None]:
        self.process.suspend()
        try:
            yield
        finally:
            self.process.resume()

    def peak_memory(self, *, reset: bool = False) -> float:
        """In MB, as the kernel counts it: since its start, or the last reset. Ray is not in it."""
        folder = Path("/proc", str(self.process.pid))
        if reset:
            (folder / "clear_refs").write_text("5")
        peak = re.search(r"VmHWM:\s*(\d+)", (folder / "status").read_text())
        return int(peak[1]) * 1024 / 1e6
