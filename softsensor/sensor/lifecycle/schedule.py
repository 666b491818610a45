"""When a sensor is retrained, and on what."""

from dataclasses import dataclass
from math import inf

import numpy as np

from softsensor.models.dynamic.data import TrainingData
from softsensor.sensor.inputs.downtime import excluded
from softsensor.sensor.lifecycle.model import Model, lab_columns
from softsensor.sensor.lifecycle.training import RetrainRequest
from softsensor.sensor.memory import Memory
from softsensor.sensor.monitoring.comparison import FEWEST

HELD_OUT = 20
AFTER_CHANGE = 16
"""Results needed since a change in the plant: half to tune on, and half to judge by."""
LASTING_CHANGE = 200
"""With this many results since a change, the usual schedule serves."""


@dataclass
class Schedule:
    fresh: int = 0  # lab results accepted or changed since the last request
    in_hand: int = 0  # the part of them that a running retraining has
    last: float | None = None  # the time of that request
    asked: str | None = None  # a trigger that stands until it is served
    running: str | None = None  # the trigger being served
    failures: int = 0
    not_before: float | None = None
    requests: int = 0
    changed_at: float | None = None
    since_change: int | None = None  # lab results since then, until a new model answers it

    def count(self, results: int) -> None:
        self.fresh += results
        if self.since_change is not None:
            self.since_change += results
            if self.since_change > LASTING_CHANGE:
                self.since_change = None

    def next_time(self, every: float | None) -> float:
        """The earliest time at which the clock alone can make a retraining due."""
        if self.not_before is not None:
            return self.not_before
        return inf if every is None or self.last is None else self.last + every

    def trigger(self, memory: Memory, learned: int) -> str | None:
        """Why a retraining is due, if one is. `learned` is the size of the champion's window."""
        now, every = memory.time, memory.settings.retrain.every
        if now is None or self.running or now < (self.not_before or -inf):
            return None
        if not learned:
            return "first" if memory.has_enough() else None
        if self.asked:
            return self.asked
        since = self.since_change or 0
        if since >= AFTER_CHANGE and self.fresh >= max(since / 3, learned / 40, 8):
            return "drift"
        if every is None:
            return "schedule" if self.fresh >= max(learned / 10, FEWEST) else None
        return "schedule" if now >= (self.last or -inf) + every else None

    def start(self, trigger: str, now: float | None) -> None:
        self.running, self.in_hand, self.last = trigger, self.fresh, now
        self.asked = self.not_before = None

    def finish(self) -> str:
        """Returns the trigger."""
        trigger, self.running, self.failures = self.running, None, 0
        self.fresh, self.in_hand = self.fresh - self.in_hand, 0
        return trigger or "request"

    def give_up(self, now: float, period: float) -> str:
        """Try again later, and later still each time. Returns the trigger."""
        trigger, self.running, self.in_hand = self.running or "request", None, 0
        self.asked = None if trigger == "first" else self.asked or trigger
        self.not_before = now + min(30 * period, 600) * 2 ** min(self.failures, 4)
        self.failures += 1
        return trigger

    def request(self, memory: Memory, champion: Model | None) -> RetrainRequest:
        settings, state = memory.settings, memory.state
        if memory.profile is None:
            memory.learn_inputs()
        assert memory.profile is not None
        state.period = memory.measure_period()
        memory.move_window()
        sampled, known, values = lab_columns(memory.ledger.accepted(memory.window_from))
        count = len(values)
        if champion is None:
            held_out = max(count // 4, 10)
        else:
            held_out = min(max(HELD_OUT, min(count // 20, 200)), count // 3)
            if self.since_change is not None:
                held_out = min(held_out, max(self.since_change, AFTER_CHANGE) // 2)
        self.requests += 1
        history = memory.history
        change = self.changed_at if (self.changed_at or -inf) > sampled.min() else None
        used = history.usable & (history.times >= sampled.min())
        used &= ~excluded(history.times, settings)
        return RetrainRequest(
            settings=settings,
            seed=int(np.random.SeedSequence([settings.seed, self.requests]).generate_state(1)[0]),
            window=TrainingData(
                history.inputs(), sampled, known, values, state.period, memory.timed, change
            ),
            held_out=held_out,
            previous=champion.tuned if champion else None,
            profile=memory.profile,
            raw=memory.raw.rows if champion else None,
            usable=used,
        )
