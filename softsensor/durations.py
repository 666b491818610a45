"""Durations, to and from text."""

import re
from datetime import timedelta

_UNITS = {"ms": 1e-3, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400, "w": 604800}
_PART = r"\s*(\d+(?:\.\d+)?)\s*(ms|min|[smhdw])\s*"


def parse_duration(text: object) -> float:
    """Seconds in a duration such as `90s`, `48min` or `1h30m`. Only zero needs no unit."""
    if isinstance(text, timedelta):
        text = f"{text.total_seconds():f}s"
    if text not in (0, "0") and not re.fullmatch(f"(?:{_PART})+", str(text)):
        raise ValueError(f"{text!r} is not a duration; write it with a unit: 30s, 10min, 2h or 7d")
    return float(sum(float(n) * _UNITS[unit] for n, unit in re.findall(_PART, str(text))))


def format_duration(seconds: float) -> str:
    """A duration for people to read, which `parse_duration` takes back."""
    unit = next((u for u in ("d", "h", "min") if seconds >= 2 * _UNITS[u]), "s")
    return f"{round(seconds / _UNITS[unit], 3 if seconds < 2 else 1):g}{unit}"
