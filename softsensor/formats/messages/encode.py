"""The messages that softsensor writes: estimates, dead letters, and played-back plant data."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from itertools import repeat
from math import isfinite, isnan
from types import MappingProxyType
from typing import Any

import msgspec

from softsensor.arrays import Rows
from softsensor.formats.messages.presets import ITSELF, KEY, MessageFormat
from softsensor.formats.times import UNITS
from softsensor.sensor.records import Estimates, LabResult, Quality, Reason

QUOTED_BYTES = 4096
"""How much of a rejected message its dead letter holds."""

_QUALITIES = [quality.name.lower() for quality in Quality]
_encoder = msgspec.json.Encoder()


class _Estimate(msgspec.Struct, gc=False):
    sensor: str
    kind: str
    time: datetime
    valid_until: datetime
    estimate: float | None  # NaN is written as null
    lower: float | None
    upper: float | None
    quality: str
    reasons: tuple[str, ...]
    notes: tuple[str, ...]
    model: int | None


def _times(seconds: Iterable[float], zoned: bool) -> Iterator[datetime]:
    times = map(datetime.fromtimestamp, seconds, repeat(UTC))
    return times if zoned else (time.replace(tzinfo=None) for time in times)


def estimate_messages(sensor: str, estimates: Estimates, zoned: bool = True) -> list[bytes]:
    """Times end in `Z` only if their zone is known."""
    messages = map(
        _Estimate,
        repeat(sensor),
        repeat("estimate"),
        _times(estimates.times.tolist(), zoned),
        _times(estimates.valid_until.tolist(), zoned),
        estimates.estimate.tolist(),
        estimates.lower.tolist(),
        estimates.upper.tolist(),
        map(_QUALITIES.__getitem__, estimates.quality.tolist()),
        estimates.reasons,
        estimates.notes,
        [version or None for version in estimates.model.tolist()],
    )
    return list(map(_encoder.encode, messages))


def silence_message(sensor: str, now: float, valid_until: float, model: int | None) -> bytes:
    start, end = _times((now, valid_until), zoned=True)
    quality, reasons = _QUALITIES[Quality.BAD], (Reason.STREAM_SILENT.value,)
    return _encoder.encode(
        _Estimate(sensor, "status", start, end, None, None, None, quality, reasons, (), model)
    )


def dead_letter(
    sensor: str,
    topic: str,
    partition: int,
    offset: int,
    reason: str,
    detail: str,
    value: bytes | None,
) -> bytes:
    return _encoder.encode(
        {
            "sensor": sensor,
            "reason": reason,
            "detail": detail,
            "topic": topic,
            "partition": partition,
            "offset": offset,
            "message": None if value is None else value[:QUOTED_BYTES].decode(errors="replace"),
        }
    )


def lab_message(lab: LabResult, target: str, zoned: bool = True, reported: bool = True) -> bytes:
    sampled, known = _times((lab.sampled, lab.known), zoned)
    value = f"{lab.side}{lab.value}" if lab.side else lab.value
    return _encoder.encode(
        {"time": sampled} | ({"reported": known} if reported else {}) | {target: value}
    )


def reading_messages(
    rows: Rows,
    columns: Sequence[str],
    shape: MessageFormat,
    zoned: bool = True,
    words: Mapping[float, str] = MappingProxyType({}),
) -> Iterator[tuple[int, bytes | None, bytes]]:
    """Rows as messages that `shape` reads back: each with its row's index, its key and its value.

    A silent tag is left out, and a bad one is null. `words` gives the text of each code.
    """
    names = [shape.prefix + tag for tag in columns]
    # Rows and OPC UA are written with text for times, and other sources with numbers.
    as_text = not zoned or shape.preset in ("rows", "opcua")
    times = zip(rows.times.tolist(), _times(rows.times.tolist(), zoned), strict=True)
    for index, (seconds, text) in enumerate(times):
        number = seconds * UNITS[shape.time_unit]
        time = text if as_text else int(number) if number.is_integer() else number
        said = {
            name: words.get(value, value) if isfinite(value) else None
            for name, value in zip(names, rows.values[index].tolist(), strict=True)
            if not isnan(value)
        }
        said = said or dict.fromkeys(names)  # a row with nothing in it still wants an estimate
        items = list(_items(said, time, shape))
        if shape.items and shape.tag != KEY:
            yield index, None, _encoder.encode(_put({}, shape.items, [item for _, item in items]))
        else:
            for key, item in items:
                yield index, key, _encoder.encode(item)


def _items(
    said: Mapping[str, object], time: object, shape: MessageFormat
) -> Iterator[tuple[bytes | None, dict[str, Any]]]:
    value_path = min(shape.value, key=lambda path: path.count("."), default=None)

    def reading(value: object) -> dict[str, Any]:
        return _put(_put({}, shape.time[0], time), value_path or "", value)

    if shape.tag:
        for tag, value in said.items():
            item = reading(value)
            yield tag.encode(), item if shape.tag == KEY else _put(item, shape.tag, tag)
        return
    fields = {tag: reading(value) for tag, value in said.items()} if value_path else said
    item = {} if value_path else _put({}, shape.time[0], time)
    yield (
        None,
        item | dict(fields) if shape.fields == ITSELF else _put(item, shape.fields or "", fields),
    )


def _put(item: dict[str, Any], path: str, value: object) -> dict[str, Any]:
    *outer, last = path.split(".")
    place = item
    for step in outer:
        place = place.setdefault(step, {})
    place[last] = value
    return item
