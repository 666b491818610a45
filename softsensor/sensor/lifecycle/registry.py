"""The model registry: a sensor's models, which of them is the champion, and how that changes."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from math import inf

import numpy as np

from softsensor.arrays import Floats
from softsensor.errors import SoftSensorError
from softsensor.models.comparison import FEWEST, rms
from softsensor.models.dynamic.blend import Blend
from softsensor.models.dynamic.data import Examples
from softsensor.sensor.history.ledger import Ledger
from softsensor.sensor.history.rows import RowHistory
from softsensor.sensor.history.window import TrainingWindow
from softsensor.sensor.lifecycle.champion import Champion
from softsensor.sensor.lifecycle.model import Model
from softsensor.sensor.lifecycle.promotion import (
    DISOWNED,
    SUSPICIOUS,
    WATCH_AT,
    Verdict,
    judge,
    reconsider,
)
from softsensor.sensor.lifecycle.training import Retrained
from softsensor.sensor.records import Decision, LabEntry, Outcome, errors_of
from softsensor.sensor.settings import SensorSettings

KEPT_MODELS = 10
"""Besides the champion, the one before it, the one that waits, and those of earlier settings."""
RAMP_ROWS = 10
"""A controller may be reading the estimate, so it moves to a new champion's over so many rows."""


@dataclass
class RegistryState:
    """Models are named by their versions, which count from 1. A 0 means that there is none."""

    champion: int = 0
    previous: int = 0
    waiting: int = 0  # for approval
    latest: int = 0
    took_over: float | None = None  # when the champion did
    step: float = 0.0  # between the old and new champions' estimates, ramped away
    previous_rmse: float | None = None  # the old champion's; the new one is watched while set
    checks_done: int = 0  # of that watch
    frozen: bool = False
    disowned: bool = False  # the champion was trained on far results that have been taken back
    served: list[int] = field(default_factory=list)  # those fit to come back, latest last
    outcomes: dict[str, int] = field(default_factory=lambda: {o.value: 0 for o in Outcome})


class ModelRegistry:
    """Owns the models. It only reads the rows, the ledger and the window.

    `blend` is the champion's, if it is at hand. Otherwise the champion learns the window anew.
    """

    def __init__(
        self,
        state: RegistryState,
        models: Iterable[Model],
        rows: RowHistory,
        ledger: Ledger,
        window: TrainingWindow,
        blend: Blend | None = None,
        learned: Examples | None = None,
    ) -> None:
        self.state, self._rows, self._ledger, self._window = state, rows, ledger, window
        self.models = {model.version: model for model in models}
        self.champion: Champion | None = None
        if model := self.models.get(state.champion):
            self.champion = (
                Champion(model, blend, window.tags, state.frozen)
                if blend
                else Champion.on(window, model, learned=learned, frozen=state.frozen)
            )

    @property
    def took_over(self) -> float:
        return -inf if self.state.took_over is None else self.state.took_over

    @property
    def ramp_ends(self) -> float:
        """When the estimates will be the champion's alone."""
        return self.took_over + RAMP_ROWS * (self._rows.state.period or 1)

    def ramp(self, times: Floats) -> Floats:
        """What is left of the step in the estimate at the last swap."""
        rows = (times - self.took_over) / (self._rows.state.period or 1)
        return self.state.step * np.clip(1 - (rows - 1) / RAMP_ROWS, 0, 1)

    def candidate(self, version: int | None) -> Model:
        """The model that a user may promote: by default, the one that waits for approval."""
        state = self.state
        if version is None and not state.waiting:
            raise SoftSensorError("no model is waiting for approval; name the version to promote")
        model = self.models.get(state.waiting if version is None else version)
        if model is None:
            kept = ", ".join(map(str, self.models)) or "none"
            raise SoftSensorError(f"there is no model {version}; the kept versions are: {kept}")
        if model.version == state.champion:
            raise SoftSensorError(f"model {model.version} is the champion already")
        if state.frozen:
            raise SoftSensorError("the sensor is frozen; unfreeze it before promoting a model")
        return model

    def check_previous(self) -> None:
        if not self.state.previous:
            raise SoftSensorError("there is no earlier champion; `promote` takes any kept version")

    def last_served(self, settings: SensorSettings, before: float = inf) -> Model | None:
        """The latest champion with such settings that was trained on results before a time."""
        served = (self.models[version] for version in reversed(self.state.served))
        alike = (model for model in served if model.settings.recipe == settings.recipe)
        return next((model for model in alike if model.window[1] < before), None)

    def challenge(
        self, trained: Retrained, trigger: str, needs_approval: bool, outgrown: bool
    ) -> Decision:
        """Give a new model its version, judge it, and swap it in if it wins."""
        state, champion = self.state, self.champion
        assert trained.model is not None
        state.latest += 1
        model = self._keep(replace(trained.model.without_examples(), version=state.latest))
        verdict = judge(
            model,
            champion,
            self.took_over,
            self._ledger,
            trigger,
            frozen=state.frozen,
            needs_approval=needs_approval,
            outgrown=outgrown,
        )
        promoted = verdict.outcome is Outcome.PROMOTED
        return self.carry_out(verdict, trigger, model, trained.blend if promoted else None)

    def carry_out(
        self, verdict: Verdict, trigger: str, model: Model, blend: Blend | None = None
    ) -> Decision:
        """Every promotion goes through here. It is watched, if the old champion could come back."""
        state = self.state
        if verdict.outcome is Outcome.WAITING:
            state.waiting = model.version
        elif verdict.outcome is Outcome.PROMOTED:
            rival = self.last_served(model.settings)
            errors = errors_of(self._judged(WATCH_AT[2]))
            self._install(model, blend)
            if rival and rival.version == state.previous:
                known = errors if len(errors) >= FEWEST else rival.trial.errors
                state.previous_rmse = verdict.champion_rmse or rms(known)
        return self.decide(verdict, trigger, model)

    def roll_back(self, verdict: Verdict, trigger: str, blend: Blend | None = None) -> Decision:
        state = self.state
        demoted = self.models[state.champion]
        self._install(self.models[state.previous], blend)
        state.previous, state.served = 0, [v for v in state.served if v != demoted.version]
        return self.decide(verdict, trigger, demoted)

    def disown(self, sampled: Floats, needs_approval: bool) -> Decision | None:
        """Far results have been taken back, so no model that was trained on them is to serve.

        If the champion was, the last one from before takes over, where there is one.
        """
        state, champion = self.state, self.models[self.state.champion]
        void = {version for version, model in self.models.items() if model.was_trained_at(sampled)}
        state.served = [version for version in state.served if version not in void]
        state.waiting = 0 if state.waiting in void else state.waiting
        state.disowned |= champion.version in void
        decision, sound = None, self.last_served(champion.settings)
        if champion.version in void and sound and not state.frozen:
            if needs_approval:
                verdict = Verdict(Outcome.WAITING, "it is the last from before a wrong lab result")
                return self.carry_out(verdict, "lab", sound)
            state.previous = sound.version
            decision = self.roll_back(Verdict(Outcome.ROLLED_BACK, DISOWNED), "lab")
        # What it has published since says nothing about it now, nor is it worth ramping from.
        state.took_over, state.step, state.previous_rmse = self._rows.time, 0.0, None
        return decision

    def _judged(self, most: int) -> list[LabEntry]:
        """The latest results for which the champion published an estimate."""
        entries = self._ledger.latest(most, after=self.took_over)
        return [entry for entry in entries if entry.estimate is not None]

    def watch(self) -> Decision | None:
        """Roll a promotion back if the old champion would have done clearly better since."""
        state = self.state
        if state.previous_rmse is None or state.frozen:
            return None
        entries = self._judged(WATCH_AT[-1])
        checks = sum(len(entries) >= count for count in WATCH_AT)
        if checks <= state.checks_done:
            return None
        allowed, state.checks_done = SUSPICIOUS * state.previous_rmse, checks
        if checks == len(WATCH_AT):
            state.previous_rmse = None
        if rms(errors_of(entries)) <= allowed:
            return None  # this spares a factorisation in all but suspicious cases
        previous = Champion.on(self._window, self.models[state.previous]).blend
        verdict = reconsider(entries, previous)
        return self.roll_back(verdict, "watch", previous) if verdict else None

    def freeze(self, on: bool) -> None:
        if (champion := self.champion) is None:
            raise SoftSensorError("the sensor has no model yet")
        was, self.state.frozen = self.state.frozen, on
        if on and not was:
            champion.model, champion.frozen = self._keep(champion.with_examples()), True
            self.state.previous_rmse = None
        elif was and not on:
            # It takes over anew, since what it published while frozen says little about it now.
            self._install(champion.model, champion.blend)

    def decide(self, verdict: Verdict, trigger: str, model: Model | None = None) -> Decision:
        """Count an outcome, and put it on record with the model that it is about."""
        if (trigger, verdict.outcome) != ("first", Outcome.PROMOTED):  # that is no retraining
            self.state.outcomes[verdict.outcome.value] += 1
        time, champion = self._rows.time or 0.0, self.state.champion
        decision = Decision(time=time, trigger=trigger, champion=champion, **verdict._asdict())
        if model is None:
            return decision
        return replace(
            decision,
            model=model.version,
            window=model.window,
            lab_results=model.lab_results,
            settings={"model": model.settings.model, **model.tuned.summary},
            seed=model.seed,
        )

    def _install(self, model: Model, blend: Blend | None = None) -> None:
        """Every change of champion goes through here."""
        state, old, rows = self.state, self.champion, self._rows.cleaned
        new = Champion.on(self._window, model.without_examples(), blend)
        new.frozen = state.frozen
        new.model = self._keep(new.with_examples() if state.frozen else new.model)
        self.champion = new
        latest = rows.times[-RAMP_ROWS:]
        if old is not None and len(latest):
            steps = old.estimate(latest, rows) + self.ramp(latest[-1:]) - new.estimate(latest, rows)
            most = 3 * np.median(np.abs(steps))  # one odd row must not spoil the next ten
            state.step = float(steps[-1].clip(-most, most))
        if model.version != state.champion:
            state.previous, state.champion, state.disowned = state.champion, model.version, False
            state.served = [*(v for v in state.served if v != model.version), model.version]
            state.waiting = 0 if state.waiting <= model.version else state.waiting
        state.took_over, state.previous_rmse, state.checks_done = self._rows.time, None, 0

    def _keep(self, model: Model) -> Model:
        state = self.state
        self.models[model.version] = model
        needed = {state.champion, state.previous, state.waiting, model.version}
        last = (self.last_served(self.models[version].settings) for version in state.served)
        needed.update(sorted({one.version for one in last if one})[-KEPT_MODELS:])
        for version in sorted(self.models.keys() - needed)[:-KEPT_MODELS]:
            del self.models[version]
        state.served = [version for version in state.served if version in self.models]
        return model
