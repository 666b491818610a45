"""What a user can set for one sensor."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Annotated, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    model_validator,
)

from softsensor.durations import parse_duration

MAX_TAGS = 500
MIN_LAB_RESULTS = 30
"""A model is trained only on this many or more."""
ENOUGH_SINCE_CHANGE = 24
"""After a change in the plant, a model may be trained on only so many."""
DEFAULT_WINDOW = 2000


@dataclass(frozen=True)
class Capacity:
    """What bounds a sensor's memory. These are no user's settings."""

    history_cells: int = 600_000  # rows times inputs, beyond which old rows are merged
    ledger_entries: int = 10_000  # kept besides those in the training window
    window: int = 200_000  # the most lab results in the training window


def _ordered(bounds: tuple[float, float]) -> tuple[float, float]:
    if not bounds[0] < bounds[1]:
        raise ValueError("write the lowest value first, then the highest")
    return bounds


Duration = Annotated[
    float, BeforeValidator(parse_duration), PlainSerializer(lambda s: f"{s:f}s", when_used="json")
]
PositiveDuration = Annotated[Duration, Field(gt=0)]
Range = Annotated[tuple[float, float], AfterValidator(_ordered)]


class Settings(BaseModel):
    """A group of settings. A field's docstring is its entry in the configuration reference."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, use_attribute_docstrings=True, coerce_numbers_to_str=True
    )


class TagSettings(Settings):
    dead_time: Duration | None = None
    """How long before the tag starts to act on the target. Found from the data by default."""
    span: PositiveDuration | None = None
    """How long the response lasts after the dead time. Found from the data by default."""
    range: Range | None = None
    """The lowest and highest possible reading. Learned from the tag's history by default."""
    kind: Literal["category"] | None = None
    """`category` for numbers that are only codes, as of a recipe. A text tag is one already."""


class Running(Settings):
    tag: str
    """The tag that shows whether the plant is up. It need not be an input."""
    above: float | None = None
    """The plant is up while the tag is above this."""
    below: float | None = None
    """The plant is up while the tag is below this."""
    settle: Duration = 0.0
    """How long after a start the plant still counts as down."""

    @model_validator(mode="after")
    def _has_a_bound(self) -> Self:
        if self.above is None and self.below is None:
            raise ValueError("give `above`, `below` or both")
        return self


class Excluded(Settings):
    start: datetime
    """The start of a period never to train on."""
    end: datetime
    """The end of that period. The period includes both its start and its end."""


class Retrain(Settings):
    every: PositiveDuration | None = None
    """The time between retrainings, such as `7d`. By default, the sensor retrains whenever a tenth
    of the lab results in its training window are new."""
    window: PositiveDuration | None = None
    """A duration, such as `90d`: how far back from the latest lab result training goes. It holds
    at most 200,000 results. By default, the latest 2,000 are used, whatever their age."""
    approval: Literal["auto", "manual"] = "auto"
    """With `manual`, a challenger that wins waits for `softsensor models promote`."""
    timeout: PositiveDuration = 1800.0
    """Wall-clock time after which a retraining is given up."""


class SensorSettings(Settings):
    target: str
    """The lab-measured quality to estimate."""
    inputs: Annotated[tuple[str, ...], Field(max_length=MAX_TAGS)] = ()
    """The tags to estimate it from. By default, the history's other columns."""
    model: Literal["auto", "kelm", "ensemble"] = "auto"
    """`auto` blends two KELMs and an ensemble of ELMs, weighted by their recent errors. `kelm`
    uses only the two KELMs, and `ensemble` only the ELMs."""
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    """Seeds the searches."""
    period: PositiveDuration | None = None
    """The time between rows, such as `1min`, when readings come one tag at a time and must be
    gathered into rows. By default, it is found from the history."""
    lateness: Duration | None = None
    """How long a row waits for per-tag readings that come out of order. One period by default."""
    lab_delay: Duration | None = None
    """How long the lab takes from sampling to result, such as `2h`. It is used for lab results in
    a file that does not say when they were reported."""
    timezone: Annotated[ZoneInfo, BeforeValidator(str)] | None = None
    """The zone of times that carry none, such as `Europe/Berlin`."""
    exclude: tuple[Excluded, ...] = ()
    """Periods never to train on."""
    running: Running | None = None
    """When the plant is up. Always, by default."""
    tolerance: Annotated[float, Field(gt=0)] | None = None
    """What counts as a hit, in the target's units. Half its standard deviation by default."""
    range: Range | None = None
    """The lowest and highest value that the target can physically take."""
    tags: dict[str, TagSettings] = Field(default_factory=dict)
    """Settings for single inputs, by tag."""
    retrain: Retrain = Retrain()
    """When and on what the sensor is re-tuned."""

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.target in self.inputs:
            raise ValueError(f"the target {self.target!r} cannot also be an input")
        if len(set(self.inputs)) < len(self.inputs):
            raise ValueError("an input is listed twice")
        if self.inputs and (unknown := self.tags.keys() - self.inputs):
            raise ValueError(f"`tags` names {min(unknown)!r}, which is not an input")
        if any(start >= end for start, end in self.excluded):
            raise ValueError("an excluded period ends before it starts")
        return self

    @property
    def columns(self) -> tuple[str, ...]:
        """The tags in a row: the inputs, then the running tag unless it is one of them."""
        return tuple(dict.fromkeys(self.inputs + ((self.running.tag,) if self.running else ())))

    @property
    def recipe(self) -> tuple[object, ...]:
        """All that decides what kind of model is trained."""
        return frozenset(self.inputs), self.model, self.tags, self.excluded

    def with_inputs(self, inputs: Iterable[str]) -> Self:
        inputs = tuple(inputs)
        tags = {tag: own for tag, own in self.tags.items() if tag in inputs}
        return self.model_copy(update={"inputs": inputs, "tags": tags})

    @property
    def excluded(self) -> list[tuple[float, float]]:
        """The excluded periods, in seconds since 1970."""

        def seconds(time: datetime) -> float:
            return time.replace(tzinfo=time.tzinfo or self.timezone or UTC).timestamp()

        return [(seconds(period.start), seconds(period.end)) for period in self.exclude]
