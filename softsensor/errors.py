"""The one kind of error that users are meant to see."""


class SoftSensorError(Exception):
    """Says what was wrong, where, and what to do about it. Shown without a traceback."""


def describe(error: Exception) -> str:
    """One line, for a log or a decision. Ray's errors end with their cause."""
    last = str(error).strip().rpartition("\n")[2]
    return last if isinstance(error, SoftSensorError) else f"{type(error).__name__}: {last}"
