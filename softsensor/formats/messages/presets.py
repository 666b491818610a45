"""Where in a JSON message the tags, values, times and statuses are."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from softsensor.formats.status_codes import QualityCodes
from softsensor.formats.tables.settings import ONE_OR_MORE
from softsensor.sensor.settings import Settings

KEY = "$key"
"""As `tag`: the Kafka key."""
ITSELF = "."
"""As `fields`: the item itself."""

PRESETS: dict[str, dict[str, Any]] = {
    "rows": {"fields": ITSELF, "time": "time", "assemble": False},
    "kepware": {
        "items": "values",
        "tag": "id",
        "value": "v",
        "time": ("t", "timestamp"),
        "time_unit": "ms",
        "quality": "q",
    },
    "telegraf": {
        "items": "metrics",
        "fields": "fields",
        "time": "timestamp",
        "quality": ("fields.Quality", "tags.Quality"),
        "quality_codes": "opcua",
    },
    "opcua": {
        "items": "Messages",
        "fields": "Payload",
        "value": ("Value.Body", "Value", "Body"),
        "time": ("SourceTimestamp", "ServerTimestamp", "Timestamp"),
        "quality": ("StatusCode", "Status"),
        "quality_codes": "opcua",
    },
    "umh": {"tag": KEY, "value": "value", "time": "timestamp_ms", "time_unit": "ms"},
    "sparkplug": {
        "items": "metrics",
        "tag": "name",
        "value": ("value", "doubleValue", "floatValue"),
        "time": "timestamp",
        "time_unit": "ms",
        "quality": "properties.Quality.value",
        "quality_codes": "sparkplug",
    },
    "ignition": {
        "tag": "tagPath",
        "value": "value",
        "time": "timestamp",
        "time_unit": "ms",
        "quality": "quality",
        "quality_codes": "ignition",
    },
}

FieldPath = Annotated[str, Field(min_length=1)]
FieldPaths = Annotated[tuple[FieldPath, ...], ONE_OR_MORE]


class MessageFormat(Settings):
    """A path is field names joined by dots. Of a list of paths, the first that is there counts."""

    preset: Literal["rows", "kepware", "telegraf", "opcua", "umh", "sparkplug", "ignition"] = "rows"
    """The source whose layout the other settings start from."""
    items: FieldPath | None = None
    """The path of a list of items. A message without it is itself one item, or a list of them."""
    tag: FieldPath | None = None
    """The path of the tag's name, if an item is one reading. `$key` is the Kafka key."""
    fields: FieldPath | None = None
    """For items that hold several readings: the path of the object that has the tags as its keys.
    Write `.` if the tags are keys of the item itself."""
    prefix: str = ""
    """Text to take off the front of tag names, such as `Channel1.Device1.`."""
    value: FieldPaths = ()
    """The path of a reading's value. With `tag`, it starts at the item. With `fields`, it starts
    at each tag's own object, and is needed only if tags hold objects rather than plain values."""
    time: Annotated[FieldPaths, Field(min_length=1)] = ("time",)
    """The path of the time, looked for in a tag's own object, the item, and then the message."""
    time_unit: Literal["s", "ms", "us", "ns"] = "s"
    """The unit of a reading's time, if it is a number since 1970. Text is read as ISO 8601."""
    quality: FieldPaths = ()
    """The path of the status, looked for like the time. A reading without one is good."""
    quality_codes: QualityCodes | None = None
    """What numeric statuses mean. It is never guessed."""
    assemble: bool = True
    """Whether readings are gathered into rows on the `period`. Whole rows are scored at once."""

    @model_validator(mode="before")
    @classmethod
    def _starts_from_the_preset(cls, data: Any) -> Any:
        if isinstance(data, str):
            data = {"preset": data}
        if not isinstance(data, dict):
            return data
        preset = PRESETS.get(str(data.get("preset", "rows")), {})
        if data.get("tag") and not preset.get("tag"):
            preset = preset | {"fields": None, "value": "value", "assemble": True}
        elif data.get("fields") and preset.get("tag"):
            preset = preset | {"tag": None, "value": ()}
        return preset | data

    @model_validator(mode="after")
    def _finds_tags_one_way(self) -> Self:
        if (self.tag is None) == (self.fields is None):
            raise ValueError("give either `tag` or `fields`")
        if self.tag and not (self.value and self.assemble):
            raise ValueError("with `tag`, readings need a `value` and must be assembled")
        return self
