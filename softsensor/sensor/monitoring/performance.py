"""A sensor's recent errors against the lab, and the warnings that follow from them."""

from dataclasses import dataclass
from itertools import islice
from math import exp, inf

import numpy as np

from softsensor.arrays import Floats
from softsensor.models.comparison import beats, rms
from softsensor.models.metrics import hit_rate, mae
from softsensor.sensor.history.ledger import Ledger
from softsensor.sensor.history.outliers import EXCUSED, SURPRISE
from softsensor.sensor.monitoring.intervals import INTERVAL_RESULTS, Calibration, half_width, lately
from softsensor.sensor.records import LEARNABLE, LEARNED, LabEntry, LabState, Reason, errors_of

RECENT = 30
"""Lab results behind the error metrics and the test for drift."""
REFERENCE_RESULTS = 200
"""Earlier ones, which that test compares them with."""
USUAL_RESULTS = 80
"""Those whose intervals say what width is usual."""
MIN_REFERENCE = 10
_EVIDENCE_NEEDED = 6.0
_ALIEN = 10.0  # spans of the recent results
_CEILING = 2.0
_HELD = 12  # results in a row inside the interval, which show that it has caught up with drift
_GROWN = 2.5  # times their earlier size, at which drifting errors make an estimate uncertain
_CALM = 20  # the latest errors, of which the largest limits the interval


@dataclass(frozen=True)
class Performance:
    """The defaults are those of a sensor with no model."""

    half_width: float = np.nan  # for an estimate whose error is expected to be as usual
    lately: float = 1.0  # the factor on that, for the size of the last few errors
    usual_width: float = np.nan  # the median of the half-widths that were published
    narrow_width: float = np.nan  # their lowest fifth's, over a longer time
    surprise: float = inf  # an error beyond this is not believed at once
    drift: float | None = None  # of the errors; 1 is the alarm level
    changed_at: float | None = None  # set while drift is confirmed
    reasons: tuple[Reason, ...] = ()
    notes: tuple[Reason, ...] = ()
    last_heard: float = -inf  # from the lab
    lab_interval: float = inf
    lab_delay: float = 0.0
    patience: float = inf  # how long after the last result the next is overdue
    compared: int = 0  # the lab results behind the figures below
    rmse: float | None = None
    mae: float | None = None
    bias: float | None = None
    hit_rate: float | None = None
    coverage: float | None = None
    last_lab_rmse: float | None = None

    @property
    def has_suffered(self) -> bool:
        """Whether the errors are far from what they were at their best."""
        return bool(self.reasons) or self.half_width > _GROWN * self.narrow_width


def _judged(ledger: Ledger, count: int) -> list[LabEntry]:
    """The latest accepted results that had a published estimate, oldest first."""
    accepted = islice(ledger.before(inf, *LEARNED), 2 * count)
    return list(islice((entry for entry in accepted if entry.estimate is not None), count))[::-1]


def _change_of_units(ledger: Ledger, time: float) -> float:
    """The factor by which the results' spread changed at a time, if it is beyond chance."""
    before = [entry.value for entry in islice(ledger.before(time, *LEARNED), INTERVAL_RESULTS)]
    after = [entry.value for entry in ledger.latest(INTERVAL_RESULTS, time)] if before else []
    if min(len(before), len(after)) < MIN_REFERENCE:
        return 1.0
    factor = float(np.array(after, float).std() / (np.array(before, float).std() or inf))
    return factor if factor and abs(np.log(factor)) > np.log(2.5) else 1.0


def measure(
    ledger: Ledger, state: Calibration, took_over: float, tolerance: float, since: float = -inf
) -> Performance:
    """Judge the champion by the ledger. It `took_over` then, and learns the results `since`."""
    entries = _judged(ledger, REFERENCE_RESULTS + RECENT)
    errors, sampled = errors_of(entries), np.array([entry.sampled for entry in entries])
    scales, counted = np.array([entry.scale for entry in entries]), sampled > (state.since or -inf)
    pool = np.append(state.trial, errors[counted] / scales[counted].clip(max=EXCUSED))
    typical = half_width(pool[-INTERVAL_RESULTS:])
    # Old misses must not keep the interval wide, once no recent error comes anywhere near it.
    calm = 2 * np.abs(pool[-_CALM:]).max() if len(pool) > _CALM else inf
    typical, width = min(typical, calm), min(typical * exp(state.stretch), calm)

    drift = changed_at = None
    if own := min(int((sampled > took_over).sum()), RECENT, len(pool) - 1):
        drift, start = residual_drift(pool[-own:], pool[:-own][-REFERENCE_RESULTS:])
        changed_at = float(sampled[-own:][start]) if drift >= 1 else None

    recent, missed = entries[-RECENT:], errors[-RECENT:]
    values, estimates = np.array([(e.value, e.estimate) for e in recent], float).reshape(-1, 2).T
    pairs = [(e.estimate, e.last_lab, e.value, e.sampled) for e in recent if e.last_lab is not None]
    table = np.array(pairs, float).reshape(-1, 4)
    ours, held = (table[:, :2] - table[:, 2:3]).T
    counts = table[:, 3] > (state.since or -inf)
    widths = np.array([entry.half_width for entry in entries], float)
    widths[sampled < since] *= _change_of_units(ledger, since)
    # The widths so far may nearly all come from a fault, so the first stands in for earlier ones.
    longer = np.append(widths[:1].repeat((REFERENCE_RESULTS + RECENT - len(widths)) // 2), widths)
    covered = [entry.covered for entry in entries[-INTERVAL_RESULTS:]]
    latest = next(ledger.before(inf, *LEARNABLE), None)
    # A result that had no rows to go with it still speaks against estimates of another size.
    last = next(ledger.before(inf, *LEARNABLE, LabState.UNUSABLE), None)
    unjoined = last.value if last and last is not latest and len(values) >= MIN_REFERENCE else None
    alien = unjoined is not None and abs(unjoined - values.mean()) > _ALIEN * np.ptp(values)
    far_off = own > 0 and abs(errors[-1]) > 2 * max(width, typical) * np.clip(
        scales[-1], 1, EXCUSED
    )
    drifted = changed_at is not None and not all(entry.agrees for entry in entries[-_HELD:])
    losing = beats(held[counts], ours[counts], margin=0.2, standard_errors=2.5)
    # How large the latest errors are beside the earlier ones.
    earlier = pool[: -max(int((sampled >= (changed_at or inf)).sum()), _HELD)]
    grown = rms(pool[-_HELD:]) / (rms(earlier[-REFERENCE_RESULTS:]) or inf) if len(earlier) else inf
    notes = {Reason.LAB_DISAGREES: drifted, Reason.LOSING: losing}
    warnings = {
        Reason.LAB_SUSPECT: latest is not None and latest.state is LabState.SUSPECT,
        Reason.LAB_PROVISIONAL: ledger.counts[LabState.PROVISIONAL] > 0,
        Reason.LAB_DISAGREES: (drifted and grown > _GROWN) or far_off or alien,
        Reason.LOSING: losing and grown > 1,
    }

    heard = np.unique([entry.used_from for entry in islice(ledger.before(), 50)])
    gaps = np.sort(np.diff(heard)) if len(heard) > 2 else np.full(2, inf)
    return Performance(
        half_width=width,
        lately=lately(pool),
        usual_width=float(np.median(widths[-USUAL_RESULTS:])) if entries else np.nan,
        narrow_width=float(np.quantile(longer, 0.2)) if entries else np.nan,
        # A target that often spikes has shown that large errors can be real.
        surprise=max(SURPRISE * max(width, typical), 1.3 * np.sort(np.abs(pool))[-2]),
        drift=drift,
        changed_at=changed_at,
        reasons=tuple(reason for reason, raised in warnings.items() if raised),
        notes=tuple(reason for reason, raised in notes.items() if raised),
        last_heard=heard[-1] if len(heard) else -inf,
        lab_interval=float(gaps[len(gaps) // 2]),
        lab_delay=float(np.median([e.used_from - e.sampled for e in recent])) if recent else 0.0,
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


def residual_drift(errors: Floats, reference: Floats) -> tuple[float, int]:
    """Whether recent lab errors are larger than the reference ones, by a CUSUM.

    Returns a score whose alarm level is 1, and where in `errors` the change probably began.
    """
    reference = reference[np.isfinite(reference)]
    if len(errors) == 0 or len(reference) < MIN_REFERENCE:
        return 0.0, 0
    reference = np.clip(reference, *np.array([-2, 2]) * np.quantile(np.abs(reference), 0.9))
    power = max(float(np.mean(reference**2)), 1e-200)
    alike = np.clip(np.mean(reference[1:] * reference[:-1]) / power, 0.0, 0.98) ** 2
    repeats = (1 + alike) / (1 - alike)  # how many squared errors are worth one independent one
    doubt = np.sqrt(repeats / len(reference))  # a short reference may have been a lucky one
    power *= 1 + doubt + 8 * doubt**2
    # The log-likelihood ratio for errors of twice the size. It is capped, so that one wild
    # result is no alarm.
    evidence = 0.375 * np.minimum(np.nan_to_num(errors**2) / power, 12.0) - np.log(2)
    score, began = 0.0, 0
    for index, step in enumerate((evidence / (_EVIDENCE_NEEDED * repeats)).tolist()):
        if score == 0:
            began = index
        score = min(max(score + step, 0.0), _CEILING)  # the ceiling lets an alarm clear soon
    return score, began
