"""What goes into a sensor and what comes out. Times are seconds since 1970, in UTC."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum, StrEnum
from itertools import chain
from math import inf, nextafter
from typing import Any

import numpy as np

from softsensor.arrays import Codes, Floats, Ints

SILENT = np.nan
"""In a row: the tag said nothing, so it may just not have changed."""
BAD = np.inf
"""In a reading or a row: the tag had a bad status, or something that is not a number."""
LATE = -np.inf
"""In a row: the tag's latest reading is too old to pass as current."""
OVERFLOW = 1e30
"""A value this large, such as the end of float32, is an instrument's way to say it has none."""


@dataclass(frozen=True)
class LabResult:
    """The lab's word on one sample. A later word on the same sample replaces it."""

    sampled: float
    known: float  # it is used from the first row at or after this time
    value: float | None  # None withdraws the result
    censored: bool = False  # the value is a detection limit, as in `<0.05`
    side: str = ""  # of that limit: `<` or `>`. Format version 1 did not store it


VALID_FOR = 3
"""Row spacings, after which a reader should drop an estimate."""


class Quality(IntEnum):
    GOOD = 0
    UNCERTAIN = 1
    BAD = 2


class Fault(IntEnum):
    """Why an input's reading was not used. In lower case, it is also a reason."""

    NONE = 0
    MISSING = 1
    RANGE = 2
    SPIKE = 3
    FROZEN = 4
    STALE = 5
    OFF = 6


class Reason(StrEnum):
    """Why an estimate is not good. A reason that concerns one tag is written `reason:tag`."""

    NO_MODEL = "collecting"
    PLANT_DOWN = "plant_down"
    INPUTS_LOST = "inputs_lost"
    STREAM_SILENT = "stream_silent"
    UNFAMILIAR = "unfamiliar"
    RECOVERING = "recovering"
    LAB_OVERDUE = "lab_overdue"
    LAB_SUSPECT = "lab_suspect"
    LAB_PROVISIONAL = "lab_provisional"
    LAB_DISAGREES = "lab_disagrees"
    LOSING = "losing_to_last_lab"
    RESTARTED = "restarted"
    NO_PAST = "no_past"
    BEYOND_LABS = "beyond_lab_range"
    WIDE_INTERVAL = "wide_interval"
    LIMITED = "limited"
    CLEARING = "clearing"


@dataclass(frozen=True)
class Estimates:
    """One estimate for each scored row. The numbers of a bad estimate are NaN."""

    times: Floats
    valid_until: Floats
    estimate: Floats
    lower: Floats
    upper: Floats
    quality: Codes
    reasons: list[tuple[str, ...]]
    notes: list[tuple[str, ...]]  # in the same words, what is amiss but of little effect
    model: Ints  # the champion's version, or 0 before there is one

    def __len__(self) -> int:
        return len(self.times)

    def __getitem__(self, part: slice) -> "Estimates":
        return Estimates(**{name: column[part] for name, column in vars(self).items()})

    @classmethod
    def join(cls, parts: Sequence["Estimates"]) -> "Estimates":
        if len(parts) == 1:
            return parts[0]

        def column(name: str, dtype: type = np.float64) -> Any:
            return np.concatenate([np.empty(0, dtype), *(getattr(part, name) for part in parts)])

        times, until, estimate = column("times"), column("valid_until"), column("estimate")
        lower, upper, quality = column("lower"), column("upper"), column("quality", np.uint8)
        reasons = list(chain.from_iterable(part.reasons for part in parts))
        notes, model = (
            list(chain.from_iterable(part.notes for part in parts)),
            column("model", np.int64),
        )
        return cls(times, until, estimate, lower, upper, quality, reasons, notes, model)


class LabState(StrEnum):
    ACCEPTED = "accepted"  # learned from
    PROVISIONAL = "provisional"  # in a run of far results: learned from until it is contradicted
    SUSPECT = "suspect"  # may be mistyped, so it waits for later results or the user
    WITHDRAWN = "withdrawn"
    CENSORED = "censored"  # beyond a detection limit
    UNUSABLE = "unusable"  # sampled in a stop, an excluded period or a gap in the inputs


LEARNED = (LabState.ACCEPTED, LabState.PROVISIONAL)
LEARNABLE = (*LEARNED, LabState.SUSPECT)


@dataclass(frozen=True, slots=True)
class LabEntry:
    """A line of the ledger: a lab result, and what was published when its sample was taken."""

    sampled: float
    known: float
    value: float | None
    state: LabState
    estimate: float | None = None
    lower: float | None = None
    upper: float | None = None
    last_lab: float | None = None  # what holding the last lab value would have said
    used_from: float = 0.0  # just after the last row that was scored without it
    held_until: float | None = None  # an analyser repeated the value until then
    side: str = ""  # as in its LabResult
    was: LabState | None = None  # before it became unusable, which can be undone
    scale: float = 1.0  # how large an error was expected of the estimate, beside the usual
    usual: float | None = None  # the half-width that it is judged by, where that is not the row's

    @property
    def error(self) -> float | None:
        """The published estimate less the result."""
        return None if self.estimate is None or self.value is None else self.estimate - self.value

    @property
    def result(self) -> LabResult:
        """The word that would enter it again."""
        value = None if self.state is LabState.WITHDRAWN else self.value
        return LabResult(
            self.sampled, self.known, value, self.state is LabState.CENSORED, self.side
        )

    @property
    def half_width(self) -> float | None:
        """The usual one, or else the published one on the side where it was not cut off."""
        if self.usual is not None:
            return self.usual
        if self.estimate is None or self.lower is None or self.upper is None:
            return None
        return max(self.upper - self.estimate, self.estimate - self.lower)

    @property
    def covered(self) -> bool:
        """Whether the result lies in the published interval."""
        if self.lower is None or self.upper is None or self.value is None:
            return False
        return self.lower <= self.value <= self.upper

    @property
    def agrees(self) -> bool:
        """Whether it is covered, and not only because a doubtful input widened the interval."""
        return self.covered and abs(self.error or 0) <= (self.half_width or 0) * max(self.scale, 1)


def usable_at(lab: LabResult | LabEntry) -> float:
    """A row at or after this time may use the result. The row of its own sample never does."""
    return max(lab.known, nextafter(lab.sampled, inf))


def lab_columns(entries: Sequence[LabEntry]) -> tuple[Floats, Floats, Floats]:
    """When the results were sampled, when they could be used, and their values."""
    table = np.array([(e.sampled, e.used_from, e.value) for e in entries], float).reshape(-1, 3)
    sampled, known, values = table.T.copy()
    return sampled, known, values


def errors_of(entries: Sequence[LabEntry]) -> Floats:
    return np.array([entry.error for entry in entries], float)


class Outcome(StrEnum):
    PROMOTED = "promoted"
    REJECTED = "rejected"
    SKIPPED = "skipped"
    FAILED = "failed"
    WAITING = "waiting"  # won, and waits for approval
    ROLLED_BACK = "rolled_back"


@dataclass(frozen=True)
class Decision:
    """What became of a retraining or a command about models, and on what evidence."""

    time: float  # the sensor's clock
    outcome: Outcome
    trigger: str  # first, schedule, drift, inputs, request, settings, lab, void, user or watch
    reason: str
    champion: int  # the version in service afterwards
    model: int | None = None  # the version that was judged
    window: tuple[float, float] | None = None  # its first and last sampling times
    lab_results: int = 0
    settings: dict[str, str] | None = None
    seed: int | None = None
    compared: int = 0  # lab results that it was not tuned on
    champion_rmse: float | None = None
    challenger_rmse: float | None = None

    def __str__(self) -> str:
        outcome = self.outcome.replace("_", " ")
        serving = f"Model {self.champion} is" if self.champion else "No model is"
        return f"{outcome.capitalize()}: {self.reason}. {serving} in service."


@dataclass(frozen=True)
class Status:
    """A sensor's condition. Whatever is not known is None."""

    time: float | None  # of the latest row
    period: float | None
    estimate: float | None
    lower: float | None
    upper: float | None
    quality: Quality | None
    reasons: tuple[str, ...]
    running: bool | None
    estimates: dict[str, int]  # counts by quality, over the sensor's life
    retrains: dict[str, int]  # counts by outcome, likewise
    lab_results: int
    suspect_lab_results: int
    last_lab: float | None
    last_lab_time: float | None
    lab_overdue: bool
    rmse: float | None  # this and the next five: over recent lab results
    mae: float | None
    bias: float | None
    hit_rate: float | None
    coverage: float | None
    last_lab_rmse: float | None
    drift: dict[str, float]  # by tag; 1 is the alarm level
    residual_drift: float | None  # 1 is the alarm level
    faults: dict[str, Fault]  # by tag, in the latest row
    model: int | None
    model_time: float | None  # when the champion took over
    waiting: int | None  # the version that waits for approval
    frozen: bool
    tolerance: float | None = None  # what `hit_rate` counts as a hit
    compared: int = 0  # the lab results behind `rmse`
    retrain_failed: bool = False  # the latest retraining did
    notes: tuple[str, ...] = ()  # of the latest estimate
