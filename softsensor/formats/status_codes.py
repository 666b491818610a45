"""What sources say about a value: status codes and words, and detection limits."""

import math
import re
from typing import Literal

QualityCodes = Literal["opcua", "opcda", "ignition", "sparkplug"]
"""The schemes of numeric status codes. They conflict: 0 is good in two and bad in two."""
TRUTH = {"true": 1.0, "false": 0.0}
"""The readings of a switch."""

_CODE = re.compile(r"[-+]?[0-9]{1,10}(?:\.0*)?")
_HEX = re.compile(r"0x[0-9a-f]{1,8}\b")
_GOOD = re.compile(r"good|(?:ok|true)$")


class UndeclaredScheme(ValueError):
    """A status is a number, and nobody has said what its numbers mean."""


def is_good(status: object, scheme: QualityCodes | None) -> bool:
    """Whether a reading with this status can be used. No status is good, and uncertain is not."""
    if isinstance(status, dict) and scheme == "opcua":
        status = status.get("Code", status.get("Symbol"))  # both are left out when good
    if status is None or isinstance(status, bool):
        return status is not False
    if isinstance(status, str):
        text = status.strip().lower()
        if scheme and (code := _HEX.search(text)):
            return _is_good_code(int(code[0], 16), scheme)
        if not _CODE.fullmatch(text):
            return not text or _GOOD.match(text) is not None
        status = float(text)
    if not isinstance(status, int | float):
        return False
    if scheme is None:
        raise UndeclaredScheme("set `quality_codes`: opcua, opcda, ignition or sparkplug")
    return abs(status) < 2**32 and status == int(status) and _is_good_code(int(status), scheme)


def _is_good_code(code: int, scheme: QualityCodes) -> bool:
    match scheme:
        case "opcua":  # the top two of 32 bits are the severity
            return 0 <= code < 2**30
        case "opcda":  # bits 6 and 7 are the quality, and the high byte is the vendor's
            return 0 <= code < 2**16 and code & 0xC0 == 0xC0
        case "ignition":  # version 8: subcodes from 256 on are uncertain, bad or errors
            return 0 <= code < 256
        case "sparkplug":
            return code == 192


def lab_value(text: str) -> tuple[float, bool, str]:
    """A lab result's number, whether it is a detection limit as in `<0.05`, and then its side.

    Raises ValueError if the text holds no finite number.
    """
    text = text.strip()
    side = {"<": "<", "≤": "<", ">": ">", "≥": ">"}.get(text[:1], "")
    value = float(text[1:].removeprefix("=") if side else text)
    if not math.isfinite(value):
        raise ValueError(f"{text!r} is not a finite number")
    return value, bool(side), side
