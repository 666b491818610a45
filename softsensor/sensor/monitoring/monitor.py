"""Turns a model's numbers into estimates: with an interval, a quality and reasons."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from math import inf

import numpy as np

from softsensor.arrays import Bools, Floats
from softsensor.sensor.history.ledger import Ledger
from softsensor.sensor.history.outliers import OutlierTest
from softsensor.sensor.history.rows import GAP
from softsensor.sensor.inputs.validation import Screened
from softsensor.sensor.lifecycle.champion import Champion
from softsensor.sensor.monitoring.intervals import Calibration, half_width
from softsensor.sensor.monitoring.performance import REFERENCE_RESULTS, Performance, measure
from softsensor.sensor.monitoring.quality import grade
from softsensor.sensor.monitoring.restart import RestartTracker
from softsensor.sensor.records import VALID_FOR, Estimates, LabEntry, Quality, Reason
from softsensor.sensor.settings import SensorSettings


@dataclass(frozen=True)
class Review:
    """What follows from the lab results so far. It stands until the next one, or a new model."""

    performance: Performance
    outliers: OutlierTest
    range: tuple[float, float]  # that estimates are kept within
    tolerance: float | None  # what counts as a hit
    blind_width: float  # the interval's half-width while no lab result corrects the model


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

    def reassess(self, ledger: Ledger, champion: Champion, took_over: float) -> None:
        settings, values, trial = self._settings, champion.examples.y, champion.model.trial
        tolerance = settings.tolerance or float(values.std()) / 2
        performance = measure(ledger, self.state.calibration, took_over, tolerance)
        possible = self._without_model.range
        # Most qualities cannot be negative, so one that never was is kept from becoming so.
        never_negative = settings.range is None and values.min() >= 0
        self.state.review = Review(
            performance,
            OutlierTest.of(performance.surprise, values, possible),
            (0.0, inf) if never_negative else possible,
            tolerance,
            blind_width=max(half_width(trial.blind - trial.values), performance.half_width),
        )
        self.state.restart.reconsider(ledger, champion)

    def publish(
        self,
        times: Floats,
        raw: Floats,
        ramp: Floats,
        screened: Screened,
        last_row: float | None,
        period: float,
        version: int,
        frozen: bool,
    ) -> Estimates:
        """The estimates for the next rows. `raw` is the champion's answer, or NaN for none."""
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
        estimate = raw.clip(*review.range)
        lower, upper = np.array([estimate - width, estimate + width]).clip(*review.range)

        flags: dict[Reason, Bools | bool] = {
            Reason.NO_MODEL: not version,
            Reason.PLANT_DOWN: screened.down,
            Reason.INPUTS_LOST: np.isnan(raw),
            Reason.LIMITED: estimate != raw,
            Reason.RESTARTED: doubtful,
            Reason.LAB_OVERDUE: overdue,
            **dict.fromkeys(performance.reasons, True),
        }
        quality, reasons = grade(flags, screened, self._settings.inputs)
        counts = self.state.latest.counts + np.bincount(quality, minlength=len(Quality))
        running = not screened.down[-1]
        self.state.latest = Latest(Quality(quality[-1]), reasons[-1], running, counts.tolist())
        valid_until, model = times + VALID_FOR * spacing, np.full(len(times), version)
        return Estimates(times, valid_until, estimate, lower, upper, quality, reasons, model)
