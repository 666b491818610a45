"""One soft sensor: rows and lab results in, events out. It does no I/O, and has no clock."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from math import inf

import numpy as np

from softsensor.arrays import Rows, typical_gap
from softsensor.errors import SoftSensorError
from softsensor.models.dynamic.blend import Blend
from softsensor.sensor.amendments import filled_in, rewound, with_live_past
from softsensor.sensor.events import Events
from softsensor.sensor.false_stops import resumed
from softsensor.sensor.history.ledger import LabChange, Ledger
from softsensor.sensor.history.rows import BLOCK, RowHistory, cleaned_rows
from softsensor.sensor.history.window import TrainingWindow
from softsensor.sensor.inputs.layout import positions
from softsensor.sensor.inputs.validation import InputValidator
from softsensor.sensor.learning import Learning
from softsensor.sensor.lifecycle.champion import Champion
from softsensor.sensor.lifecycle.model import Model
from softsensor.sensor.lifecycle.promotion import Verdict
from softsensor.sensor.lifecycle.registry import ModelRegistry
from softsensor.sensor.lifecycle.training import Retrained
from softsensor.sensor.monitoring.monitor import Answer, Monitor
from softsensor.sensor.records import (
    LEARNABLE,
    LEARNED,
    Estimates,
    Fault,
    LabEntry,
    LabResult,
    LabState,
    Outcome,
    Status,
)
from softsensor.sensor.requests import request_for
from softsensor.sensor.revamp import rescaled
from softsensor.sensor.settings import MIN_LAB_RESULTS, Capacity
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
        self._capacity = capacity
        self._open(snapshot, blend)

    def _open(self, snapshot: Snapshot, blend: Blend | None = None) -> None:
        self._stored = state = snapshot.state.copy()
        self.settings, self.timed = state.settings, state.timed
        self._inputs = InputValidator(self.settings, state.inputs, snapshot.profile)
        self._rows = rows = RowHistory(self.settings, state.history, snapshot.raw, snapshot.rows)
        self._ledger = ledger = Ledger(snapshot.labs, state.waiting_labs)
        span, most = self.settings.retrain.window, self._capacity.window
        self._window = window = TrainingWindow(
            state.window_start, ledger, rows, span, most, self.timed
        )
        self._registry = ModelRegistry(
            state.registry, snapshot.models, rows, ledger, window, blend, snapshot.examples
        )
        self._schedule = state.schedule
        self._monitor = Monitor(self.settings, state.monitor, self.timed)
        self._learning = Learning(
            state, self._inputs, rows, ledger, window, self._registry, self._monitor
        )
        self._learning.review(again=state.monitor.review is None)

    def _amend(self, snapshot: Snapshot) -> Events:
        """Go on from an amended past."""
        before = set(map(id, self._ledger.entries))
        changed = [entry for entry in snapshot.labs if id(entry) not in before]
        snapshot.state.monitor.review, champion = None, self.champion
        stands = champion and len(snapshot.examples or ()) == len(champion.examples)
        same = stands and not changed and len(snapshot.labs) == len(before)
        self._open(snapshot, champion.blend if champion and same else None)
        self._schedule.count(len(changed))
        return Events(labs=changed)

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
    def raw_rows(self) -> Rows:
        """The latest rows, as they came."""
        return self._rows.raw

    @property
    def lab_entries(self) -> list[LabEntry]:
        return list(self._ledger.entries)

    @property
    def due(self) -> bool:
        """Whether a retraining is wanted, and none is running."""
        return self._trigger() is not None

    def status(self) -> Status:
        in_use = {*self._stored.wanted, *(self.champion.inputs if self.champion else ())}
        rows, profile = self._rows.cleaned, self._inputs.profile
        return status_of(self._state(), rows, profile, self._ledger, in_use)

    def snapshot(self) -> Snapshot:
        rows, labs, models = self._rows, tuple(self._ledger.entries), tuple(self.models.values())
        derived = self.champion and not len(self.champion.model.examples)
        learned = self.champion.examples if self.champion and derived else None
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
        waiting = tuple(self._ledger.waiting)
        return replace(
            self._stored,
            inputs=self._inputs.state,
            waiting_labs=waiting,
            window_start=self._window.start,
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
            self._monitor.note_history(self._rows.cleaned, self._rows.period)
            self._inputs.expect_live_rows()

    def fill_in(self, rows: Rows) -> Events:
        """Take readings that came too late to be scored, so that they serve their lab results."""
        filled = filled_in(self.snapshot(), rows)
        return self._amend(filled) if filled else Events()

    def rewind(self, time: float) -> tuple[Rows, Events]:
        """Set the clock back, since it ran ahead. Returns the rows that are taken out."""
        raw = self._rows.raw
        return raw.after(time), self._amend(rewound(self.snapshot(), time))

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
        screened = self._inputs.screen(rows, self._learning.influence)
        self._rows.append(rows, screened)
        raw, scale = np.full(len(rows), np.nan), np.ones(len(rows))
        if self.champion and (usable := ~(screened.down | screened.lost)).any():
            found = self.champion.estimate_with_scale(times[usable], self._rows.cleaned)
            raw[usable], scale[usable] = found
        answer, influence = Answer(raw, scale, registry.ramp(times)), self._learning.influence
        period = self._rows.state.period or 60.0
        estimates, usual = self._monitor.publish(
            times, answer, screened, influence, last_row, period, registry.state
        )
        published = estimates.estimate, estimates.lower, estimates.upper, scale, usual
        if self._rows.record(np.array(published).T):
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
        cleaned = [
            cleaned_rows(block.times, self._inputs.screen(block, self._learning.influence))
            for block in blocks
        ]
        self._rows.replace_latest(cleaned, profile.typical)

    def _tidy(self) -> None:
        """Keep memory bounded."""
        # What a kept model was trained on stays, so that a change of settings can be undone.
        most = max((model.lab_results for model in self._registry.models.values()), default=0)
        earliest = islice(self._ledger.before(inf, *LEARNED), most)
        start = min([self._window.start, *(entry.sampled for entry in earliest)])
        capacity = self._capacity
        self._rows.trim_raw(self.timed)
        self._ledger.prune(capacity.ledger_entries, start if self._window.has_enough else inf)
        if self._rows.is_over(budget := capacity.history_cells // len(self.settings.inputs)):
            sampled = np.unique([entry.sampled for entry in self._ledger.before(inf, *LEARNABLE)])
            assert self._inputs.profile is not None
            category = self._inputs.profile.limits.category
            self._rows.thin(start, sampled[sampled >= start], budget, category)

    # Lab results

    def add_labs(self, labs: Sequence[LabResult]) -> Events:
        """Each is used from the first row that is at or after `known`, and after `sampled`."""
        self._ledger.expect(labs)
        return self._take_labs(self._rows.now)

    def overrule_lab(self, sampled: float, state: LabState) -> Events:
        """Accept or withdraw a lab result, on the user's word."""
        return self._learning.learn(self._ledger.overrule(sampled, state, self._rows))

    def _take_labs(self, time: float) -> Events:
        if self._ledger.next_time > time:
            return Events()
        events, champion = self._learning.learn(self._enter_labs(time)), self.champion
        if not champion or champion.is_fixed or not self._monitor.state.latest.amiss:
            return events
        amended = resumed if self._inputs.state.running.stopped else rescaled
        if moved := amended(self.snapshot(), champion):
            events += self._amend(moved)
        return events

    def _enter_labs(self, time: float) -> list[LabChange]:
        return self._ledger.enter_known(time, self._rows, self._monitor.review.outliers, self.timed)

    # Retraining

    def _trigger(self) -> str | None:
        champion = self.champion
        if self._registry.state.frozen or not (champion or self._window.has_enough):
            return None
        learned, every = len(champion.examples) if champion else 0, self.settings.retrain.every
        ready = self._schedule.awaits_inputs and self._knows_wanted_inputs()
        registry, owed = self._registry.state, "settings" if ready else None
        if registry.disowned and not registry.waiting and self._window.has_enough:
            owed = owed or "lab"
        return self._schedule.trigger(self.time, every, learned, owed)

    def _knows_wanted_inputs(self) -> bool:
        """Whether each input that the champion lacks is arriving, and has enough of a past."""
        assert self.champion is not None
        added = [tag for tag in self._stored.wanted if tag not in self.champion.inputs]
        rows, columns = self._rows.cleaned, positions(added, self.settings.inputs)
        if (rows.faults[-1, columns] == Fault.MISSING).any():
            return False
        at = rows.times.searchsorted(self.champion.examples.sampled, side="right") - 1
        known = (rows.faults[np.ix_(at, columns)] != Fault.MISSING).sum(axis=0)
        return bool((known >= min(MIN_LAB_RESULTS, len(at))).all())

    def request_retraining(self) -> Events:
        """If one is due, its request is among the events, or else the decision that settles it."""
        schedule, window, champion, changes = self._schedule, self._window, self.champion, []
        if (trigger := self._trigger()) is None:
            return Events()
        schedule.start(trigger, self.time)
        inputs = champion.inputs if champion and schedule.awaits_inputs else self._stored.wanted
        settings = self.settings.with_inputs(inputs)
        if champion is None:
            window.move()
            changes = self._ledger.suspect_outliers(window.start)
        elif trigger == "settings" and (model := self._registry.last_served(settings)):
            outcome = Outcome.WAITING if self._learning.needs_approval else Outcome.PROMOTED
            verdict = Verdict(outcome, "it was the champion when the settings were last like this")
            if model.version != champion.model.version:
                return self._learning.decided(
                    self._registry.carry_out(verdict, schedule.finish(), model)
                )
        elif not window.has_enough or not (schedule.fresh or trigger in ("settings", "lab")):
            reason = "too few lab results" if schedule.fresh else "no lab result is new"
            skipped = self._registry.decide(Verdict(Outcome.SKIPPED, reason), schedule.finish())
            return Events(decisions=[skipped])
        if self._inputs.profile is None:
            self._learn_inputs()
        self._rows.measure_period()
        if window.move() and champion:
            self._learning.teach(champion, None)
        if champion and (amended := with_live_past(self.snapshot(), inputs)):
            self._open(amended, champion.blend)
        entries = self._window.entries()
        number, held_out = self._schedule.next_request(len(entries), first=champion is None)
        assert self._learning.influence is not None
        matters = self._learning.influence.matters
        request = request_for(self.snapshot(), settings, entries, number, held_out, matters)
        return Events(labs=[change.entry for change in changes], request=request)

    def deliver(self, trained: Retrained) -> Events:
        """Judge a challenger, and swap it in if it wins. A failure is tried again later."""
        return self._learning.deliver(trained)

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
        verdict = Verdict(Outcome.PROMOTED, "promoted by hand")
        disowned = self._registry.state.disowned
        decision = self._registry.carry_out(verdict, "user", model)
        if disowned and self.champion:  # the record so far is that of a spoilt model
            self._monitor.disown(-inf, self._ledger, self.champion, self.time)
        return self._learning.decided(decision)

    def rollback(self) -> Events:
        self._registry.check_previous()
        self._window.move()
        verdict = Verdict(Outcome.ROLLED_BACK, "rolled back by hand")
        return self._learning.decided(self._registry.roll_back(verdict, "user"))

    def freeze(self, on: bool) -> None:
        """Stop, or resume, both promotions and learning from lab results."""
        self._registry.freeze(on)
        self._learning.review()

    def switch_tag(self, tag: str, on: bool) -> None:
        """Take an input out of use, so that it is filled from the others, or put it back."""
        self._inputs.switch(tag, on)
