"""The one kind of error that users are meant to see."""


class SoftSensorError(Exception):
    """Says what was wrong, where, and what to do about it. Shown without a traceback."""
