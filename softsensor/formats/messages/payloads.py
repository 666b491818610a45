"""What all messages have in common: JSON within limits, times, and reasons for rejection."""

import json
import re
from collections.abc import Callable
from datetime import UTC, datetime
from enum import StrEnum
from typing import Any, Protocol
from zoneinfo import ZoneInfo

import msgspec

from softsensor.formats.times import UNITS

MAX_BYTES = 2**20
MAX_DEPTH = 32
EARLIEST = datetime(1980, 1, 1, tzinfo=UTC).timestamp()
AHEAD = 600.0
"""By how many seconds a stamp may be ahead of the wall clock."""

_FURTHEST_EAST = 14 * 3600.0
_SKEW = 120.0  # between the clocks behind a message's own time and its Kafka timestamp
_SAME_BRACKETS = bytes.maketrans(b"[]", b"{}")
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))
_STRING = re.compile(rb'"(?:[^"\\]++|\\.?)*+"?', re.DOTALL)
_NUMBER = re.compile(r"[0-9]{9,20}(?:\.[0-9]{1,9})?")
_decode = msgspec.json.Decoder().decode


class Record(Protocol):
    """A Kafka record."""

    key: bytes | None
    value: bytes | None
    offset: int
    timestamp: int  # in milliseconds


class Rejection(StrEnum):
    EMPTY = "empty"
    TOO_LARGE = "too_large"
    TOO_DEEP = "too_deep"
    NOT_JSON = "not_json"
    WRONG_SHAPE = "wrong_shape"
    BAD_TIME = "bad_time"
    IMPOSSIBLE_TIME = "impossible_time"
    TIME_JUMP = "time_jump"
    TIMEZONE = "timezone"
    QUALITY_CODES = "quality_codes"
    BAD_VALUE = "bad_value"
    LATE = "late"


class Rejected(Exception):
    def __init__(self, reason: Rejection, detail: str) -> None:
        self.reason, self.detail = reason, detail


def load(value: bytes | None) -> Any:
    """A message's JSON."""
    if not value:
        raise Rejected(Rejection.EMPTY, "the message has no value")
    if len(value) > 2 * MAX_DEPTH:
        if len(value) > MAX_BYTES:
            raise Rejected(Rejection.TOO_LARGE, f"it has {len(value)} bytes, over {MAX_BYTES}")
        if _is_deep(value) and _is_deep(_STRING.sub(b"", value)):
            raise Rejected(Rejection.TOO_DEEP, f"it is nested more than {MAX_DEPTH} deep")
    try:
        return _decode(value)
    except (ValueError, RecursionError, msgspec.MsgspecError):
        try:
            # Slower, but it takes the NaN and Infinity that many producers write.
            return json.loads(value)
        except (ValueError, RecursionError):
            raise Rejected(Rejection.NOT_JSON, "it is not JSON") from None


def _is_deep(value: bytes) -> bool:
    brackets = value.translate(_SAME_BRACKETS, _NOT_BRACKETS)
    if len(brackets) <= MAX_DEPTH:
        return False
    for _ in range(MAX_DEPTH):  # each pass takes away the innermost level
        brackets, before = brackets.replace(b"{}", b""), brackets
        if len(brackets) == len(before):
            return brackets.count(b"{") > MAX_DEPTH
    return bool(brackets)


def finder(paths: tuple[str, ...]) -> Callable[[dict[str, Any]], Any]:
    """A function that returns what is at the first of the paths that an object has, or None."""
    steps = [path.split(".") for path in paths]
    if len(steps) == 1 and len(steps[0]) == 1:
        key = paths[0]
        return lambda item: item.get(key)

    def find(item: dict[str, Any]) -> Any:
        for path in steps:
            found: Any = item
            for step in path:
                found = found.get(step) if type(found) is dict else None
            if found is not None:
                return found
        return None

    return find


class TimeReader:
    """Reads the times in messages, and refuses those that cannot be true."""

    def __init__(self, unit: str, timezone: ZoneInfo | None) -> None:
        self._unit, self._per_second, self._timezone = unit, UNITS[unit], timezone
        self.now = 0.0

    def read(self, stamp: object, record: Record | None) -> tuple[float, float]:
        """Seconds since 1970, and 1 if the zone is known. If not, 0, and it is read as UTC.

        A time in the hour that autumn repeats is read as the first pass, unless the record shows
        which is meant. The seconds to its second pass then stand in place of the 1.
        """
        if type(stamp) is int or type(stamp) is float:
            if EARLIEST * self._per_second <= stamp <= (self.now + AHEAD) * self._per_second:
                return stamp / self._per_second, True
            raise self._impossible_number(stamp)
        if type(stamp) is not str:
            raise Rejected(Rejection.BAD_TIME, "it has no time where the format looks for one")
        if stamp[4:5] != "-" and _NUMBER.fullmatch(stamp):
            return self.read(float(stamp), record)
        try:
            time = datetime.fromisoformat(stamp)
            naive = time.tzinfo is None and self._timezone is None
            seconds, repeat = (time.timestamp(), 0) if time.tzinfo else self._local(time, record)
        except (ValueError, OverflowError):
            raise Rejected(Rejection.BAD_TIME, f"{stamp[:40]!r} is not an ISO 8601 time") from None
        if not EARLIEST <= seconds <= self.now + AHEAD + naive * _FURTHEST_EAST:
            when = "before 1980" if seconds < EARLIEST else "in the future"
            raise Rejected(Rejection.IMPOSSIBLE_TIME, f"{stamp[:40]!r} is {when}")
        return seconds, repeat or not naive

    def _local(self, time: datetime, record: Record | None) -> tuple[float, float]:
        first = time.replace(tzinfo=self._timezone or UTC).timestamp()
        second = time.replace(tzinfo=self._timezone or UTC, fold=1).timestamp()
        if second > first and record:
            for turn in (first, second):
                if -_SKEW <= record.timestamp / 1e3 - turn <= AHEAD:
                    return turn, 0
        return first, max(second - first, 0)

    def _impossible_number(self, stamp: float) -> Rejected:
        detail = f"a time of {str(stamp)[:24]} {self._unit} is before 1980 or in the future"
        for unit, per_second in UNITS.items():
            if EARLIEST * per_second <= stamp <= (self.now + AHEAD) * per_second:
                detail += f"; it looks like {unit}, which for readings is `time_unit: {unit}`"
        return Rejected(Rejection.IMPOSSIBLE_TIME, detail)
