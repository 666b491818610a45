"""What follows from a changed lab result or a new model, for each part of a sensor."""

from collections.abc import Sequence
from math import inf

import numpy as np

from softsensor.models.dynamic.importance import TagEffect
from softsensor.sensor.events import Events
from softsensor.sensor.history.ledger import LabChange, Ledger, additions
from softsensor.sensor.history.provisional import began
from softsensor.sensor.history.rows import RowHistory
from softsensor.sensor.history.window import TrainingWindow
from softsensor.sensor.inputs.influence import Influence
from softsensor.sensor.inputs.validation import InputValidator
from softsensor.sensor.lifecycle.champion import Champion
from softsensor.sensor.lifecycle.promotion import TIED, Verdict
from softsensor.sensor.lifecycle.registry import ModelRegistry
from softsensor.sensor.lifecycle.training import Retrained
from softsensor.sensor.lifecycle.witness import Witness
from softsensor.sensor.monitoring.intervals import half_width
from softsensor.sensor.monitoring.monitor import Monitor
from softsensor.sensor.records import (
    Decision,
    LabEntry,
    LabState,
    Outcome,
    Reason,
    lab_columns,
)
from softsensor.sensor.state import SensorState

_ANSWERED = 2.0
"""After a change, retraining stays frequent while intervals are over this many times as wide."""
_JUDGED_ROWS, _OUTGROWN = 1000, 0.05
"""Of so many latest rows, the champion's checks may flag this share more than a challenger's."""


class Learning:
    """Keeps the champion, its record and the schedule in step with the ledger and each other."""

    def __init__(
        self,
        state: SensorState,
        inputs: InputValidator,
        rows: RowHistory,
        ledger: Ledger,
        window: TrainingWindow,
        registry: ModelRegistry,
        monitor: Monitor,
    ) -> None:
        self._settings, self._wanted, self._schedule = state.settings, state.wanted, state.schedule
        self._inputs, self._rows, self._ledger, self._window = inputs, rows, ledger, window
        self._registry, self._monitor = registry, monitor
        self._witness = Witness(registry, ledger, window, rows)
        self.influence: Influence | None = None
        """The champion's, as of the last review."""

    def learn(self, changes: Sequence[LabChange]) -> Events:
        """Bring the champion and its record up to date with changes in the ledger."""
        width = self._monitor.review.performance.half_width
        states = self._witness.settle(width) if changes else None
        if states is not None:
            changes = [*changes, *self._ledger.close_run(states, self._rows.now)]
        events, news = Events(labs=[change.entry for change in changes]), additions(changes)
        latest = self._monitor.state.latest
        if news == [] and latest.running is False:
            return events  # an analyser may go on reporting all through a stop
        unfamiliar = any(
            reason.startswith((Reason.UNFAMILIAR, "spike")) for reason in latest.reasons
        )
        self._schedule.count(1 if news is None else len(news), unfamiliar)
        self._monitor.note_labs(news or ())
        if self._registry.champion:
            self.teach(self._registry.champion, news)
            events += self._disown([change.revises for change in changes if change.revises])
            if rollback := self._registry.watch():
                events += self.decided(rollback)
        self.review()
        if states is not None:
            if LabState.ACCEPTED in states[:2]:  # a real change, of which enough is known by now
                self._schedule.ask()
            since = min((change.entry.sampled for change in changes), default=inf)
            events += self._clear_suspects(max(since, self._window.start))
        return events

    def _disown(self, revised: list[LabEntry]) -> Events:
        """Undo all that followed from any far results among those that no longer stand."""
        registry, events = self._registry, Events()
        assert self._registry.champion is not None
        revised = [entry for entry in revised if entry.sampled >= self._window.start]
        revised = self._registry.champion.model.scope.of(revised)
        if self._registry.champion.is_fixed:  # it has learned none since it was frozen
            learned = set(self._registry.champion.model.examples.sampled.tolist())
            revised = [entry for entry in revised if entry.sampled in learned]
        if not (far := revised and self._witness.far(revised)):
            return events
        sampled, known, _ = lab_columns(far)
        self._schedule.disown(sampled.min())
        if decision := registry.disown(sampled, self.needs_approval):
            events += self.decided(decision)
        self._monitor.disown(known.min(), self._ledger, self._registry.champion, self._rows.time)
        if decision:
            self._schedule.ask()
        return events

    def teach(self, champion: Champion, news: list[LabEntry] | None) -> None:
        """Hand the champion new results. None means that earlier ones have changed."""
        window, features, scope = self._window, champion.features, champion.model.scope
        if news is not None and not champion.is_fixed:
            news = scope.of([entry for entry in news if entry.sampled >= window.start])
            own = champion.examples.sampled[len(champion.model.examples) :]
            if not window.overflows(np.append(own, lab_columns(news)[0])):
                if news:
                    champion.learn(window.examples(features, news))
                return
        window.move()  # for a fixed model too, so that old rows and results can be forgotten
        if news is None or not champion.is_fixed:
            champion.relearn(window)

    def review(self, again: bool = True) -> None:
        """Judge the champion by the ledger, and tell the other parts what follows for them."""
        if self._registry.champion is None:
            tags, wanted = self._settings.inputs, self._wanted
            self.influence = Influence.of([TagEffect(0, 0, 0, 0)] * len(wanted), wanted, tags, 0)
            return
        if again:
            self._monitor.reassess(self._ledger, self._registry.champion, self._registry.took_over)
        performance = self._monitor.review.performance
        self.influence = Influence.of(
            self._registry.champion.model.tuned.effects,
            self._registry.champion.inputs,
            self._settings.inputs,
            performance.lab_interval,
        )
        # A run of far results dates a change more exactly than the errors' drift does.
        change = began(run) if (run := self._ledger.run()) else performance.changed_at
        new = change != self._schedule.changed_at if run else self._schedule.since_change is None
        if again and change is not None and new:
            self._schedule.note_change(change, 1 + len(self._ledger.latest(1000, after=change)))

    def deliver(self, trained: Retrained) -> Events:
        schedule, registry, champion = self._schedule, self._registry, self._registry.champion
        if (model := trained.model) is None:
            trigger = schedule.give_up(self._rows.time or 0.0, self._rows.state.period or 1.0)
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
        decision = registry.challenge(trained, schedule.finish(), self.needs_approval, outgrown)
        events = self.decided(decision)
        if champion is None:
            events += self._clear_suspects(self._window.start)
        return events

    def _clear_suspects(self, since: float) -> Events:
        return self.learn(self._ledger.clear_suspects(since, self._explains, self._rows.now))

    def _explains(self, sampled: float, value: float) -> bool:
        """Whether the champion finds that the inputs account for a suspect result."""
        champion = self._registry.champion
        assert champion is not None
        (estimate,) = champion.estimate(np.array([sampled]), self._rows.cleaned)
        (meant,) = champion.model.scope.values(np.array([sampled]), np.array([value]))
        low, high = self._settings.range or (-inf, inf)
        surprise = self._monitor.review.outliers.surprise
        return bool(low <= value <= high and abs(estimate - meant) <= surprise)

    def decided(self, decision: Decision) -> Events:
        """Bring the other parts into line with a new champion, however it came to be that."""
        registry, promoted = self._registry, decision.outcome is Outcome.PROMOTED
        if promoted or decision.outcome is Outcome.ROLLED_BACK:
            model = registry.models[decision.champion]
            old = registry.models.get(registry.state.previous if promoted else decision.model or 0)
            self._inputs.adopt(model.profile, model.settings.inputs)
            answers = promoted and decision.reason != TIED
            changed = self._schedule.since_change is not None or decision.trigger == "lab"
            unlike = old is None or old.settings.recipe != model.settings.recipe
            width, record = half_width(model.trial.errors), self._monitor.review.performance
            if (answers and (changed or _ANSWERED * width < record.half_width)) or unlike:
                # The errors so far were made by a model of another plant, or by none.
                self._monitor.recalibrate(
                    model.trial.errors, registry.ramp_ends if old else self._rows.time
                )
            if answers and not width > _ANSWERED * record.narrow_width:
                self._schedule.change_answered()
        self.review()
        return Events(decisions=[decision])

    @property
    def needs_approval(self) -> bool:
        return self._settings.retrain.approval == "manual"
