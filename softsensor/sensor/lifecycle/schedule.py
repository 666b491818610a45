"""When a sensor is retrained. It is told the facts, and touches nothing but its own counts."""

from dataclasses import dataclass
from math import inf

from softsensor.models.comparison import FEWEST

VOID = "void"
"""Takes the place of a retraining's trigger, once results that it is trained on are taken back."""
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
    unfamiliar: int = 0  # lab results that came in unfamiliar rows since the last request
    still_unfamiliar: bool = False  # the latest of all did
    awaits_inputs: bool = False  # changed settings want a challenger, once its inputs are known

    def count(self, results: int, unfamiliar: bool = False) -> None:
        self.fresh += results
        self.unfamiliar += results * unfamiliar
        self.still_unfamiliar = unfamiliar
        if self.since_change is not None:
            self.since_change += results
            if self.since_change > LASTING_CHANGE:
                self.since_change = None

    def next_time(self, every: float | None) -> float:
        """The earliest time at which the clock alone can make a retraining due."""
        if self.not_before is not None:
            return self.not_before
        return inf if every is None or self.last is None else self.last + every

    def trigger(
        self, now: float | None, every: float | None, learned: int, owed: str | None
    ) -> str | None:
        """Why a retraining is due, if one is. The champion has `learned` lab results, or 0.

        An `owed` trigger is one whose challenger need not beat the champion.
        """
        if now is None or self.running or now < (self.not_before or -inf):
            return None
        if not learned:
            return "first"
        if owed or self.asked:
            return owed or self.asked
        since = self.since_change or 0
        if since >= AFTER_CHANGE and self.fresh >= max(since / 3, learned / 40, 8):
            return "drift"
        if self.unfamiliar >= max(AFTER_CHANGE, learned / 50):
            return "inputs"
        if every is None:
            # A model from just after a change knows neither side, and would hide what has moved.
            unsettled = self.still_unfamiliar or 0 < since < AFTER_CHANGE
            return "schedule" if self.fresh >= max(learned / 10, FEWEST) and not unsettled else None
        return "schedule" if now >= (self.last or -inf) + every else None

    def start(self, trigger: str, now: float | None) -> None:
        self.running, self.in_hand, self.last = trigger, self.fresh, now
        self.asked = self.not_before = None
        self.awaits_inputs &= trigger != "settings"

    def finish(self) -> str:
        """Returns the trigger."""
        trigger, self.running, self.failures = self.running, None, 0
        self.fresh, self.in_hand, self.unfamiliar = self.fresh - self.in_hand, 0, 0
        return trigger or "request"

    def give_up(self, now: float, period: float) -> str:
        """Try again later, and later still each time. Returns the trigger."""
        self.asked = self._again()
        trigger, self.running, self.in_hand = self.running or "request", None, 0
        self.not_before = now + min(30 * period, 600) * 2 ** min(self.failures, 4)
        self.failures += 1
        return trigger

    def interrupt(self) -> None:
        """A retraining that died with its process is asked for again."""
        if self.running:
            self.asked = self._again()
            self.running, self.in_hand = None, 0

    def _again(self) -> str | None:
        """What to ask for, now that the running retraining has come to nothing."""
        self.awaits_inputs |= self.running == "settings"
        falls_due_anyway = self.running in ("first", "settings", "lab", VOID)
        return self.asked or (None if falls_due_anyway else self.running or "request")

    def ask(self) -> None:
        self.asked, self.not_before = self.asked or "request", None

    def disown(self, sampled: float) -> None:
        """A far result has been taken back. It was no change, and a model in training has it."""
        if self.running:
            self.interrupt()
            self.running = VOID
        if (self.changed_at or -inf) >= sampled:
            self.changed_at = self.since_change = None

    def note_change(self, time: float, results: int) -> None:
        """The plant changed at a time, and so many lab results have been sampled since."""
        self.changed_at, self.since_change = time, results

    def change_answered(self) -> None:
        """A model from soon after a change can still be much improved on, so it answers none."""
        if (self.since_change or 0) >= 2 * AFTER_CHANGE:
            self.since_change = None

    def next_request(self, count: int, first: bool) -> tuple[int, int]:
        """A request's number, and how many of its `count` results to hold out for the trial."""
        self.requests += 1
        if first:
            return self.requests, max(count // 4, 10)
        held_out = min(max(HELD_OUT, min(count // 20, 200)), count // 3)
        if self.since_change is not None:
            held_out = min(held_out, max(self.since_change // 3, AFTER_CHANGE // 2))
        if self.running == "inputs":
            held_out = min(held_out, max(self.unfamiliar, AFTER_CHANGE) // 2)
        return self.requests, held_out
