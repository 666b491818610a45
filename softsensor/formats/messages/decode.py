"""Kafka records, decoded to readings and lab results. No message makes a decoder raise."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import compress, cycle, repeat
from math import inf, isfinite
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

import numpy as np

from softsensor.arrays import Floats
from softsensor.formats.messages.payloads import (
    Record,
    Rejected,
    Rejection,
    TimeReader,
    finder,
    load,
)
from softsensor.formats.messages.presets import ITSELF, KEY, MessageFormat
from softsensor.formats.status_codes import TRUTH, UndeclaredScheme, is_good, lab_value
from softsensor.sensor.alignment.readings import Readings
from softsensor.sensor.alignment.repeated_hour import LabRoutine, passes
from softsensor.sensor.records import BAD, LabResult
from softsensor.sensor.words import word_code

Json = dict[str, Any]

_UA_HEADER = ("MessageType", "DataSetWriterId", "SequenceNumber")
_UA_STATUS_CODE = 19  # the type of a Variant that holds a status in place of the value


@dataclass(frozen=True)
class Refusal:
    offset: int
    reason: Rejection
    detail: str
    target: str | None = None  # the only lab-measured quality that it concerns


class LabMessage(NamedTuple):
    result: LabResult  # `known` is infinite unless the message says when it was reported
    zoned: bool
    stamp: float  # when it reached Kafka
    offset: int


class ReadingDecoder:
    """Finds some tags' readings. Messages about other tags cost little more than their JSON."""

    def __init__(
        self, shape: MessageFormat, tags: Sequence[str], timezone: ZoneInfo | None = None
    ) -> None:
        self._shape, self._times = shape, TimeReader(shape.time_unit, timezone)
        self._columns = {
            prefix + tag: column for prefix in (shape.prefix, "") for column, tag in enumerate(tags)
        }
        self._find_items = finder((shape.items,)) if shape.items else None
        self._find_tag = finder((shape.tag,)) if shape.tag and shape.tag != KEY else None
        self._find_fields = finder((shape.fields,)) if shape.fields not in (None, ITSELF) else None
        self._find_value, self._find_time = finder(shape.value), finder(shape.time)
        self._find_status = finder(shape.quality) if shape.quality else None
        self._read = self._read_one if shape.tag else self._read_several
        self._names: list[str] = []
        self._values: list[Any] = []
        self._groups: list[float] = []  # for each: time, zoned, timestamp, offset, count

    def decode(self, records: Sequence[Record], now: float) -> tuple[Readings, list[Refusal]]:
        """The readings, by offset and then by time, and what was wrong with any message.

        A bad item does not spoil the others in its message.
        """
        self._times.now = now
        refusals, read, plain = [], self._read, self._find_items is None
        for record in records:
            problem = None
            try:
                message = load(record.value)
                if plain and type(message) is dict:
                    read(message, message, record)
                    continue
                for item, around in self._items(message):
                    try:
                        read(item, around, record)
                    except Rejected as error:
                        problem = problem or (error.reason, error.detail)
            except Rejected as error:
                problem = error.reason, error.detail
            if problem:
                refusals.append(Refusal(record.offset, *problem))
        return self._readings(), refusals

    def tag_names(self, records: Sequence[Record]) -> set[str]:
        """Every tag that these messages mention, wanted or not."""
        names: set[str] = set()
        for record in records:
            try:
                for item, _ in self._items(load(record.value)):
                    names.update([self._tag(item, record)] if self._shape.tag else self._of(item))
            except Rejected:
                continue
        return {name.removeprefix(self._shape.prefix) for name in names}

    def _items(self, message: Any) -> Iterator[tuple[Json, Json]]:
        """Each item, with the message that it is in."""
        whole = True
        for part in message if type(message) is list else (message,):
            if type(part) is not dict:
                whole = False
                continue
            items = self._find_items(part) if self._find_items else None
            for item in items if type(items) is list else (part if items is None else items,):
                if type(item) is dict:
                    yield item, part
                else:
                    whole = False
        if not whole:
            raise Rejected(Rejection.WRONG_SHAPE, "it has something else where an object belongs")

    def _tag(self, item: Json, record: Record) -> str:
        if self._find_tag:
            tag = self._find_tag(item)
        else:
            tag = record.key and record.key.decode(errors="replace")
        if type(tag) is str:
            return tag
        if type(tag) is int:
            return str(tag)
        raise Rejected(Rejection.WRONG_SHAPE, f"it has no tag name at `{self._shape.tag}`")

    def _of(self, item: Json) -> Json:
        """An item's tags, and their values."""
        fields = self._find_fields(item) if self._find_fields else item
        if type(fields) is dict:
            return fields
        if fields is None and self._shape.preset == "opcua" and item.keys() & _UA_HEADER:
            return {}  # keep-alive or metadata
        raise Rejected(Rejection.WRONG_SHAPE, f"it has no object at `{self._shape.fields}`")

    def _read_one(self, item: Json, message: Json, record: Record) -> None:
        tag = self._tag(item, record)
        if tag in self._columns:
            good = self._note(record, 1, item, message)
            self._names.append(tag)
            self._values.append(self._find_value(item) if good else BAD)

    def _read_several(self, item: Json, message: Json, record: Record) -> None:
        fields = self._of(item)
        if self._columns.keys().isdisjoint(fields):
            return
        if not self._shape.value:
            good = self._note(record, len(fields), item, message)
            self._names += fields
            self._values += fields.values() if good else repeat(BAD, len(fields))
            return
        problem = None
        for tag, own in fields.items():
            if tag in self._columns:
                try:
                    own_value, own = (self._own_value(own), own) if type(own) is dict else (own, {})
                    good = self._note(record, 1, own, item, message)
                except Rejected as error:
                    problem = problem or (error.reason, error.detail)
                    continue
                self._names.append(tag)
                self._values.append(own_value if good else BAD)
        if problem:
            raise Rejected(*problem)

    def _own_value(self, own: Json) -> Any:
        if self._shape.preset == "opcua" and _UA_STATUS_CODE in (
            own.get("Type"),
            own.get("UaType"),
        ):
            return BAD
        return self._find_value(own)

    def _note(self, record: Record, count: int, *places: Json) -> bool:
        """Note the time of the next `count` readings, and return whether their status is good."""
        for place in places:
            if (stamp := self._find_time(place)) is not None:
                break
        (time, zoned), good = self._times.read(stamp, record), True
        if self._find_status:
            for place in places:
                if (status := self._find_status(place)) is not None:
                    try:
                        good = status is True or is_good(status, self._shape.quality_codes)
                    except UndeclaredScheme as error:
                        detail = f"its status is a number; {error}"
                        raise Rejected(Rejection.QUALITY_CODES, detail) from None
                    break
        self._groups += time, zoned, record.timestamp, record.offset, count
        return good

    def _readings(self) -> Readings:
        names, values, groups = self._names, self._values, np.reshape(self._groups, (-1, 5))
        self._names, self._values, self._groups = [], [], []
        times, zoned, stamps, offsets, counts = groups.T
        # Whole rows mostly repeat the same names, and comparing is far quicker than looking up.
        pattern = names[: int(counts[0])] if names else names
        pattern = pattern if names == pattern * len(groups) else names
        columns = np.fromiter(map(self._columns.get, pattern, repeat(-1)), np.int64, len(pattern))
        keep = cycle((columns >= 0).tolist())
        columns = np.tile(columns, len(names) // max(len(pattern), 1))
        group = np.repeat(np.arange(len(groups)), counts.astype(np.int64))
        wanted = columns >= 0
        group, numbers = group[wanted], _numbers(list(compress(values, keep)))
        readings = Readings.of(
            (np.rint(times * 1e6) / 1e6)[group],
            columns[wanted],
            numbers,
            (stamps / 1e3)[group],
            offsets[group],
            zoned[group],
        )
        if ((times[1:] < times[:-1]) & (offsets[1:] == offsets[:-1])).any():
            return readings[np.lexsort((readings.times, readings.offsets))]
        return readings


def _numbers(values: list[Any]) -> Floats:
    """Text gets its word's code. Anything else that is not a finite number is BAD."""
    try:
        numbers = np.fromiter(map(float, values), np.float64, len(values))
    except (TypeError, ValueError, OverflowError):
        numbers = np.array([value if type(value) is float else _number(value) for value in values])
    return np.where(np.isfinite(numbers), numbers, BAD)


def _number(value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        if type(value) is not str:
            return BAD
        return TRUTH[value.lower()] if value.lower() in TRUTH else word_code(value)


class LabDecoder:
    """Finds the results for some targets. Other analytes are passed over."""

    def __init__(self, targets: Collection[str], timezone: ZoneInfo | None = None) -> None:
        self._targets, self._times = set(targets), TimeReader("s", timezone)
        self.routines = {target: LabRoutine() for target in targets}

    def decode(
        self, records: Sequence[Record], now: float
    ) -> tuple[dict[str, list[LabMessage]], list[Refusal]]:
        """The results by target, and what was wrong with any message."""
        self._times.now = now
        labs: dict[str, list[LabMessage]] = {}
        refusals = []
        for record in records:
            try:
                message = load(record.value)
                if type(message) is not dict:
                    raise Rejected(Rejection.WRONG_SHAPE, "it is not an object")
            except Rejected as error:
                refusals.append(Refusal(record.offset, error.reason, error.detail))
                continue
            for target in message.keys() & self._targets:
                try:
                    lab = self._read(message, target, record)
                    labs.setdefault(target, []).append(lab)
                except Rejected as error:
                    refusals.append(Refusal(record.offset, error.reason, error.detail, target))
        return labs, refusals

    def _read(self, message: Json, target: str, record: Record) -> LabMessage:
        # The Kafka timestamp is near the time of the report, not that of the sample.
        sampled, zoned = self._times.read(message.get("time"), None)
        stamp = record.timestamp / 1e3
        known, repeat = stamp, zoned and 1.0
        if reported := message.get("reported") is not None:
            known, repeat = self._times.read(message["reported"], record)
            if bool(repeat) != bool(zoned):
                raise Rejected(Rejection.TIMEZONE, "only one of its times has a zone")
        value = _lab_value(message[target])
        sampled, known = self.routines[target].choose(
            passes(round(sampled * 1e6) / 1e6, zoned), passes(known, repeat)
        )
        result = LabResult(sampled, known if reported else inf, *value)
        return LabMessage(result, bool(zoned), stamp, record.offset)


def _lab_value(value: Any) -> tuple[float | None, bool, str]:
    """The number, or None for a withdrawal, whether it is a detection limit, and its side."""
    if value is None:
        return None, False, ""
    try:
        if type(value) is str:
            return lab_value(value)
        if type(value) in (int, float) and isfinite(value):
            return float(value), False, ""
    except (ValueError, OverflowError):
        pass
    raise Rejected(Rejection.BAD_VALUE, "the result is not a number, a limit or null")
