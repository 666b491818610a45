"""What has happened in the demo so far, as the topics and the service's health tell it."""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal, NamedTuple

from softsensor.demo.furnace import TARGET
from softsensor.formats.times import parse_time
from softsensor.search.workers import Progress
from softsensor.sensor.records import Decision, Outcome
from softsensor.service.metrics import SensorHealth

DAY = 86400
Kind = Literal["note", "ore", "drift", "model", "warning"]


class Event(NamedTuple):
    time: float
    kind: Kind
    text: str
    mark: str = ""  # its label under the charts


class Story:
    """Its times are the plant's, which runs from `start` to `end`, `speed` times too fast."""

    def __init__(self, start: float, end: float, speed: float, ore_changes: list[float]) -> None:
        self.start, self.end, self.speed, self.now = start, end, speed, start
        self.trained = 0.0  # the first model's progress
        self.health: SensorHealth | None = None
        self.latest: dict[str, Any] | None = None  # estimate message
        self.estimates = deque[tuple[float, float, float, float]](maxlen=2000)  # and the interval
        self.labs = deque[tuple[float, float]](maxlen=200)
        self.errors: list[tuple[float, float, float]] = []  # RMSE: ours, and the last lab value's
        self.events: list[Event] = []
        self.decisions: list[Decision] = []
        self._ore_changes = deque(ore_changes)
        self._drifting: set[str] = set()

    @property
    def over(self) -> bool:
        return self.latest is not None and self.now >= self.end

    @property
    def troubled(self) -> bool:
        return any(event.kind == "warning" for event in self.events)

    def warn(self, text: str) -> None:
        self._tell("warning", text)

    def _tell(self, kind: Kind, text: str, mark: str = "") -> None:
        self.events.append(Event(self.now, kind, text, mark))

    @contextmanager
    def training(self, _: str) -> Iterator[Progress]:
        self._tell("note", "Training model 1 on the furnace's history")
        yield lambda share: setattr(self, "trained", share)

    def take_lab(self, message: dict[str, Any]) -> None:
        self.labs.append((parse_time(message["time"]), message[TARGET]))

    def take_estimate(self, message: dict[str, Any]) -> None:
        if message["kind"] != "estimate":
            return
        self.latest, self.now = message, parse_time(message["time"])
        if message["estimate"] is not None:
            self.estimates.append(
                (self.now, message["estimate"], message["lower"], message["upper"])
            )
        if self._ore_changes and self._ore_changes[0] <= self.now:
            self._ore_changes.popleft()
            self._tell("ore", "The ore changes. Nobody tells the sensor", "new ore")

    def take_health(self, health: SensorHealth) -> None:
        if health is self.health:
            return
        self.health, status = health, health.status
        if status.time and status.rmse and status.last_lab_rmse and status.compared >= 5:
            self.errors.append((status.time, status.rmse, status.last_lab_rmse))
        for name, score in self.drift.items():
            if score >= 1 and name not in self._drifting:
                self._drifting.add(name)
                if name in status.drift:
                    self._tell("drift", f"Drift: {name} has left its usual range")
                else:
                    self._tell("drift", "Drift: the lab no longer agrees with the model", "drift")
            elif score < 0.7:  # so that a score near the alarm level is told once
                self._drifting.discard(name)

    @property
    def drift(self) -> dict[str, float]:
        """Scores on which 1 is the alarm level: the lab errors', then each tag's."""
        if self.health is None:
            return {}
        return {"lab errors": self.health.status.residual_drift or 0.0} | self.health.status.drift

    def take_decisions(self, decisions: list[Decision]) -> None:
        for decision in decisions[len(self.decisions) :]:
            name, scores = f"Model {decision.model}", ""
            if decision.challenger_rmse and decision.champion_rmse:
                scores = f" (error {decision.challenger_rmse:.3f} vs {decision.champion_rmse:.3f})"
            if decision.trigger == "first":
                self._tell("note", f"{name} is trained, on {decision.lab_results} lab results")
            elif decision.outcome is Outcome.PROMOTED:
                self._tell("model", f"{name} comes from Ray and takes over{scores}", name.lower())
            elif decision.outcome is Outcome.REJECTED and scores:
                self._tell("note", f"{name} is not clearly better{scores}")
            else:
                self._tell("note", f"Retraining {decision.outcome}: {decision.reason}")
        self.decisions = decisions
