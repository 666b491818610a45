"""One soft sensor: rows and lab results in, events out. It does no I/O, and has no clock."""

from collections.abc import Sequence
from math import inf

import numpy as np

from softsensor.arrays import Rows, typical_gap
from softsensor.errors import SoftSensorError
from softsensor.models.dynamic.blend import Blend
from softsensor.models.dynamic.data import TrainingData
from softsensor.sensor.events import Events
from softsensor.sensor.history.ledger import LEARNABLE, LabChange, Ledger, additions
from softsensor.sensor.history.rows import BLOCK, RowHistory, cleaned_rows
from softsensor.sensor.history.window import TrainingWindow
from softsensor.sensor.inputs.downtime import excluded
from softsensor.sensor.inputs.validation import Influence, InputValidator
from softsensor.sensor.lifecycle.champion import Champion
from softsensor.sensor.lifecycle.model import Model
from softsensor.sensor.lifecycle.promotion import Verdict
from softsensor.sensor.lifecycle.registry import ModelRegistry
from softsensor.sensor.lifecycle.training import Retrained, RetrainRequest
from softsensor.sensor.monitoring.monitor import Monitor
from softsensor.sensor.records import (
    Decision,
    Estimates,
    LabEntry,
    LabResult,
    LabState,
    Outcome,
    Status,
    lab_columns,
)
from softsensor.sensor.settings import Capacity
from softsensor.sensor.state import SensorState, Snapshot
from softsensor.sensor.status import status_of

_USUAL = Capacity()


class Engine:
    """Puts the steps in order. Each piece of state belongs to one of the parts that it calls.

    The same rows, lab results and deliveries give the same events, however the rows are cut into
    batches. It goes on from a snapshot, which it leaves as it was. `blend` is the champion's,
    where that is at hand; otherwise the champion learns the training window anew.
    """

    def __init__(
        self, snapshot: Snapshot, blend: Blend | None = None, capacity: Capacity = _USUAL
    ) -> None:
        state = snapshot.state.copy()
        self.settings, self.timed, self._capacity = state.settings, state.timed, capacity
        self._inputs = InputValidator(self.settings, state.inputs, snapshot.profile)
        self._rows = rows = RowHistory(self.settings, state.history, snapshot.raw, snapshot.rows)
        self._ledger = ledger = Ledger(snapshot.labs, state.waiting_labs)
        span, start = self.settings.retrain.window, state.window_start
        self._window = window = TrainingWindow(
            start, ledger, rows, span, capacity.window, self.timed
        )
        self._registry = ModelRegistry(
            state.registry, snapshot.models, rows, ledger, window, blend, snapshot.examples
        )
        self._schedule = state.schedule
        self._monitor = Monitor(self.settings, state.monitor)
        self._influence: Influence | None = None
        self._review(again=state.monitor.review is None)

    # Reading. None of this changes the sensor.

    @property
    def time(self) -> float | None:
        """The sensor's clock: the time of its latest row."""
        return self._rows.time

    @property
    def period(self) -> float | None:
        """The usual spacing of its rows, or until that is settled, of the latest ones."""
        return self._rows.state.period or typical_gap(self._rows.raw.times[-100:])

    @property
    def champion(self) -> Champion | None:
        return self._registry.champion

    @property
    def models(self) -> dict[int, Model]:
        return dict(self._registry.models)

    @property
    def history_rows(self) -> Rows:
        """The remembered inputs, as cleaned."""
        return self._rows.cleaned.inputs()

    @property
    def lab_entries(self) -> list[LabEntry]:
        return list(self._ledger.entries)

    @property
    def due(self) -> bool:
        """Whether a retraining is wanted, and none is running."""
        return self._trigger() is not None

    def status(self) -> Status:
        return status_of(self._state(), self._rows.cleaned, self._inputs.profile, self._ledger)

    def snapshot(self) -> Snapshot:
        rows, labs, models = self._rows, tuple(self._ledger.entries), tuple(self.models.values())
        learned = self.champion.examples if self.champion and not self.champion.is_fixed else None
        return Snapshot(
            self._state().copy(),
            rows.cleaned,
            rows.raw,
            self._inputs.profile,
            labs,
            models,
            learned,
        )

    def _state(self) -> SensorState:
        return SensorState(
            self.settings,
            self.timed,
            self._inputs.state,
            self._rows.state,
            tuple(self._ledger.waiting),
            self._window.start,
            self._registry.state,
            self._schedule,
            self._monitor.state,
        )

    # Rows

    def load_history(self, rows: Rows, labs: Sequence[LabResult]) -> None:
        """Start from the plant's past. Its rows are remembered, not scored."""
        if self.time is not None:
            raise SoftSensorError("the sensor has rows already, so it cannot take a history")
        self._ledger.expect(labs)
        if rows := rows.after(None):
            self._rows.load(rows)
            self._learn_inputs()
            self._enter_labs(self._rows.now)
            self._window.move()
            self._tidy()
            self._monitor.note_history(self.time)

    def score(self, rows: Rows, *, pause: bool = False) -> Events:
        """Estimate each row that is later than the clock, learning lab results as they fall due.

        With `pause`, stop after the first row at which a retraining is due.
        """
        rows, events = rows.after(self.time), Events()
        while rows:
            events += self._take_labs(rows.times[0])
            count = min(self._rows.room, int(rows.times.searchsorted(self._ledger.next_time)))
            if pause and self.due:
                count = 1
            elif pause:
                next_time = self._schedule.next_time(self.settings.retrain.every)
                if next_time > self._rows.now:
                    count = min(count, int(rows.times.searchsorted(next_time)) + 1)
            events.scored.append(self._score(rows[:count]))
            rows = rows[count:]
            if pause and self.due:
                break
        return events

    def _score(self, rows: Rows) -> Estimates:
        """A run of rows in which no lab result arrives."""
        registry, times, last_row = self._registry, rows.times, self.time
        screened = self._inputs.screen(rows, self._influence)
        self._rows.append(rows, screened)
        raw = np.full(len(rows), np.nan)
        if self.champion and (usable := ~(screened.down | screened.lost)).any():
            raw[usable] = self.champion.estimate(times[usable], self._rows.cleaned)
        period, state = self._rows.state.period or 60.0, registry.state
        estimates = self._monitor.publish(
            times,
            raw,
            registry.ramp(times),
            screened,
            last_row,
            period,
            state.champion,
            state.frozen,
        )
        if self._rows.record(np.array([estimates.estimate, estimates.lower, estimates.upper]).T):
            if self._inputs.profile is None:
                self._learn_inputs()
            elif self.champion is None:
                # No retraining updates the checks yet, and the first rows may span only an hour.
                self._inputs.learn(self._rows.raw, self._rows.period, self.timed)
            self._tidy()
        return estimates

    def _learn_inputs(self) -> None:
        """Learn the checks' first limits from the raw rows, and clean those rows again by them."""
        raw = self._rows.raw
        self._rows.measure_period()
        profile = self._inputs.learn(raw, self._rows.period, self.timed)
        blocks = (raw[at : at + BLOCK] for at in range(0, len(raw), BLOCK))
        cleaned = [cleaned_rows(block.times, self._inputs.screen(block)) for block in blocks]
        self._rows.replace_latest(cleaned, profile.typical)

    def _tidy(self) -> None:
        """Keep memory bounded."""
        start, capacity = self._window.start, self._capacity
        self._rows.trim_raw(self.timed)
        self._ledger.prune(capacity.ledger_entries, start if self._window.has_enough else inf)
        if self._rows.is_over(budget := capacity.history_cells // len(self.settings.inputs)):
            sampled = np.unique([entry.sampled for entry in self._ledger.before(inf, *LEARNABLE)])
            self._rows.thin(start, sampled[sampled >= start], budget)

    # Lab results

    def add_labs(self, labs: Sequence[LabResult]) -> Events:
        """Each is used from the first row that is at or after `known`, and after `sampled`."""
        self._ledger.expect(labs)
        return self._take_labs(self._rows.now)

    def overrule_lab(self, sampled: float, state: LabState) -> Events:
        """Accept or withdraw a lab result, on the user's word."""
        return self._learn(self._ledger.overrule(sampled, state, self._rows))

    def _take_labs(self, time: float) -> Events:
        return self._learn(self._enter_labs(time)) if self._ledger.next_time <= time else Events()

    def _enter_labs(self, time: float) -> list[LabChange]:
        return self._ledger.enter_known(time, self._rows, self._monitor.review.outliers, self.timed)

    def _learn(self, changes: Sequence[LabChange]) -> Events:
        """Bring the champion and its record up to date with changes in the ledger."""
        events, news = Events(labs=[change.entry for change in changes]), additions(changes)
        if news == [] and self._monitor.state.latest.running is False:
            return events  # an analyser may go on reporting all through a stop
        self._schedule.count(1 if news is None else len(news))
        self._monitor.note_labs(news or ())
        if self.champion:
            self._teach(self.champion, news)
            if rollback := self._registry.watch():
                events.decisions.append(rollback)
        self._review()
        return events

    def _teach(self, champion: Champion, news: list[LabEntry] | None) -> None:
        """Hand the champion new results. None means that earlier ones have changed."""
        window, features = self._window, champion.model.tuned.features
        if news is not None and not champion.is_fixed:
            news = [entry for entry in news if entry.sampled >= window.start]
            if not window.overflows(np.append(champion.examples.sampled, lab_columns(news)[0])):
                if news:
                    champion.learn(window.examples(features, news))
                return
        window.move()  # for a fixed model too, so that old rows and results can be forgotten
        if champion.is_fixed and news is None:
            champion.relearn(window.standing(champion.model.examples))
        elif not champion.is_fixed and (entries := window.entries()):
            champion.relearn(window.examples(features, entries, champion.examples))

    def _review(self, again: bool = True) -> None:
        """Judge the champion by the ledger, and tell the other parts what follows for them."""
        if self.champion is None:
            return
        if again:
            self._monitor.reassess(self._ledger, self.champion, self._registry.took_over)
        performance = self._monitor.review.performance
        self._influence = Influence.of(self.champion.model.tuned.effects, performance.lab_interval)
        change = performance.changed_at
        if again and change is not None and self._schedule.since_change is None:
            self._schedule.note_change(change, 1 + len(self._ledger.latest(1000, after=change)))

    # Retraining

    def _trigger(self) -> str | None:
        champion = self.champion
        if self._registry.state.frozen or not (champion or self._window.has_enough):
            return None
        learned = len(champion.examples) if champion else 0
        return self._schedule.trigger(self.time, self.settings.retrain.every, learned)

    def request_retraining(self) -> Events:
        """If one is due, its request is among the events, or else the decision to skip it."""
        schedule, window, champion, changes = self._schedule, self._window, self.champion, []
        if (trigger := self._trigger()) is None:
            return Events()
        schedule.start(trigger, self.time)
        if champion is None:
            window.move()
            changes = self._ledger.suspect_outliers(window.start)
        elif not window.has_enough or not (schedule.fresh or trigger == "settings"):
            reason = "too few lab results" if schedule.fresh else "no lab result is new"
            skipped = self._registry.decide(Verdict(Outcome.SKIPPED, reason), schedule.finish())
            return Events(decisions=[skipped])
        if self._inputs.profile is None:
            self._learn_inputs()
        self._rows.measure_period()
        if window.move() and champion:
            self._teach(champion, None)
        return Events(labs=[change.entry for change in changes], request=self._request())

    def _request(self) -> RetrainRequest:
        settings, rows, champion = self.settings, self._rows.cleaned, self.champion
        sampled, known, values = lab_columns(self._window.entries())
        number, held_out = self._schedule.next_request(len(values), first=champion is None)
        change = self._schedule.changed_at
        change = change if (change or -inf) > sampled.min() else None
        # A first profile that was learned from one block must be widened to all that was collected.
        widen = champion is not None or self._rows.state.rows_seen > BLOCK
        assert self._inputs.profile is not None
        return RetrainRequest(
            settings=settings,
            seed=int(np.random.SeedSequence([settings.seed, number]).generate_state(1)[0]),
            window=TrainingData(
                rows.inputs(), sampled, known, values, self._rows.period, self.timed, change
            ),
            held_out=held_out,
            previous=champion.model.tuned if champion else None,
            profile=self._inputs.profile,
            raw=self._rows.raw if widen else None,
            usable=rows.usable & (rows.times >= sampled.min()) & ~excluded(rows.times, settings),
        )

    def deliver(self, trained: Retrained) -> Events:
        """Judge a challenger, and swap it in if it wins. A failure is tried again later."""
        schedule, registry, first = self._schedule, self._registry, self.champion is None
        if (model := trained.model) is None:
            trigger = schedule.give_up(self.time or 0.0, self._rows.state.period or 1.0)
            failed = Verdict(Outcome.FAILED, trained.error or "no model came back")
            return Events(decisions=[registry.decide(failed, trigger)])
        needs_approval = self.settings.retrain.approval == "manual"
        decision = registry.challenge(trained, schedule.finish(), needs_approval)
        if not registry.state.frozen:
            self._inputs.adopt(model.profile)
        if decision.outcome is Outcome.PROMOTED:
            if first or schedule.since_change is not None:
                # The errors so far were made by a model of another plant, or by none.
                self._monitor.recalibrate(model.trial.errors, self.time)
            schedule.change_answered()
        events = self._decided(decision)
        if first:
            cleared = self._ledger.clear_suspects(
                self._window.start, self._explains, self._rows.now
            )
            events += self._learn(cleared)
        return events

    def _explains(self, sampled: float, value: float) -> bool:
        """Whether the champion finds that the inputs account for an outlier in the history."""
        assert self.champion is not None
        (estimate,) = self.champion.estimate(np.array([sampled]), self._rows.cleaned)
        low, high = self.settings.range or (-inf, inf)
        return (
            low <= value <= high and abs(estimate - value) <= self._monitor.review.outliers.surprise
        )

    def _decided(self, decision: Decision) -> Events:
        self._review()
        return Events(decisions=[decision])

    # Commands

    def retrain_soon(self) -> None:
        if self._registry.state.frozen:
            raise SoftSensorError("the sensor is frozen; unfreeze it before retraining")
        if self.champion is None and not self._window.has_enough:
            raise SoftSensorError("the sensor is still collecting its first lab results")
        self._schedule.ask()

    def promote(self, version: int | None = None) -> Events:
        """Promote a kept model: by default, the one that waits for approval."""
        model = self._registry.candidate(version)
        self._window.move()
        decision = self._registry.promote(model)
        self._schedule.change_answered()
        return self._decided(decision)

    def rollback(self) -> Events:
        self._registry.check_previous()
        self._window.move()
        verdict = Verdict(Outcome.ROLLED_BACK, "rolled back by hand")
        return self._decided(self._registry.roll_back(verdict, "user"))

    def freeze(self, on: bool) -> None:
        """Stop, or resume, both promotions and learning from lab results."""
        self._registry.freeze(on)
        self._review()

    def switch_tag(self, tag: str, on: bool) -> None:
        """Take an input out of use, so that it is filled from the others, or put it back."""
        self._inputs.switch(tag, on)
