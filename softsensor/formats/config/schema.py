"""The configuration file."""

import re
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, model_validator

from softsensor.errors import SoftSensorError
from softsensor.formats.config.validation import YamlFile
from softsensor.formats.messages.presets import MessageFormat
from softsensor.formats.tables.settings import ONE_OR_MORE, FileSettings
from softsensor.formats.wording import nearest
from softsensor.sensor.settings import SensorSettings, Settings

MAX_SENSORS = 1000


def _beside_the_file(path: Path, info: ValidationInfo) -> Path:
    return (Path(info.context or ".") / path.expanduser()).absolute()


def _sensor_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,63}", name):
        raise ValueError("a sensor's name takes up to 64 ASCII letters, digits, `_`, `-` and `.`")
    return name


def _topic(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_.-]{1,249}", name) or name in (".", ".."):
        raise ValueError("a topic's name takes up to 249 ASCII letters, digits, `_`, `-` and `.`")
    return name


def _address(text: str) -> str:
    match = re.fullmatch(r"(?:[\w.-]+|\[[\w:.%]+\]):([0-9]{1,5})", text)
    if not match or int(match[1]) > 65535:
        raise ValueError("write an address as host:port, such as 127.0.0.1:9092")
    return text


def _split(value: object) -> object:
    return [part.strip() for part in value.split(",")] if isinstance(value, str) else value


FilePath = Annotated[Path, AfterValidator(_beside_the_file)]
Address = Annotated[str, AfterValidator(_address)]
SensorName = Annotated[str, AfterValidator(_sensor_name)]
Topic = Annotated[str, AfterValidator(_topic)]


class Kafka(Settings):
    brokers: Annotated[tuple[Address, ...], BeforeValidator(_split), Field(min_length=1)] = (
        "127.0.0.1:9092",
    )
    """The brokers to start from, as host:port."""
    client: dict[str, Any] = Field(default_factory=dict, repr=False)
    """Passed to kafka-python: TLS, SASL, `api_version`. Write secrets as `${NAME}`."""


class Topics(Settings):
    readings: Annotated[tuple[Topic, ...], ONE_OR_MORE, Field(min_length=1)]
    """Where the inputs' readings come from: one topic, or a list."""
    labs: Annotated[tuple[Topic, ...], ONE_OR_MORE] = ()
    """Where lab results come from: one topic, or a list."""
    estimates: Topic
    """Where estimates go."""
    dead_letters: Topic = ""
    """Where unreadable messages go. By default, the estimates topic plus `.dead-letters`."""

    @model_validator(mode="before")
    @classmethod
    def _names_dead_letters(cls, data: Any) -> Any:
        if isinstance(data, dict) and "estimates" in data:
            return {"dead_letters": f"{data['estimates']}.dead-letters"} | data
        return data

    @model_validator(mode="after")
    def _has_no_loop(self) -> Self:
        if looped := {self.estimates, self.dead_letters} & {*self.readings, *self.labs}:
            raise ValueError(f"the sensor would read what it writes to {min(looped)}")
        if self.estimates == self.dead_letters:
            raise ValueError("estimates and dead letters need a topic each")
        return self


class SensorFiles(SensorSettings):
    """A sensor as the file commands see it."""

    history: FilePath | None = None
    """An export that trains the first model. Without one, the sensor collects until it can."""
    labs: FilePath | None = None
    """The history's lab results, if they are in a file of their own."""
    file: FileSettings = FileSettings()
    """How to read those files, where they are ambiguous."""

    @property
    def settings(self) -> SensorSettings:
        """The part that the engine needs."""
        # Not validated again: durations are already seconds, which a user may not write.
        plain = {name: getattr(self, name) for name in SensorSettings.model_fields}
        return SensorSettings.model_construct(self.model_fields_set & plain.keys(), **plain)


class SensorConfig(SensorFiles):
    topics: Topics
    """The sensor's Kafka topics."""
    format: MessageFormat = MessageFormat()
    """The shape of readings: a preset's name, or field paths. See [messages](messages.md)."""

    @model_validator(mode="after")
    def _has_inputs(self) -> Self:
        if not self.inputs and not self.history:
            raise ValueError("list `inputs`, or give a `history` to take them from")
        if self.labs and not self.history:
            raise ValueError("`labs` needs a `history` with the inputs at its sampling times")
        return self


class Config(Settings):
    kafka: Kafka = Kafka()
    """How to reach Kafka."""
    state: FilePath = Field(default=Path("state"), validate_default=True)
    """The folder for models, lab results and checkpoints."""
    metrics: Address = "127.0.0.1:9464"
    """Where `/metrics`, `/healthz` and `/readyz` are served."""
    ray: Annotated[str, Field(min_length=1)] = "local"
    """`local`, or a Ray cluster's address."""
    sensors: Annotated[dict[SensorName, SensorConfig], Field(min_length=1, max_length=MAX_SENSORS)]
    """The sensors, by name."""

    @model_validator(mode="after")
    def _has_distinct_names(self) -> Self:
        # Names become file names, and some file systems ignore case.
        if len({name.lower() for name in self.sensors}) < len(self.sensors):
            raise ValueError("two sensors' names differ only in case; rename one")
        return self

    def choose(self, name: str | None) -> str:
        """The sensor that a command means. It need not be named if it is the only one."""
        return _choose(list(self.sensors), name)


def _choose(names: list[str], name: str | None) -> str:
    if name is None and len(names) > 1:
        raise SoftSensorError(f"say which sensor, with --sensor; {nearest('', names)}")
    if name is not None and name not in names:
        raise SoftSensorError(f"there is no sensor {name!r}; {nearest(name, names)}")
    return name or names[0]


def load_config(path: Path) -> Config:
    """The service's configuration."""
    file = YamlFile(path)
    return file.validate(Config, file.data)


def load_sensor(
    path: Path, name: str | None = None, target: str | None = None
) -> tuple[str | None, SensorFiles]:
    """One sensor's name and settings, for work on files, which needs no topics and no secrets.

    The file is a whole configuration, or just one sensor's settings, which have no name. Among
    several sensors, `name` or else `target` chooses. `target` replaces the file's own.
    """
    file = YamlFile(path)
    data, at = file.data, tuple[str, ...]()
    if "sensors" in data:
        for key in data.keys() - Config.model_fields.keys():
            raise file.mistake((key,), f"unknown setting; {nearest(str(key), Config.model_fields)}")
        listed = data["sensors"].items() if isinstance(data["sensors"], dict) else ()
        sensors = {str(key): value for key, value in listed if isinstance(value, dict)}
        if not sensors:
            raise file.mistake(("sensors",), "should hold each sensor's settings, under its name")
        matching = [key for key, sensor in sensors.items() if str(sensor.get("target")) == target]
        name = _choose(list(sensors) if name or not matching else matching, name)
        data, at = sensors[name], ("sensors", name)
    data = for_files(data) | ({"target": target} if target else {})
    return name, file.validate(SensorFiles, data, at)


def for_files(settings: dict[str, Any]) -> dict[str, Any]:
    """A sensor's settings, less those that only the service needs."""
    live = SensorConfig.model_fields.keys() - SensorFiles.model_fields.keys()
    return {key: value for key, value in settings.items() if key not in live}
