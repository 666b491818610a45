"""Turns a model's numbers into estimates: with an interval, a quality and reasons."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import reduce
from itertools import takewhile
from math import inf
from typing import NamedTuple

import numpy as np

from softsensor.arrays import Floats
from softsensor.sensor.history.buffer import CleanedRows
from softsensor.sensor.history.ledger import Ledger
from softsensor.sensor.history.outliers import EXCUSED, OutlierTest
from softsensor.sensor.history.rows import GAP
from softsensor.sensor.inputs.influence import Influence
from softsensor.sensor.inputs.validation import Screened
from softsensor.sensor.lifecycle.champion import Champion
from softsensor.sensor.lifecycle.registry import RegistryState
from softsensor.sensor.monitoring.harm import Harm
from softsensor.sensor.monitoring.intervals import Calibration, half_width
from softsensor.sensor.monitoring.performance import REFERENCE_RESULTS, Performance, measure
from softsensor.sensor.monitoring.quality import Hold, grade
from softsensor.sensor.monitoring.restart import RestartTracker
from softsensor.sensor.records import VALID_FOR, Estimates, LabEntry, Quality, Reason
from softsensor.sensor.settings import SensorSettings

BEYOND = 0.5
"""How far past the range of the lab results an estimate may go, in spans of that range."""
WIDE = 4.0
"""A good estimate's interval is at most this many times as wide as usual."""
DEGRADED = 3.0
"""Nor, for long, this many times as wide as it has lately been at its best."""
HARMLESS, USELESS = 0.5, 2.5
"""Half-widths, in standard deviations of the lab results. One that has grown many times over is
accepted in time only if it is under the first. One over the second is never good."""
HARMFUL = 1.0
"""An estimate is not good if doubtful inputs add so many times the usual variance to its error."""
LONG_OVERDUE, BLIND = 2.0, 1.5
"""Nor if the lab is overdue twice over, or is overdue and the error grows so much without it."""
_ROW = 1.7  # how much of a row's own widening counts against the widest good interval
_NEAR = 0.9  # of a limit
_DEVIATIONS = 1.645  # in the half-width


@dataclass(frozen=True)
class Review:
    """What follows from the lab results so far. It stands until the next one, or a new model."""

    performance: Performance
    outliers: OutlierTest
    range: tuple[float, float]  # that estimates are kept within
    tolerance: float | None  # what counts as a hit
    blind_width: float  # the interval's half-width while no lab result corrects the model
    lab_range: tuple[float, float] = (-inf, inf)  # of the results that the champion has learned
    widest: float = inf  # the half-width beyond which an estimate is not good
    odds: float = 0.0  # the variance that the model explains, over that of its usual error
    unusual: float = inf  # the scale of error beyond which an estimate is not good

    def limited(self, raw: Floats) -> Floats:
        """Kept to what the lab results support, and to what is possible."""
        low, high = self.lab_range
        return raw.clip(low - BEYOND * (high - low), high + BEYOND * (high - low)).clip(*self.range)


class Answer(NamedTuple):
    """What the champion says of some rows."""

    values: Floats  # NaN for none
    scale: Floats  # how large it expects each error to be, where 1 is usual
    ramp: Floats  # what is left of the step from the champion before it


@dataclass
class Latest:
    """The last estimate's quality, and the counts of all so far."""

    quality: Quality | None = None
    reasons: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    running: bool | None = None
    counts: list[int] = field(default_factory=lambda: [0] * len(Quality))

    @property
    def amiss(self) -> tuple[str, ...]:
        return self.reasons + self.notes


@dataclass
class MonitorState:
    calibration: Calibration = field(default_factory=Calibration)
    restart: RestartTracker = field(default_factory=RestartTracker)
    hold: Hold = field(default_factory=Hold)
    latest: Latest = field(default_factory=Latest)
    review: Review | None = None  # None: it has to be made again


class Monitor:
    """Owns the sensor's record against the lab, and its stops and restarts."""

    def __init__(self, settings: SensorSettings, state: MonitorState, timed: bool) -> None:
        self._settings, self.state, self._timed = settings, state, timed
        possible = settings.range or (-inf, inf)
        self._without_model = Review(
            Performance(), OutlierTest(usual=possible), possible, settings.tolerance, np.nan
        )

    @property
    def review(self) -> Review:
        return self.state.review or self._without_model

    def note_labs(self, entries: Sequence[LabEntry]) -> None:
        for entry in entries:
            self.state.calibration.note(entry)

    def note_history(self, rows: CleanedRows, period: float) -> None:
        """The plant was running at the end of a history that was loaded."""
        self.state.restart.follow(rows.times, ~rows.usable, period, inf)
        self.state.restart.last_up, self.state.restart.resumed = float(rows.times[-1]), None

    def recalibrate(self, trial_errors: Floats, time: float | None) -> None:
        """Start the record of errors afresh, from a new model's trial."""
        self.state.calibration = Calibration(trial_errors[-REFERENCE_RESULTS:], time)

    def disown(self, since: float, ledger: Ledger, champion: Champion, now: float | None) -> None:
        """Estimates since a time rested on a wrong lab result. Judge the champion as it is now."""
        latest, old = champion.examples[-REFERENCE_RESULTS:], self.state.calibration
        errors = champion.blend.unseen(len(latest)) - latest.y
        for at, entry in enumerate(map(ledger.find, latest.sampled.tolist())):
            if entry and entry.error is not None and (old.since or -inf) < entry.sampled < since:
                errors[at] = entry.error / min(entry.scale, EXCUSED)
        noted = takewhile(lambda entry: entry.sampled >= since, ledger.before())
        # The earliest of all its estimates rest on next to nothing.
        errors = errors[-(3 * len(champion.examples) // 4 + 1) :]
        self.state.calibration = Calibration(errors, now, old.without(list(noted)))

    def reassess(self, ledger: Ledger, champion: Champion, took_over: float) -> None:
        settings, values, trial = self._settings, champion.examples.y, champion.model.trial
        tolerance = settings.tolerance or float(values.std()) / 2
        calibration, since = self.state.calibration, champion.model.scope.since
        performance = measure(ledger, calibration, took_over, tolerance, since)
        low, high = float(values.min()), float(values.max())
        possible = self._without_model.range
        # Most qualities cannot be negative, so one that never was is kept from becoming so.
        allowed = (0.0, inf) if settings.range is None and low >= 0 else possible
        # A step in the results inflates their spread, so that of the latest ones counts too.
        spread = float(min(values.std(), values[-max(len(values) // 4, 40) :].std()))
        narrow = performance.narrow_width
        lasting = max(DEGRADED * narrow * (1 + narrow / (spread or inf)), HARMLESS * spread)
        usual = (performance.half_width / _DEVIATIONS) ** 2 + 1e-6 * float(values.var()) or inf
        widest = np.nanmin([WIDE * performance.usual_width, lasting, USELESS * spread])
        self.state.review = Review(
            performance,
            OutlierTest.of(performance.surprise, values, possible),
            allowed,
            tolerance,
            blind_width=max(half_width(trial.blind - trial.values), performance.half_width),
            lab_range=(low, high),
            widest=float(widest) or inf,
            odds=max(float(values.var()) / usual - 1, 0.5),
            unusual=champion.blend.error_scale.unusual,
        )
        self.state.restart.reconsider(ledger, champion)

    def publish(
        self,
        times: Floats,
        answer: Answer,
        screened: Screened,
        influence: Influence | None,
        last_row: float | None,
        period: float,
        registry: RegistryState,
    ) -> tuple[Estimates, Floats]:
        """The estimates for the next rows, and the half-widths to judge their lab results by.

        A faulty input is no excuse for a far result, since that is how its harm is noticed.
        """
        restart, review, performance = self.state.restart, self.review, self.review.performance
        spacing = restart.spacing(times, last_row, period).clip(self._settings.period or 0)
        in_doubt, correction = restart.in_doubt, restart.correction
        long_stop = max(3 * performance.lab_interval, performance.lab_delay, GAP * period)
        restarted, resumed, regular = restart.follow(times, screened.down, period, long_stop)
        heard = np.maximum(resumed, performance.last_heard).clip(0)
        unheard = (times - heard) / performance.patience
        overdue, doubtful = unheard > 1, restarted | in_doubt
        settle = self._settings.running.settle if self._settings.running else 0.0
        stopped = np.where(screened.down, times - settle, -inf)
        needed = influence.looks_back if influence else 0.0
        past = restart.past(times, last_row, spacing.clip(period), stopped, regular, needed)
        if influence and not influence.used.all():
            screened = screened.of_only(influence.used)
        harm = Harm.of(screened, past, influence, review.odds)

        raw = answer.values + (answer.ramp + np.where(restarted, 0, correction))
        raw[~np.isfinite(raw)] = np.nan
        estimate, (low, high), usual = review.limited(raw), review.lab_range, performance.half_width
        base = np.where(overdue | doubtful | registry.frozen, review.blind_width, usual)
        added = harm.of_tags + harm.of_gap
        width = np.hypot(base * answer.scale * performance.lately, usual * np.sqrt(added))
        lower, upper = np.array([estimate - width, estimate + width]).clip(*review.range)

        unusual = answer.scale / review.unusual
        widened = base * np.clip(answer.scale * performance.lately, 1, _ROW) + np.abs(answer.ramp)
        slight = {
            Reason.LIMITED: estimate != raw,
            Reason.BEYOND_LABS: (estimate < low) | (estimate > high),
            Reason.NO_PAST: past < needed,
            Reason.LAB_OVERDUE: overdue,
            **dict.fromkeys(performance.notes, True),
        }
        flags = {
            Reason.NO_MODEL: not registry.champion,
            Reason.PLANT_DOWN: screened.down,
            Reason.INPUTS_LOST: np.isnan(raw),
            Reason.LIMITED: np.abs(estimate - raw) > usual,
            Reason.BEYOND_LABS: np.maximum(low - estimate, estimate - high) > usual,
            Reason.WIDE_INTERVAL: (widened > review.widest) | (unusual > 1),
            Reason.NO_PAST: harm.of_gap > HARMFUL,
            Reason.RESTARTED: doubtful,
            Reason.LAB_OVERDUE: (unheard > LONG_OVERDUE) | overdue & (base > BLIND * usual),
            Reason.LAB_DISAGREES: registry.disowned,
            **dict.fromkeys(performance.reasons, True),
        }
        harmful = np.sqrt(harm.at_worst / HARMFUL)
        raised = reduce(np.logical_or, flags.values(), harmful > 1)
        held, near = raised & np.isfinite(raw), np.maximum(harmful, unusual) > _NEAR
        if self._timed:
            held = self.state.hold.follow(held, near)
        blamed = harm.blamed & (held & (harmful > _NEAR))[:, None]
        flags[Reason.CLEARING] = held & ~raised & ~blamed.any(axis=1)
        quality, reasons, notes = grade(flags, slight, screened, blamed, self._settings.inputs)

        counts = self.state.latest.counts + np.bincount(quality, minlength=len(Quality))
        running, last = not screened.down[-1], Quality(quality[-1])
        self.state.latest = Latest(last, reasons[-1], notes[-1], running, counts.tolist())
        until, model = times + VALID_FOR * spacing, np.full(len(times), registry.champion)
        estimates = Estimates(times, until, estimate, lower, upper, quality, reasons, notes, model)
        return estimates, np.where(screened.new_grade, width, base)
