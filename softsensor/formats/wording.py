"""Phrases that messages to the user share."""

from collections.abc import Iterable
from difflib import get_close_matches


def nearest(name: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown name: the closest known one, or else a few of them."""
    folded = {other.casefold(): other for other in known}
    if close := get_close_matches(name.casefold(), folded, n=1):
        return f"did you mean {folded[close[0]]!r}?"
    listed = ", ".join(list(folded.values())[:20])
    return f"choose from {listed}{', ...' if len(folded) > 20 else ''}"


def count(number: int, noun: str) -> str:
    """Such as `1 row` or `2,394 rows`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def some(names: list[str], most: int = 8) -> str:
    """A list for a message, cut short if it is long."""
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(name[:80] for name in names[:most]) + rest
