"""A sensor's track record against the lab, and the intervals and warnings that follow from it."""

from dataclasses import dataclass, field
from itertools import islice, takewhile
from math import ceil, exp, inf

import numpy as np

from softsensor.arrays import Floats
from softsensor.models.metrics import hit_rate, mae
from softsensor.sensor.history.ledger import LEARNABLE, Ledger
from softsensor.sensor.inputs.drift import residual_drift
from softsensor.sensor.monitoring.comparison import beats, rms
from softsensor.sensor.records import LabEntry, LabState, Reason

COVERAGE = 0.9
RECENT = 30
"""Lab results behind the error metrics and the test for drift."""
INTERVAL_RESULTS = 100
REFERENCE_RESULTS = 200
STRETCH_GAIN = 0.05
SURPRISE = 3.5
"""In half-widths of the interval: nearly six standard deviations."""


@dataclass
class TrackState:
    """Errors count from `since`. Until there are enough, those of a trial stand in."""

    trial: Floats = field(default_factory=lambda: np.empty(0))
    since: float | None = None
    stretch: float = 0.0  # log of the factor on the interval's width

    def note(self, entry: LabEntry) -> None:
        """Adaptive conformal step: widen after a miss, and narrow a ninth as much after a hit."""
        if entry.error is not None:
            step = STRETCH_GAIN * (COVERAGE - entry.covered)
            self.stretch = min(max(self.stretch + step, -0.7), 1.5)


@dataclass(frozen=True)
class Track:
    half_width: float = np.nan
    surprise: float = inf  # an error beyond this is not believed at once
    drift: float | None = None
    changed_at: float | None = None  # set while drift is confirmed
    reasons: tuple[Reason, ...] = ()
    last_heard: float = -inf
    lab_interval: float = inf
    patience: float = inf  # how long after the last result the next is overdue
    compared: int = 0
    rmse: float | None = None
    mae: float | None = None
    bias: float | None = None
    hit_rate: float | None = None
    coverage: float | None = None
    last_lab_rmse: float | None = None


def half_width(errors: Floats) -> float:
    """The conformal quantile: a new error like these falls within it nine times in ten."""
    rank = min(ceil((len(errors) + 1) * COVERAGE), len(errors))
    return float(np.sort(np.abs(errors))[rank - 1])


def judged(ledger: Ledger, count: int) -> list[LabEntry]:
    """The latest accepted results that had a published estimate, oldest first."""
    accepted = islice(ledger.before(inf, LabState.ACCEPTED), 2 * count)
    return list(islice((entry for entry in accepted if entry.estimate is not None), count))[::-1]


def errors_of(entries: list[LabEntry]) -> Floats:
    return np.array([entry.error for entry in entries], float)


def assess(ledger: Ledger, state: TrackState, took_over: float, tolerance: float) -> Track:
    """Judge the champion, which took over at the given time, by the ledger."""
    entries = judged(ledger, REFERENCE_RESULTS + RECENT)
    errors, sampled = errors_of(entries), np.array([entry.sampled for entry in entries])
    pool = np.append(state.trial, errors[sampled > (state.since or -inf)])
    typical = half_width(pool[-INTERVAL_RESULTS:])
    width = typical * exp(state.stretch)

    drift = changed_at = None
    if own := min(int((sampled > took_over).sum()), RECENT, len(pool) - 1):
        drift, start = residual_drift(pool[-own:], pool[:-own][-REFERENCE_RESULTS:])
        changed_at = float(sampled[-own:][start]) if drift >= 1 else None

    recent, missed = entries[-RECENT:], errors[-RECENT:]
    values, estimates = np.array([(e.value, e.estimate) for e in recent], float).reshape(-1, 2).T
    pairs = [(e.estimate, e.last_lab, e.value) for e in recent if e.last_lab is not None]
    table = np.array(pairs, float).reshape(-1, 3)
    ours, held = (table[:, :2] - table[:, 2:]).T
    covered = [entry.covered for entry in entries[-INTERVAL_RESULTS:]]
    latest = next(ledger.before(inf, *LEARNABLE), None)
    far_off = own > 0 and abs(errors[-1]) > 2 * max(width, typical)
    warnings = {
        Reason.LAB_SUSPECT: latest is not None and latest.state is LabState.SUSPECT,
        Reason.LAB_DISAGREES: changed_at is not None or far_off,
        Reason.LOSING: beats(held, ours, margin=0.2, standard_errors=2.5),
    }

    heard = np.unique([entry.used_from for entry in islice(ledger.before(), 50)])
    gaps = np.sort(np.diff(heard)) if len(heard) > 2 else np.full(2, inf)
    return Track(
        half_width=width,
        # A target that often spikes has shown that large errors can be real.
        surprise=max(SURPRISE * max(width, typical), 1.3 * np.sort(np.abs(pool))[-2]),
        drift=drift,
        changed_at=changed_at,
        reasons=tuple(reason for reason, raised in warnings.items() if raised),
        last_heard=heard[-1] if len(heard) else -inf,
        lab_interval=float(gaps[len(gaps) // 2]),
        # The longest gap but one, so that a lab that rests at weekends is not overdue.
        patience=max(3 * gaps[len(gaps) // 2], 1.5 * gaps[-2]),
        compared=len(recent),
        rmse=rms(missed) if recent else None,
        mae=mae(values, estimates) if recent else None,
        bias=float(missed.mean()) if recent else None,
        hit_rate=hit_rate(values, estimates, tolerance) if recent else None,
        coverage=float(np.mean(covered)) if recent else None,
        last_lab_rmse=rms(held) if pairs else None,
    )


def sampled_after(ledger: Ledger, time: float, most: int) -> list[LabEntry]:
    """The latest accepted results that were sampled after a time, oldest first."""
    accepted = islice(ledger.before(inf, LabState.ACCEPTED), most)
    return list(takewhile(lambda entry: entry.sampled > time, accepted))[::-1]
