"""Readings that are in time, and wait for their rows to be complete."""

from math import inf

from softsensor.sensor.alignment.readings import Readings


class Waiting:
    """They are kept as they came, so that taking the oldest leaves most of them untouched."""

    def __init__(self, stored: Readings) -> None:
        self._chunks: list[tuple[float, float, str, Readings]] = []  # first and last times, source
        self.oldest, self.size = inf, 0
        self.add("", stored)

    def add(self, source: str, readings: Readings) -> None:
        if len(readings):
            self._put((readings.times.min(), readings.times.max(), source, readings))

    def _put(self, chunk: tuple[float, float, str, Readings]) -> None:
        self._chunks.append(chunk)
        self.oldest, self.size = min(self.oldest, chunk[0]), self.size + len(chunk[3])

    def readings(self, source: str | None = None) -> Readings:
        """All, or those that may have come from one partition."""
        return Readings.join(
            own for _, _, name, own in self._chunks if source is None or name in ("", source)
        )

    def take(self, after: float, until: float, source: str | None = None) -> Readings:
        """Remove those between two times, and perhaps only of one partition."""
        chunks, taken = self._chunks, []
        self._chunks, self.oldest, self.size = [], inf, 0
        for chunk in chunks:
            first, last, name, readings = chunk
            if first > until or last <= after or (source and name not in ("", source)):
                self._put(chunk)
            elif after < first and last <= until:
                taken.append(readings)
            else:
                inside = (after < readings.times) & (readings.times <= until)
                taken.append(readings[inside])
                self.add(name, readings[~inside])
        return Readings.join(taken)
