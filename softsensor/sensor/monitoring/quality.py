"""Each estimate's quality, and the reasons for it."""

from collections.abc import Mapping, Sequence
from itertools import compress

import numpy as np

from softsensor.arrays import Bools, Codes
from softsensor.sensor.inputs.validation import Screened
from softsensor.sensor.records import Fault, Quality, Reason

NAMED_TAGS = 8
"""For each of faults, unfamiliar values and recoveries."""
_FAULT_NAMES = {fault.value: fault.name.lower() for fault in Fault}


def grade(
    flags: Mapping[Reason, Bools | bool], screened: Screened, tags: Sequence[str]
) -> tuple[Codes, list[tuple[str, ...]]]:
    """Quality and reasons for each row, from the sensor's flags and the inputs' faults."""
    raised = np.empty((len(screened.faults), len(flags)), bool)
    for column, flag in enumerate(flags.values()):
        raised[:, column] = flag

    # Rows mostly repeat the one before, so each run of them is put into words once.
    signs = np.hstack([raised, screened.faults, screened.unfamiliar, screened.recovering])
    starts = [0, *(np.flatnonzero((signs[1:] != signs[:-1]).any(axis=1)) + 1).tolist()]
    qualities = np.empty(len(signs), np.uint8)
    reasons: list[tuple[str, ...]] = []
    for start, end in zip(starts, [*starts[1:], len(signs)], strict=True):
        general = [reason.value for reason in compress(flags, raised[start].tolist())]
        qualities[start:end], words = _describe(general, screened, start, tags)
        reasons += [words] * (end - start)
    return qualities, reasons


def _describe(
    general: list[str], screened: Screened, row: int, tags: Sequence[str]
) -> tuple[Quality, tuple[str, ...]]:
    if idle := tuple(word for word in general if word in (Reason.NO_MODEL, Reason.PLANT_DOWN)):
        return Quality.BAD, idle
    faults = zip(tags, screened.faults[row].tolist(), strict=True)
    words = [f"{_FAULT_NAMES[fault]}:{tag}" for tag, fault in faults if fault][:NAMED_TAGS]
    if Reason.INPUTS_LOST in general:
        return Quality.BAD, (Reason.INPUTS_LOST.value, *words)
    named = {Reason.UNFAMILIAR: screened.unfamiliar, Reason.RECOVERING: screened.recovering}
    for reason, blamed in named.items():
        words += [f"{reason}:{tag}" for tag in compress(tags, blamed[row].tolist())][:NAMED_TAGS]
    return (Quality.UNCERTAIN if words or general else Quality.GOOD), (*words, *general)
