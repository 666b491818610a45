"""One soft sensor: rows and lab results in, estimates out. `backtest` and `serve` both drive it."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from math import inf

import numpy as np

from softsensor.arrays import Bools, Floats, Rows
from softsensor.errors import SoftSensorError
from softsensor.sensor.explanation import explain
from softsensor.sensor.history.outliers import OutlierTest
from softsensor.sensor.inputs.recovery import Influence
from softsensor.sensor.lifecycle.model import Model
from softsensor.sensor.lifecycle.registry import Roster
from softsensor.sensor.lifecycle.training import Challenger, RetrainRequest
from softsensor.sensor.memory import BLOCK, GAP, Memory
from softsensor.sensor.monitoring.performance import (
    Track,
    TrackState,
    assess,
    half_width,
    sampled_after,
)
from softsensor.sensor.monitoring.quality import grade
from softsensor.sensor.records import (
    Decision,
    Estimates,
    Explanation,
    LabEntry,
    LabResult,
    LabState,
    Outcome,
    Reason,
    Status,
)
from softsensor.sensor.settings import SensorSettings
from softsensor.sensor.state import Checkpoint, SensorState, recall
from softsensor.sensor.status import status_of

VALID_FOR = 3
"""Row spacings, after which a reader should drop an estimate."""


class Engine:
    """The same events and swap points give the same estimates, however rows are cut into batches.

    With `timed=False` the rows are independent, and their times are only row numbers.
    """

    def __init__(self, settings: SensorSettings, *, timed: bool = True) -> None:
        memory = Memory(settings, timed)
        self._assemble(memory, SensorState(settings, memory.state), [])

    @classmethod
    def restore(cls, settings: SensorSettings, stored: Checkpoint) -> "Engine":
        """From all its checkpoints, added up. The settings may have changed since."""
        memory, state = recall(settings, stored)
        sensor = cls(settings)
        sensor._assemble(memory, state, stored.models if state.roster.champion else [])
        sensor._stored_profile = memory.profile
        return sensor

    @classmethod
    def from_model(cls, model: Model) -> "Engine":
        """A sensor that scores rows of any time with a saved model, and learns nothing."""
        sensor = cls(model.settings, timed=model.timed)
        memory, state = sensor._memory, sensor._state
        memory.profile, memory.state.period = model.profile, model.period
        state.roster.champion, state.roster.frozen = model.version, True
        state.track.trial = model.trial.errors
        sensor._assemble(memory, state, [model])
        return sensor

    def _assemble(self, memory: Memory, state: SensorState, models: list[Model]) -> None:
        self.settings, self._memory, self._state = memory.settings, memory, state
        self._roster = Roster(memory, state.roster, models)
        self._stored_profile: object = None
        self._assess()

    @property
    def time(self) -> float | None:
        """The sensor's clock: the time of its latest row."""
        return self._memory.time

    @property
    def period(self) -> float | None:
        return self._memory.state.period

    @property
    def history_rows(self) -> Rows:
        """The remembered inputs, as cleaned."""
        return self._memory.history.inputs()

    @property
    def lab_entries(self) -> list[LabEntry]:
        return list(self._memory.ledger.entries)

    @property
    def model(self) -> Model | None:
        """The champion, with all that it has learned."""
        return self._roster.champion.snapshot() if self._roster.champion else None

    @property
    def models(self) -> dict[int, Model]:
        return dict(self._roster.models)

    @property
    def memory(self) -> int:
        """The bytes that `release` would free."""
        return self._roster.champion.predictor.memory if self._roster.champion else 0

    def release(self) -> None:
        """Drop the factorisations. The next lab result rebuilds them."""
        if self._roster.champion:
            self._roster.champion.predictor.release()

    # Rows and lab results

    def load_history(self, rows: Rows, labs: Sequence[LabResult]) -> None:
        """Start from the plant's past. Its rows are remembered, not scored."""
        if self.time is not None:
            raise SoftSensorError("the sensor has rows already, so it cannot take a history")
        self._memory.expect(labs)
        if rows := self._rising(rows):
            self._memory.load(rows)
            self._memory.ledger.news()
            self._state.uptime.last_up = self.time

    def add_labs(self, labs: Sequence[LabResult]) -> None:
        """Each is used from the first row that is at or after `known`, and after `sampled`."""
        self._memory.expect(labs)
        self._take_labs(self._memory.now)

    def score(self, rows: Rows, *, pause: bool = False) -> Estimates:
        """Estimate each row that is later than the clock.

        With `pause`, stop after the first row at which a retraining is due.
        """
        rows, memory, parts = self._rising(rows), self._memory, []
        while rows:
            self._take_labs(rows.times[0])
            count = min(memory.room, int(rows.times.searchsorted(memory.next_lab)))
            if pause:
                next_time = self._state.schedule.next_time(self.settings.retrain.every)
                waits = not self.due and next_time > memory.now
                if waits or self.due:
                    count = min(count, int(rows.times.searchsorted(next_time)) + 1 if waits else 1)
            parts.append(self._score(rows[:count]))
            rows = rows[count:]
            if pause and self.due:
                break
        return Estimates.join(parts)

    def _rising(self, rows: Rows) -> Rows:
        clock = np.maximum.accumulate(
            np.append(-inf if self.time is None else self.time, rows.times)
        )
        later = rows.times > clock[:-1]
        return rows if later.all() else Rows(rows.times[later], rows.values[later])

    def _score(self, rows: Rows) -> Estimates:
        memory, state, track = self._memory, self._state, self._track
        champion = self._roster.champion
        times, uptime, period = rows.times, state.uptime, self.period or 60.0
        spacing = uptime.spacing(times, self.time, period).clip(self.settings.period or 0)
        screened = memory.take(rows, self._influence)

        in_doubt, correction = uptime.in_doubt, uptime.correction
        long_stop = max(3 * track.lab_interval, GAP * period) if champion else inf
        restarted, resumed = uptime.follow(times, screened.down, long_stop)
        overdue = times - np.maximum(resumed, track.last_heard) > track.patience
        raw = np.full(len(times), np.nan)
        if champion and (usable := ~(screened.down | screened.lost)).any():
            raw[usable] = champion.estimate(times[usable])
            raw += self._roster.ramp(times) + np.where(restarted, 0, correction)
        raw[~np.isfinite(raw)] = np.nan
        doubtful = restarted | in_doubt
        numbers = self._bounded(raw, blind=overdue | doubtful | state.roster.frozen)

        flags: dict[Reason, Bools | bool] = {
            Reason.NO_MODEL: champion is None,
            Reason.PLANT_DOWN: screened.down,
            Reason.INPUTS_LOST: np.isnan(raw),
            Reason.LIMITED: numbers[:, 0] != raw,
            Reason.RESTARTED: doubtful,
            Reason.LAB_OVERDUE: overdue,
            **dict.fromkeys(track.reasons, True),
        }
        quality, reasons = grade(flags, screened, self.settings.inputs)
        memory.history.published[-len(times) :] = numbers
        memory.count_rows(len(times), collecting=champion is None)
        state.latest.note(quality, reasons[-1], running=not screened.down[-1])
        estimate, lower, upper = numbers.T
        version = np.full(len(times), state.roster.champion)
        valid_until = times + VALID_FOR * spacing
        return Estimates(times, valid_until, estimate, lower, upper, quality, reasons, version)

    def _bounded(self, raw: Floats, blind: Bools) -> Floats:
        """Estimates with their intervals, kept within the target's range."""
        width = np.where(blind, self._blind_width, self._track.half_width)
        estimate = raw.clip(*self._range)
        return np.column_stack([estimate, estimate - width, estimate + width]).clip(*self._range)

    def _take_labs(self, time: float) -> None:
        if self._memory.next_lab <= time:
            self._memory.file_labs(time, self._doubt)
            self._learn()

    def _learn(self) -> None:
        """Bring the champion and its track record up to date with the ledger."""
        news, state = self._memory.ledger.news(), self._state
        if news == [] and state.latest.running is False:
            return  # an analyser may go on reporting all through a stop
        state.schedule.count(1 if news is None else len(news))
        for entry in news or ():
            state.track.note(entry)
        if self._roster.champion:
            self._roster.champion.learn(news)
            self._roster.watch()
        self._assess()

    def _assess(self) -> None:
        state, ledger, champion = self._state, self._memory.ledger, self._roster.champion
        self._track, self._blind_width, self._tolerance = Track(), np.nan, self.settings.tolerance
        self._range = possible = self._memory.possible
        self._doubt = OutlierTest(usual=possible)
        self._influence: Influence | None = None
        if champion is None:
            return
        values, trial = champion.predictor.examples.y, champion.model.trial
        self._tolerance = self._tolerance or float(values.std()) / 2
        if self.settings.range is None and values.min() >= 0:
            self._range = (0.0, inf)  # most qualities cannot be negative, and this one never was
        self._track = assess(ledger, state.track, self._roster.took_over, self._tolerance)
        self._doubt = OutlierTest.of(self._track.surprise, values, possible)
        self._influence = Influence.of(champion.model.tuned.insights, self._track.lab_interval)
        # Without lab results to correct it, a model errs more.
        self._blind_width = max(half_width(trial.blind - trial.values), self._track.half_width)
        state.uptime.reconsider(ledger, champion)
        if (change := self._track.changed_at) is not None and state.schedule.since_change is None:
            state.schedule.changed_at = change
            state.schedule.since_change = 1 + len(sampled_after(ledger, change, 1000))

    # Retraining

    @property
    def due(self) -> bool:
        """Whether a retraining is wanted, and none is running."""
        return self._trigger() is not None

    def _trigger(self) -> str | None:
        champion = self._roster.champion
        learned = len(champion.predictor.examples) if champion else 0
        frozen = self._state.roster.frozen
        return None if frozen else self._state.schedule.trigger(self._memory, learned)

    def request_retraining(self) -> RetrainRequest | None:
        """What to hand to `retrain`, if one is due. `deliver` or `fail` must follow."""
        memory, schedule, champion = self._memory, self._state.schedule, self._roster.champion
        if (trigger := self._trigger()) is None:
            return None
        schedule.start(trigger, self.time)
        if champion is None:
            memory.move_window()
            memory.ledger.doubt_outliers(memory.window_from)
            memory.ledger.news()
        elif not memory.has_enough() or not (schedule.fresh or trigger == "settings"):
            reason = "too few lab results" if schedule.fresh else "no lab result is new"
            self._roster.decide(Outcome.SKIPPED, schedule.finish(), reason)
            return None
        window_from = memory.window_from
        request = schedule.request(memory, champion.model if champion else None)
        if champion and memory.window_from != window_from:
            champion.learn(None)
        if champion is None and memory.state.rows_seen > BLOCK:
            # What is familiar must come from all that was collected, not the last block of it.
            return replace(request, raw=memory.raw.rows)
        return request

    def deliver(self, challenger: Challenger) -> Decision:
        """Judge the outcome of a retraining, and swap it in if it wins."""
        state, first = self._state, self._roster.champion is None
        decision = self._roster.judge(challenger, state.schedule.finish())
        if not state.roster.frozen:
            self._memory.profile = challenger.model.profile
        if decision.outcome is Outcome.PROMOTED:
            if first or state.schedule.since_change is not None:
                # The errors so far were made by a model of another plant, or by none.
                state.track = TrackState(challenger.model.trial.errors[-200:], self.time)
            state.schedule.since_change = None
        self._assess()
        if first:
            self._clear_outliers()
        return decision

    def _clear_outliers(self) -> None:
        """Accept the outliers of the history that the first model finds the inputs to explain."""
        ledger, champion = self._memory.ledger, self._roster.champion
        low, high = self._memory.possible
        for entry in list(ledger.before(inf, LabState.SUSPECT)):
            if champion and entry.value is not None and entry.sampled >= self._memory.window_from:
                error = champion.estimate(np.array([entry.sampled]))[0] - entry.value
                if abs(error) <= self._doubt.surprise and low <= entry.value <= high:
                    ledger.put(replace(entry, state=LabState.ACCEPTED, used_from=self._memory.now))
        self._learn()

    def fail(self, reason: str) -> Decision:
        """Note that a retraining came to nothing. It is tried again later."""
        trigger = self._state.schedule.give_up(self.time or 0.0, self.period or 1.0)
        return self._roster.decide(Outcome.FAILED, trigger, reason)

    # Commands

    def retrain_soon(self) -> None:
        schedule = self._state.schedule
        if self._state.roster.frozen:
            raise SoftSensorError("the sensor is frozen; unfreeze it before retraining")
        if self._roster.champion is None and not self._memory.has_enough():
            raise SoftSensorError("the sensor is still collecting its first lab results")
        schedule.asked, schedule.not_before = schedule.asked or "request", None

    def promote(self, version: int | None = None) -> Decision:
        """Promote a kept model: by default, the one that waits for approval."""
        decision = self._roster.promote(version)
        self._state.schedule.since_change = None
        self._assess()
        return decision

    def rollback(self) -> Decision:
        decision = self._roster.roll_back("user", "rolled back by hand")
        self._assess()
        return decision

    def freeze(self, on: bool) -> None:
        """Stop, or resume, both promotions and learning from lab results."""
        self._roster.freeze(on)
        self._assess()

    def accept_lab(self, sampled: float) -> None:
        self._memory.overrule(sampled, LabState.ACCEPTED)
        self._learn()

    def withdraw_lab(self, sampled: float) -> None:
        self._memory.overrule(sampled, LabState.WITHDRAWN)
        self._learn()

    def switch_tag(self, tag: str, on: bool) -> None:
        """Take an input out of use, so that it is filled from the others, or put it back."""
        if tag not in self.settings.inputs:
            raise SoftSensorError(f"{tag!r} is not one of this sensor's inputs")
        off = {*self._memory.state.off, tag}
        self._memory.state.off = sorted(off - {tag} if on else off)

    # Looking in

    def status(self) -> Status:
        return status_of(self._memory, self._state, self._track, self._tolerance)

    def explain(self, time: float) -> Explanation:
        return explain(self._memory, self._roster.champion, time)

    def checkpoint(self) -> Checkpoint:
        """What has changed since the last call. It shares nothing that the sensor will alter."""
        memory, state = self._memory, self._state
        profile = None if memory.profile is self._stored_profile else memory.profile
        self._stored_profile = memory.profile
        models, decisions = self._roster.changes()
        # Settings and lab results are immutable, so they need no copies.
        shared = {
            id(self.settings): self.settings,
            id(state.memory.waiting): [*state.memory.waiting],
        }
        return Checkpoint(
            deepcopy(state, shared),
            *memory.tape.changes(),
            *memory.raw.changes(),
            profile,
            *memory.ledger.changes(),
            models,
            list(self._roster.models),
            decisions,
        )
