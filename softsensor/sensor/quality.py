"""Each estimate's quality, and the reasons for it."""

from collections.abc import Mapping, Sequence

import numpy as np

from softsensor.arrays import Bools, Codes
from softsensor.sensor.inputs import Screened
from softsensor.sensor.records import Fault, Quality, Reason

NAMED_TAGS = 8
"""For faults, and again for unfamiliar values."""
_FATAL = (Reason.NO_MODEL, Reason.PLANT_DOWN, Reason.INPUTS_LOST)
_FAULT_NAMES = {fault.value: fault.name.lower() for fault in Fault}


def grade(
    flags: Mapping[Reason, Bools | bool], screened: Screened, tags: Sequence[str]
) -> tuple[Codes, list[tuple[str, ...]]]:
    """Quality and reasons for each row, from the sensor's flags and the inputs' faults."""
    count, width = screened.faults.shape
    signs = np.empty((count, 2 * width + len(flags)), np.uint8)
    signs[:, :width], signs[:, width : 2 * width] = screened.faults, screened.unfamiliar
    for column, raised in enumerate(flags.values(), 2 * width):
        signs[:, column] = raised

    # Rows mostly repeat the one before, so each run of them is put into words once.
    starts = np.append(0, np.flatnonzero((signs[1:] != signs[:-1]).any(axis=1)) + 1)
    lengths = np.diff(starts, append=count)
    qualities: list[Quality] = []
    reasons: list[tuple[str, ...]] = []
    for row, length in zip(signs[starts].tolist(), lengths.tolist(), strict=True):
        raised_here = [reason for reason, on in zip(flags, row[2 * width :], strict=True) if on]
        quality, words = _describe(raised_here, tags, row[:width], row[width : 2 * width])
        qualities.append(quality)
        reasons += [words] * length
    return np.repeat(np.array(qualities, np.uint8), lengths), reasons


def _describe(
    raised: list[Reason], tags: Sequence[str], faults: list[int], unfamiliar: list[int]
) -> tuple[Quality, tuple[str, ...]]:
    faulty = [f"{_FAULT_NAMES[f]}:{tag}" for tag, f in zip(tags, faults, strict=True) if f]
    del faulty[NAMED_TAGS:]
    if fatal := [reason.value for reason in raised if reason in _FATAL]:
        if Reason.NO_MODEL in raised or Reason.PLANT_DOWN in raised:
            return Quality.BAD, tuple(word for word in fatal if word != Reason.INPUTS_LOST)
        return Quality.BAD, (*fatal, *faulty)
    odd = [f"{Reason.UNFAMILIAR}:{tag}" for tag, on in zip(tags, unfamiliar, strict=True) if on]
    words = (*faulty, *odd[:NAMED_TAGS], *(reason.value for reason in raised))
    return (Quality.UNCERTAIN if words else Quality.GOOD), words
