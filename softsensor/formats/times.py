"""Single times, to and from text."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from softsensor.errors import SoftSensorError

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


def format_time(seconds: float) -> str:
    """ISO 8601 in UTC, with fractions of a second only if there are any."""
    return (_EPOCH + timedelta(seconds=float(seconds))).isoformat().replace("+00:00", "Z")
