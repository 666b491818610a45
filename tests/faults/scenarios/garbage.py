"""Bad messages, made by spoiling good ones."""

import json
from collections.abc import Iterator
from random import Random
from typing import Any

JUNK = (
    "", "Bad Input", "I/O Timeout", "\x00", "\ud800", "温度", "9" * 400, "2025-13-45T99:00:00Z",
    "0001-01-01T00:00:00+23:59", "9999-12-31T23:59:59-23:59", "0x", "<",
    float("nan"), float("inf"), -float("inf"), 10**400, -(10**400),
    [], [[]], [None], {}, {"": {}}, {"Value": {"Body": []}}, {"Code": []},
)  # fmt: skip
"""None of these is a time or a lab result, so no spoiled message says anything new."""

Spoiled = tuple[bytes | None, bool]
"""A message, and whether every decoder must reject it."""


def spoil(good: bytes, random: Random) -> Spoiled:
    at = random.randrange(1, len(good))
    match random.randrange(10):
        case 0:
            return random.choice([None, b"", b"null", b"7", b'"text"', b"[1]", b"<xml/>"]), True
        case 1:
            return b"\x08" + random.randbytes(random.randrange(200)), True
        case 2:
            return good[:at], True
        case 3:
            depth = random.randrange(33, 200)
            return b"[" * depth + good + b"]" * depth, True
        case 4:
            return good[:at] + bytes([random.choice(b'\x00\xff{}[]"\\')]) + good[at:], False
        case kind:
            message = json.loads(good)
            for _ in range(random.randrange(1, 4)):
                if places := list(_places(message)):
                    parent, key = random.choice(places)
                    if kind == 5:
                        del parent[key]
                    else:
                        parent[key] = json.loads(json.dumps(random.choice(JUNK)))  # a copy
            return json.dumps(message).encode(), False


def _places(node: Any) -> Iterator[tuple[Any, Any]]:
    if isinstance(node, dict | list):
        for key in node if isinstance(node, dict) else range(len(node)):
            yield node, key
            yield from _places(node[key])
