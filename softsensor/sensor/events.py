"""What a call on the engine brought about."""

from dataclasses import dataclass, field
from typing import Self

from softsensor.sensor.lifecycle.training import RetrainRequest
from softsensor.sensor.records import Decision, Estimates, LabEntry


@dataclass
class Events:
    """The engine keeps none of this: its caller publishes, stores or drops it."""

    scored: list[Estimates] = field(default_factory=list)  # for each run of rows
    labs: list[LabEntry] = field(default_factory=list)  # entered or changed, in that order
    decisions: list[Decision] = field(default_factory=list)
    request: RetrainRequest | None = None  # to hand to `retrain`; `deliver` must follow

    @property
    def estimates(self) -> Estimates:
        return Estimates.join(self.scored)

    def __iadd__(self, later: "Events") -> Self:
        self.scored += later.scored
        self.labs += later.labs
        self.decisions += later.decisions
        return self
