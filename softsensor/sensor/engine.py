"""One soft sensor: rows and lab results in, events out. It does no I/O, and has no clock."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from math import inf

import numpy as np

from softsensor.arrays import Rows, typical_gap
from softsensor.errors import SoftSensorError
from softsensor.models.dynamic.blend import Blend
from softsensor.sensor.amendments import filled_in, rescaled, rewound, with_live_past
from softsensor.sensor.events import Events
from softsensor.sensor.history.ledger import LabChange, Ledger, additions
from softsensor.sensor.history.provisional import began
from softsensor.sensor.history.rows import BLOCK, RowHistory, cleaned_rows
from softsensor.sensor.history.window import TrainingWindow
from softsensor.sensor.inputs.faults import PERSISTENCE
from softsensor.sensor.inputs.layout import positions
from softsensor.sensor.inputs.validation import Influence, InputValidator
from softsensor.sensor.lifecycle.champion import Champion
from softsensor.sensor.lifecycle.model import Model
from softsensor.sensor.lifecycle.promotion import TIED, Verdict
from softsensor.sensor.lifecycle.registry import ModelRegistry
from softsensor.sensor.lifecycle.training import Retrained
from softsensor.sensor.lifecycle.witness import Witness
from softsensor.sensor.monitoring.intervals import half_width
from softsensor.sensor.monitoring.monitor import Monitor
from softsensor.sensor.records import (
    LEARNABLE,
    LEARNED,
    Decision,
    Estimates,
    Fault,
    LabEntry,
    LabResult,
    LabState,
    Outcome,
    Reason,
    Status,
    lab_columns,
)
from softsensor.sensor.requests import request_for
from softsensor.sensor.settings import MIN_LAB_RESULTS, Capacity
from softsensor.sensor.state import SensorState, Snapshot
from softsensor.sensor.status import status_of

_USUAL = Capacity()
_ANSWERED = 2.0
"""After a change, retraining stays frequent while intervals are over this many times as wide."""
_JUDGED_ROWS, _OUTGROWN = 1000, 0.05
"""Of so many latest rows, the champion's checks may flag this share more than a challenger's."""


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
        self._monitor = Monitor(self.settings, state.monitor)
        self._witness = Witness(self._registry, ledger, window, rows)
        self._influence: Influence | None = None
        self._review(again=state.monitor.review is None)

    def _amend(self, snapshot: Snapshot) -> Events:
        """Go on from an amended past."""
        before = set(map(id, self._ledger.entries))
        snapshot.state.monitor.review = None
        self._open(snapshot)
        changed = [entry for entry in snapshot.labs if id(entry) not in before]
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
            self._monitor.note_history(self.time)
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
            self._influence,
            last_row,
            period,
            state.champion,
            state.frozen,
            "lab" in (self._schedule.asked, self._schedule.running),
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
        # What a kept model was trained on stays, so that a change of settings can be undone.
        most = max((model.lab_results for model in self._registry.models.values()), default=0)
        earliest = islice(self._ledger.before(inf, *LEARNED), most)
        start = min([self._window.start, *(entry.sampled for entry in earliest)])
        capacity = self._capacity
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
        if self._ledger.next_time > time:
            return Events()
        events, faults = (
            self._learn(self._enter_labs(time)),
            self._rows.cleaned.faults[-PERSISTENCE:],
        )
        learns = self.champion and not self.champion.is_fixed
        if learns and (faults == Fault.RANGE).any() and (moved := rescaled(self.snapshot())):
            events += self._amend(moved)
        return events

    def _enter_labs(self, time: float) -> list[LabChange]:
        return self._ledger.enter_known(time, self._rows, self._monitor.review.outliers, self.timed)

    def _learn(self, changes: Sequence[LabChange]) -> Events:
        """Bring the champion and its record up to date with changes in the ledger."""
        width = self._monitor.review.performance.half_width
        states = self._witness.settle(width) if changes else None
        if states is not None:
            changes = [*changes, *self._ledger.close_run(states, self._rows.now)]
        events, news = Events(labs=[change.entry for change in changes]), additions(changes)
        latest = self._monitor.state.latest
        if news == [] and latest.running is False:
            return events  # an analyser may go on reporting all through a stop
        unfamiliar = any(reason.startswith(Reason.UNFAMILIAR) for reason in latest.reasons)
        self._schedule.count(1 if news is None else len(news), unfamiliar)
        self._monitor.note_labs(news or ())
        if self.champion:
            self._teach(self.champion, news)
            events += self._disown([change.revises for change in changes if change.revises])
            if rollback := self._registry.watch():
                events += self._decided(rollback)
        self._review()
        if states is not None:
            since = min((change.entry.sampled for change in changes), default=inf)
            events += self._clear_suspects(max(since, self._window.start))
        return events

    def _disown(self, revised: list[LabEntry]) -> Events:
        """Undo all that followed from any far results among those that no longer stand."""
        registry, events = self._registry, Events()
        revised = [entry for entry in revised if entry.sampled >= self._window.start]
        if not (far := revised and self._witness.far(revised)):
            return events
        sampled, known, _ = lab_columns(far)
        self._schedule.disown(sampled.min())
        if decision := registry.disown(sampled, self._needs_approval):
            events += self._decided(decision)
        assert self.champion is not None
        self._monitor.disown(known.min(), self._ledger, self.champion, self.time)
        if decision or self.champion.model.was_trained_at(sampled):
            self._schedule.ask("request" if decision else "lab")
        return events

    def _teach(self, champion: Champion, news: list[LabEntry] | None) -> None:
        """Hand the champion new results. None means that earlier ones have changed."""
        window, features = self._window, champion.features
        if news is not None and not champion.is_fixed:
            news = [
                entry for entry in news if entry.sampled >= max(window.start, champion.model.since)
            ]
            if not window.overflows(np.append(champion.examples.sampled, lab_columns(news)[0])):
                if news:
                    champion.learn(window.examples(features, news))
                return
        window.move()  # for a fixed model too, so that old rows and results can be forgotten
        if champion.is_fixed and news is None:
            champion.relearn(window.standing(champion.model.examples))
        elif not champion.is_fixed and (entries := window.entries(champion.model.since)):
            champion.relearn(window.examples(features, entries, champion.examples))

    def _review(self, again: bool = True) -> None:
        """Judge the champion by the ledger, and tell the other parts what follows for them."""
        if self.champion is None:
            return
        if again:
            self._monitor.reassess(self._ledger, self.champion, self._registry.took_over)
        performance = self._monitor.review.performance
        self._influence = Influence.of(
            self.champion.model.tuned.effects,
            self.champion.inputs,
            self.settings.inputs,
            performance.lab_interval,
        )
        # A run of far results dates a change more exactly than the errors' drift does.
        change = began(run) if (run := self._ledger.run()) else performance.changed_at
        new = change != self._schedule.changed_at if run else self._schedule.since_change is None
        if again and change is not None and new:
            self._schedule.note_change(change, 1 + len(self._ledger.latest(1000, after=change)))

    # Retraining

    def _trigger(self) -> str | None:
        champion = self.champion
        if self._registry.state.frozen or not (champion or self._window.has_enough):
            return None
        learned, every = len(champion.examples) if champion else 0, self.settings.retrain.every
        ready = self._schedule.awaits_inputs and self._knows_wanted_inputs()
        return self._schedule.trigger(self.time, every, learned, ready)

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

    @property
    def _needs_approval(self) -> bool:
        return self.settings.retrain.approval == "manual"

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
            outcome = Outcome.WAITING if self._needs_approval else Outcome.PROMOTED
            verdict = Verdict(outcome, "it was the champion when the settings were last like this")
            if model.version != champion.model.version:
                return self._decided(self._registry.carry_out(verdict, schedule.finish(), model))
        elif not window.has_enough or not (schedule.fresh or trigger in ("settings", "lab")):
            reason = "too few lab results" if schedule.fresh else "no lab result is new"
            skipped = self._registry.decide(Verdict(Outcome.SKIPPED, reason), schedule.finish())
            return Events(decisions=[skipped])
        if self._inputs.profile is None:
            self._learn_inputs()
        self._rows.measure_period()
        if window.move() and champion:
            self._teach(champion, None)
        if champion and (amended := with_live_past(self.snapshot(), inputs)):
            self._open(amended, champion.blend)
        entries = self._window.entries()
        number, held_out = self._schedule.next_request(len(entries), first=champion is None)
        request = request_for(self.snapshot(), settings, entries, number, held_out)
        return Events(labs=[change.entry for change in changes], request=request)

    def deliver(self, trained: Retrained) -> Events:
        """Judge a challenger, and swap it in if it wins. A failure is tried again later."""
        schedule, registry, champion = self._schedule, self._registry, self.champion
        if (model := trained.model) is None:
            trigger = schedule.give_up(self.time or 0.0, self._rows.state.period or 1.0)
            failed = Verdict(Outcome.FAILED, trained.error or "no model came back")
            return Events(decisions=[registry.decide(failed, trigger)])
        outgrown = False
        if champion:
            latest = self._rows.raw[-_JUDGED_ROWS:].after(model.trial.sampled.min())
            old, new = (
                self._inputs.doubts(each.profile, each.settings.inputs, latest)
                for each in (champion.model, model)
            )
            outgrown = old > new + _OUTGROWN
        schedule.awaits_inputs |= registry.state.frozen and schedule.running == "settings"
        decision = registry.challenge(trained, schedule.finish(), self._needs_approval, outgrown)
        events = self._decided(decision)
        if champion is None:
            events += self._clear_suspects(self._window.start)
        return events

    def _clear_suspects(self, since: float) -> Events:
        return self._learn(self._ledger.clear_suspects(since, self._explains, self._rows.now))

    def _explains(self, sampled: float, value: float) -> bool:
        """Whether the champion finds that the inputs account for a suspect result."""
        assert self.champion is not None
        (estimate,) = self.champion.estimate(np.array([sampled]), self._rows.cleaned)
        low, high = self.settings.range or (-inf, inf)
        return (
            low <= value <= high and abs(estimate - value) <= self._monitor.review.outliers.surprise
        )

    def _decided(self, decision: Decision) -> Events:
        """Bring the other parts into line with a new champion, however it came to be that."""
        registry, promoted = self._registry, decision.outcome is Outcome.PROMOTED
        if promoted or decision.outcome is Outcome.ROLLED_BACK:
            model = registry.models[decision.champion]
            old = registry.models.get(registry.state.previous if promoted else decision.model or 0)
            self._inputs.adopt(model.profile, model.settings.inputs)
            answers = promoted and decision.reason != TIED
            changed = self._schedule.since_change is not None or decision.trigger == "lab"
            if (answers and changed) or old is None or old.settings.recipe != model.settings.recipe:
                # The errors so far were made by a model of another plant, or by none.
                self._monitor.recalibrate(model.trial.errors, self.time)
            usual = self._monitor.review.performance.narrow_width
            if answers and not half_width(model.trial.errors) > _ANSWERED * usual:
                self._schedule.change_answered()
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
        verdict = Verdict(Outcome.PROMOTED, "promoted by hand")
        return self._decided(self._registry.carry_out(verdict, "user", model))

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
