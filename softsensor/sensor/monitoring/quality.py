"""Each estimate's quality, the reasons for it, and notes on what is amiss but of little effect."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np

from softsensor.arrays import Bools, Codes
from softsensor.sensor.inputs.validation import Screened
from softsensor.sensor.records import Fault, Quality, Reason

NAMED_TAGS = 8
"""For each of faults, unfamiliar values and recoveries."""
CLEAR_FOR = 2
"""Rows for which an estimate stays uncertain after its cause has gone."""
_FAULT_NAMES = {fault.value: fault.name.lower() for fault in Fault}

Words = tuple[str, ...]
Flags = Mapping[Reason, Bools | bool]


@dataclass
class Hold:
    """Keeps the quality from flickering: it turns uncertain at once, and good again only slowly."""

    clear: int = CLEAR_FOR + 1  # rows since a cause was last near. Beyond CLEAR_FOR, none holds

    def follow(self, raised: Bools, near: Bools) -> Bools:
        """Whether each row is uncertain. A cause that is only `near` to raising it keeps it so."""
        if self.clear > CLEAR_FOR and not raised.any():
            return raised
        rows = np.arange(len(raised))
        clear = rows - np.maximum.accumulate(np.where(raised | near, rows, -1 - self.clear))
        began = np.maximum.accumulate(np.where(raised, rows, -1))
        before = -2 if self.clear <= CLEAR_FOR else -1
        held: Bools = began > np.maximum.accumulate(np.where(clear > CLEAR_FOR, rows, before))
        self.clear = int(clear[-1]) if held[-1] else CLEAR_FOR + 1
        return held


def grade(
    flags: Flags, slight: Flags, screened: Screened, blamed: Bools, tags: Sequence[str]
) -> tuple[Codes, list[Words], list[Words]]:
    """Each row's quality, reasons and notes.

    What is amiss with a tag is a reason where that is `blamed`, and a note elsewhere. So is a
    `slight` flag, unless it is among the `flags` too.
    """
    raised = np.empty((len(screened.faults), len(flags) + len(slight)), bool)
    for column, flag in enumerate((*flags.values(), *slight.values())):
        raised[:, column] = flag

    # Rows mostly repeat the one before, so each run of them is put into words once.
    signs = np.hstack([raised, screened.faults, screened.unfamiliar, screened.recovering, blamed])
    starts = [0, *(np.flatnonzero((signs[1:] != signs[:-1]).any(axis=1)) + 1).tolist()]
    qualities = np.empty(len(signs), np.uint8)
    reasons: list[Words] = []
    notes: list[Words] = []
    for start, end in zip(starts, [*starts[1:], len(signs)], strict=True):
        row = raised[start].tolist()
        general = [reason.value for reason in compress(flags, row)]
        lesser = [one.value for one in compress(slight, row[len(flags) :]) if one not in general]
        noted: Words = ()
        if idle := tuple(word for word in general if word in (Reason.NO_MODEL, Reason.PLANT_DOWN)):
            quality, words = Quality.BAD, idle
        elif Reason.INPUTS_LOST in general:
            faults = _faults(screened, start, tags, np.ones(len(tags), bool))
            quality, words = Quality.BAD, (Reason.INPUTS_LOST.value, *faults)
        else:
            words = (*_of_tags(screened, start, tags, blamed[start]), *general)
            noted = (*_of_tags(screened, start, tags, ~blamed[start]), *lesser)
            quality = Quality.UNCERTAIN if words else Quality.GOOD
        qualities[start:end] = quality
        reasons += [words] * (end - start)
        notes += [noted] * (end - start)
    return qualities, reasons, notes


def _faults(screened: Screened, row: int, tags: Sequence[str], which: Bools) -> list[str]:
    faults = zip(tags, (screened.faults[row] * which).tolist(), strict=True)
    return [f"{_FAULT_NAMES[fault]}:{tag}" for tag, fault in faults if fault][:NAMED_TAGS]


def _of_tags(screened: Screened, row: int, tags: Sequence[str], which: Bools) -> list[str]:
    words = _faults(screened, row, tags, which)
    named = {Reason.UNFAMILIAR: screened.unfamiliar, Reason.RECOVERING: screened.recovering}
    for reason, found in named.items():
        own = compress(tags, (found[row] & which).tolist())
        words += [f"{reason}:{tag}" for tag in own][:NAMED_TAGS]
    return words
