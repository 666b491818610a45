"""Single times, to and from text, and whether two sources of times can be joined."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from softsensor.errors import SoftSensorError

UNITS = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}
"""Of a time that is written as a number, in one second."""
SET_TIMEZONE = "set `timezone` (or --timezone), such as Europe/Berlin or UTC"

RESOLUTION = 1e-6
"""Times are printed and typed to the microsecond."""

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def parse_time(text: str, timezone: ZoneInfo | None = None) -> float:
    """An ISO 8601 time that a user typed. One without a zone is in `timezone`, or else UTC."""
    try:
        time = datetime.fromisoformat(text.strip())
    except ValueError:
        raise SoftSensorError(
            f"{text!r} is not a time; write it as 2026-03-01T08:00:00Z or 2026-03-01 08:00"
        ) from None
    if time.tzinfo is None:
        time = time.replace(tzinfo=timezone or UTC)
        if time.utcoffset() != time.replace(fold=1).utcoffset():
            raise SoftSensorError(
                f"the clocks in {timezone} change at {text}; add its offset, such as {time:%z}"
            )
    return time.timestamp()


def format_time(seconds: float, zoned: bool = True, timezone: ZoneInfo | None = None) -> str:
    """ISO 8601: in `timezone` or else UTC, or as the source wrote it if that named no zone."""
    time = (_EPOCH + timedelta(seconds=float(seconds))).astimezone(timezone or UTC)
    return time.isoformat().replace("+00:00", "Z" if zoned else "")


def zone_clash(one: object, one_zoned: bool, other: object, other_zoned: bool) -> str | None:
    """Why the times in two places cannot be joined, if they cannot."""
    if one_zoned == other_zoned:
        return None
    local, zoned = (other, one) if one_zoned else (one, other)
    return f"the times in {local} have no zone, but those in {zoned} do; {SET_TIMEZONE}"
