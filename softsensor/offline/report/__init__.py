"""What a report holds. `page` makes one HTML page of it."""

from collections.abc import Sequence
from dataclasses import dataclass

from softsensor.offline.assessment import Assessment
from softsensor.sensor.lifecycle.model import Model
from softsensor.sensor.records import Decision, Estimates


@dataclass(frozen=True)
class Report:
    title: str
    summary: str
    estimates: Estimates
    assessment: Assessment
    model: Model
    notes: Sequence[str] = ()
    warnings: Sequence[str] = ()  # reasons to doubt the verdict
    decisions: Sequence[Decision] = ()
    zoned: bool = True
