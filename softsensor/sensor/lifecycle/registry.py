"""A sensor's models: which is the champion, and the decisions that made it so."""

from dataclasses import dataclass, field, replace
from math import inf
from typing import Any

import numpy as np

from softsensor.arrays import Floats
from softsensor.errors import SoftSensorError
from softsensor.models.dynamic.blend import Blend
from softsensor.sensor.lifecycle.champion import Champion
from softsensor.sensor.lifecycle.model import Model, lab_columns, pick
from softsensor.sensor.lifecycle.training import Challenger
from softsensor.sensor.memory import Memory
from softsensor.sensor.monitoring.comparison import FEWEST, beats, rms
from softsensor.sensor.monitoring.performance import errors_of, sampled_after
from softsensor.sensor.records import Decision, LabState, Outcome

KEPT_MODELS = 10
RAMP_ROWS = 10
WATCH_AT = (5, 10, 20, 40)
"""After a promotion, the counts of new lab results at which it is reconsidered."""


@dataclass
class RosterState:
    champion: int = 0
    previous: int = 0
    waiting: int = 0
    latest: int = 0
    took_over: float | None = None
    step: float = 0.0  # between the old and new champions' estimates, ramped away
    promised: float | None = None  # the old champion's RMSE, while the new one is watched
    watched: int = 0
    frozen: bool = False
    outcomes: dict[str, int] = field(default_factory=lambda: {o.value: 0 for o in Outcome})


class Roster:
    def __init__(self, memory: Memory, state: RosterState, models: list[Model]) -> None:
        self._memory, self.state = memory, state
        self.models = {model.version: model for model in models}
        self.champion = Champion(self.models[state.champion], memory) if state.champion else None
        self._unstored: set[int] = set()
        self._decisions: list[Decision] = []

    @property
    def took_over(self) -> float:
        return -inf if self.state.took_over is None else self.state.took_over

    def ramp(self, times: Floats) -> Floats:
        """What is left of the step at a swap. A controller may be reading the estimate."""
        rows = (times - self.took_over) / (self._memory.state.period or 1)
        return self.state.step * np.clip(1 - (rows - 1) / RAMP_ROWS, 0, 1)

    def judge(self, challenger: Challenger, trigger: str) -> Decision:
        """Promote a challenger if it beat the champion on lab results that it was not tuned on."""
        state = self.state
        state.latest += 1
        none = pick(challenger.model.examples, slice(0))
        model = self._keep(replace(challenger.model, version=state.latest, examples=none))
        ours, theirs = self._paired_errors(model)
        scores = {"champion_rmse": rms(theirs), "challenger_rmse": rms(ours)} if len(ours) else {}
        outcome = Outcome.REJECTED
        if self.champion is None:
            outcome, reason = Outcome.PROMOTED, "there was no champion"
        elif state.frozen:
            reason = "the sensor is frozen"
        elif trigger == "settings":
            outcome, reason = Outcome.PROMOTED, "the champion was trained with other settings"
        elif len(ours) < FEWEST:
            reason = "too few lab results to compare it on"
        elif not beats(ours, theirs, margin=0.01, standard_errors=1):
            reason = "it was not clearly better than the champion"
        else:
            outcome, reason = Outcome.PROMOTED, "it beat the champion"
        if outcome is Outcome.PROMOTED:
            if self.champion and self._memory.settings.retrain.approval == "manual":
                outcome, state.waiting = Outcome.WAITING, model.version
            else:
                self._install(model, challenger.predictor)
                state.promised = None if trigger == "settings" else scores.get("champion_rmse")
        return self.decide(outcome, trigger, reason, model, compared=len(ours), **scores)

    def _paired_errors(self, model: Model) -> tuple[Floats, Floats]:
        """The model's errors in its trial, and the champion's on the same lab results."""
        pairs = []
        if self.champion:
            # What was published before the champion took over was another model's doing.
            own = self.champion.model.trial
            earlier = dict(zip(own.sampled.tolist(), own.estimates.tolist(), strict=True))
            trial = model.trial
            for sampled, estimate in zip(trial.sampled, trial.estimates, strict=True):
                entry = self._memory.ledger.find(sampled)
                if entry and entry.state is LabState.ACCEPTED:
                    rival = entry.estimate if sampled > self.took_over else earlier.get(sampled)
                    if rival is not None:
                        pairs.append((estimate, rival, entry.value))
        table = np.array(pairs, float).reshape(-1, 3)
        return table[:, 0] - table[:, 2], table[:, 1] - table[:, 2]

    def watch(self) -> None:
        """Roll a promotion back if the old champion would have done clearly better since."""
        state = self.state
        if state.promised is None or state.frozen:
            return
        entries = sampled_after(self._memory.ledger, self.took_over, WATCH_AT[-1])
        entries = [entry for entry in entries if entry.estimate is not None]
        checks = sum(len(entries) >= count for count in WATCH_AT)
        if checks <= state.watched:
            return
        errors, promised, state.watched = errors_of(entries), state.promised, checks
        if checks == len(WATCH_AT):
            state.promised = None
        if rms(errors) <= 1.2 * promised:
            return  # this spares a factorisation in all but suspicious cases
        old = Champion(self.models[state.previous], self._memory)
        sampled, _, values = lab_columns(entries)
        learned = old.predictor.examples.sampled
        replayed = old.predictor.unseen(len(learned) - int(np.isin(learned, sampled).argmax()))
        by_time = dict(zip(learned[::-1], replayed[::-1], strict=False))
        rival = np.array([by_time.get(time, np.nan) for time in sampled]) - values
        if not beats(rival, errors, margin=0.2, standard_errors=2):
            return
        scores = {"champion_rmse": rms(rival), "challenger_rmse": rms(errors)}
        reason = "it did clearly worse than the model before it would have"
        self.roll_back("watch", reason, old.predictor, compared=len(errors), **scores)

    def promote(self, version: int | None) -> Decision:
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
        self._install(model)
        return self.decide(Outcome.PROMOTED, "user", "promoted by hand", model)

    def roll_back(
        self, trigger: str, reason: str, predictor: Blend | None = None, **scores: Any
    ) -> Decision:
        state = self.state
        if not state.previous:
            raise SoftSensorError("there is no earlier champion; `promote` takes any kept version")
        demoted = self.models[state.champion]
        self._install(self.models[state.previous], predictor)
        state.previous = 0
        return self.decide(Outcome.ROLLED_BACK, trigger, reason, demoted, **scores)

    def freeze(self, on: bool) -> None:
        if self.champion is None:
            raise SoftSensorError("the sensor has no model yet")
        was, self.state.frozen = self.state.frozen, on
        if on and not was:
            self.champion.model, self.state.promised = self._keep(self.champion.snapshot()), None
        elif was and not on:
            # It takes over anew, since what it published while frozen says little about it now.
            self._install(self.champion.model, self.champion.predictor)

    def _install(self, model: Model, predictor: Blend | None = None) -> None:
        state, memory, old = self.state, self._memory, self.champion
        if predictor is None:
            memory.move_window()
        # Its examples are derived from the ledger, unless it is to be frozen with them.
        model = replace(model, examples=pick(model.examples, slice(0)))
        self.champion = Champion(model, memory, predictor)
        if state.frozen:
            self.champion.model = self.champion.snapshot()
        self._keep(self.champion.model)
        last = memory.history.times[-1:]
        if old is not None:
            before = old.estimate(last) + self.ramp(last)
            state.step = float((before - self.champion.estimate(last))[0])
        if model.version != state.champion:
            state.previous, state.champion = state.champion, model.version
            state.waiting = 0 if state.waiting <= model.version else state.waiting
        state.took_over, state.promised, state.watched = float(last[0]), None, 0

    def _keep(self, model: Model) -> Model:
        state = self.state
        self.models[model.version] = model
        self._unstored.add(model.version)
        needed = {state.champion, state.previous, state.waiting, model.version}
        for version in sorted(self.models.keys() - needed)[:-KEPT_MODELS]:
            del self.models[version]
        return model

    def decide(
        self, outcome: Outcome, trigger: str, reason: str, model: Model | None = None, **scores: Any
    ) -> Decision:
        state = self.state
        if (trigger, outcome) != ("first", Outcome.PROMOTED):  # that is no retraining
            state.outcomes[outcome.value] += 1
        time = self._memory.time or 0.0
        decision = Decision(time, outcome, trigger, reason, state.champion, **scores)
        if model is not None:
            decision = replace(
                decision,
                model=model.version,
                window=model.window,
                lab_results=model.lab_results,
                settings={"model": model.settings.model, **model.tuned.summary},
                seed=model.seed,
            )
        self._decisions.append(decision)
        return decision

    def changes(self) -> tuple[list[Model], list[Decision]]:
        """The models and decisions that are new since the last call."""
        models = [model for model in self.models.values() if model.version in self._unstored]
        decisions, self._decisions, self._unstored = self._decisions, [], set()
        return models, decisions
