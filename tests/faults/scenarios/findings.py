"""What a scenario found, and the checks that several scenarios share."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from softsensor.arrays import Floats
from softsensor.sensor.engine import Engine
from softsensor.sensor.records import LabResult, LabState
from tests.faults.scenarios.plant import Plant
from tests.faults.scenarios.rig import Estimate


class Finding(NamedTuple):
    check: str
    found: str
    met: bool

    def __str__(self) -> str:
        return f"{self.check} | {self.found} | {'yes' if self.met else '**no**'}"


def times_of(estimates: Sequence[Estimate]) -> Floats:
    return np.array([estimate.time.timestamp() for estimate in estimates])


def numbers_of(estimates: Sequence[Estimate]) -> Floats:
    """(n, 3): each estimate and its interval, with NaN for null."""
    return np.array([(e.estimate, e.lower, e.upper) for e in estimates], float).reshape(-1, 3)


def every_row(times: Floats, estimates: Sequence[Estimate]) -> Finding:
    given = times_of([estimate for estimate in estimates if estimate.estimate is not None])
    missing, stray = np.setdiff1d(times, given), np.setdiff1d(times_of(estimates), times)
    repeats = len(given) - len(np.unique(given))
    return Finding(
        "Every row has its estimate",
        f"{len(times):,} rows: {len(missing)} without, {len(stray)} stray, {repeats:,} repeats",
        len(times) > 0 and not len(missing) and not len(stray),
    )


def every_lab(labs: Sequence[LabResult], sensor: Engine) -> Finding:
    """The ledger holds the results, and the champion has learned each accepted one once."""
    entries, examples = sensor.lab_entries, sensor.champion.examples
    sent = {(lab.sampled, lab.value) for lab in labs}
    held = {(entry.sampled, entry.value) for entry in entries}
    learned = Counter(examples.sampled.tolist())
    accepted = {entry.sampled for entry in entries if entry.state is LabState.ACCEPTED}
    lost = len(sent - held) + len(accepted - learned.keys())
    twice = len(entries) - len(sent & held) + learned.total() - len(learned)
    return Finding(
        "No lab result is lost or counted twice",
        f"{len(sent):,} results: {lost} lost, {twice} too many",
        not lost and not twice,
    )


def undisturbed(estimates: Sequence[Estimate], plant: Plant) -> Finding:
    """Repeats included, and intervals too."""
    rows = plant.rows.times.searchsorted(times_of(estimates))
    expected = plant.undisturbed(rows.max() + 1)
    wanted = np.column_stack([expected.estimate, expected.lower, expected.upper])[rows]
    wrong = (~(np.abs(numbers_of(estimates) - wanted) <= plant.same).all(axis=1)).sum()
    return Finding(
        "The estimates are those of a run without faults",
        f"{wrong} of {len(estimates):,} estimates differ",
        not wrong,
    )


def refusal(check: str, status: int, output: str, words: str) -> Finding:
    """It ended with one clear message, which has these words."""
    clear = status == 1 and words in output.rpartition("Error:")[2] and "Traceback" not in output
    return Finding(check, "one clear message" if clear else f"{status}: {output[-300:]!r}", clear)


def errors_at(labs: Sequence[LabResult], estimates: Sequence[Estimate]) -> Floats:
    """What was published when each sample was taken, less its result."""
    rows = times_of(estimates).searchsorted([lab.sampled for lab in labs])
    return numbers_of([estimates[row] for row in rows])[:, 0] - [lab.value for lab in labs]
