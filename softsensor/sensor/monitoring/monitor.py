"""Turns a model's numbers into estimates: with an interval, a quality and reasons."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile
from math import inf

import numpy as np

from softsensor.arrays import Bools, Floats
from softsensor.sensor.history.ledger import Ledger
from softsensor.sensor.history.outliers import OutlierTest
from softsensor.sensor.history.rows import GAP
from softsensor.sensor.inputs.validation import Influence, Screened
from softsensor.sensor.lifecycle.champion import Champion
from softsensor.sensor.monitoring.intervals import Calibration, half_width
from softsensor.sensor.monitoring.performance import REFERENCE_RESULTS, Performance, measure
from softsensor.sensor.monitoring.quality import grade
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

    def limited(self, raw: Floats) -> Floats:
        """Kept to what the lab results support, and to what is possible."""
        low, high = self.lab_range
        return raw.clip(low - BEYOND * (high - low), high + BEYOND * (high - low)).clip(*self.range)


@dataclass
class Latest:
    """The last estimate's quality, and the counts of all so far."""

    quality: Quality | None = None
    reasons: tuple[str, ...] = ()
    running: bool | None = None
    counts: list[int] = field(default_factory=lambda: [0] * len(Quality))


@dataclass
class MonitorState:
    calibration: Calibration = field(default_factory=Calibration)
    restart: RestartTracker = field(default_factory=RestartTracker)
    latest: Latest = field(default_factory=Latest)
    review: Review | None = None  # None: it has to be made again


class Monitor:
    """Owns the sensor's record against the lab, and its stops and restarts."""

    def __init__(self, settings: SensorSettings, state: MonitorState) -> None:
        self._settings, self.state = settings, state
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

    def note_history(self, until: float | None) -> None:
        """The plant was running at the end of a history that was loaded."""
        self.state.restart.last_up = until

    def recalibrate(self, trial_errors: Floats, time: float | None) -> None:
        """Start the record of errors afresh, from a new model's trial."""
        self.state.calibration = Calibration(trial_errors[-REFERENCE_RESULTS:], time)

    def disown(self, since: float, ledger: Ledger, champion: Champion, now: float | None) -> None:
        """Estimates since a time rested on a wrong lab result. Judge the champion as it is now."""
        latest, old = champion.examples[-REFERENCE_RESULTS:], self.state.calibration
        errors = champion.blend.unseen(len(latest)) - latest.y
        for at, entry in enumerate(map(ledger.find, latest.sampled.tolist())):
            if entry and entry.error is not None and (old.since or -inf) < entry.sampled < since:
                errors[at] = entry.error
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
        lasting = max(DEGRADED * performance.narrow_width, HARMLESS * spread)
        widest = np.nanmin([WIDE * performance.usual_width, lasting, USELESS * spread])
        self.state.review = Review(
            performance,
            OutlierTest.of(performance.surprise, values, possible),
            allowed,
            tolerance,
            blind_width=max(half_width(trial.blind - trial.values), performance.half_width),
            lab_range=(low, high),
            widest=float(widest) or inf,
        )
        self.state.restart.reconsider(ledger, champion)

    def publish(
        self,
        times: Floats,
        raw: Floats,
        ramp: Floats,
        screened: Screened,
        influence: Influence | None,
        last_row: float | None,
        period: float,
        version: int,
        frozen: bool,
        disowned: bool,
    ) -> Estimates:
        """The estimates for the next rows. `raw` is the champion's answer, or NaN for none.

        A champion is `disowned` if it was tuned on lab results that proved wrong.
        """
        restart, review, performance = self.state.restart, self.review, self.review.performance
        spacing = restart.spacing(times, last_row, period).clip(self._settings.period or 0)
        in_doubt, correction = restart.in_doubt, restart.correction
        long_stop = max(3 * performance.lab_interval, GAP * period)
        restarted, resumed = restart.follow(times, screened.down, long_stop)
        overdue = times - np.maximum(resumed, performance.last_heard) > performance.patience
        doubtful = restarted | in_doubt

        raw = raw + (ramp + np.where(restarted, 0, correction))
        raw[~np.isfinite(raw)] = np.nan
        width = np.where(overdue | doubtful | frozen, review.blind_width, performance.half_width)
        estimate, (low, high) = review.limited(raw), review.lab_range
        settle = self._settings.running.settle if self._settings.running else 0.0
        stopped = np.where(screened.down, times - settle, -inf)
        needed = influence.looks_back if influence else 0.0
        lower, upper = np.array([estimate - width, estimate + width]).clip(*review.range)

        flags: dict[Reason, Bools | bool] = {
            Reason.NO_MODEL: not version,
            Reason.PLANT_DOWN: screened.down,
            Reason.INPUTS_LOST: np.isnan(raw),
            Reason.LIMITED: estimate != raw,
            Reason.BEYOND_LABS: (estimate < low) | (estimate > high),
            Reason.WIDE_INTERVAL: width + np.abs(ramp) > review.widest,
            Reason.NO_PAST: restart.lacks_past(
                times, last_row, spacing.clip(period), stopped, needed
            ),
            Reason.RESTARTED: doubtful,
            Reason.LAB_OVERDUE: overdue,
            Reason.LAB_DISAGREES: disowned,
            **dict.fromkeys(performance.reasons, True),
        }
        if influence and not influence.used.all():
            screened = replace(screened, faults=screened.faults * influence.used)
        quality, reasons = grade(flags, screened, self._settings.inputs)
        counts = self.state.latest.counts + np.bincount(quality, minlength=len(Quality))
        running = not screened.down[-1]
        self.state.latest = Latest(Quality(quality[-1]), reasons[-1], running, counts.tolist())
        valid_until, model = times + VALID_FOR * spacing, np.full(len(times), version)
        return Estimates(times, valid_until, estimate, lower, upper, quality, reasons, model)
