"""One sensor of a configuration, as its state folder holds it, and the commands sent to it."""

from functools import cached_property
from pathlib import Path
from typing import Self
from zoneinfo import ZoneInfo

from softsensor.errors import SoftSensorError
from softsensor.formats.config.schema import Config, load_config
from softsensor.formats.config.validation import with_options
from softsensor.formats.times import format_time, parse_time, zone_clash
from softsensor.sensor.engine import Engine
from softsensor.sensor.reconfigure import reconfigure
from softsensor.service.commands import Command, command
from softsensor.service.state.store import Checkpoint, open_store
from softsensor.terminal import print_notes, say


class Live:
    """One sensor of a configuration."""

    def __init__(self, config: Config, name: str) -> None:
        self.config, self.name, self.configured = config, name, config.sensors[name]
        self.store = open_store(config, name)

    @classmethod
    def choose(cls, config_file: Path, name: str | None) -> Self:
        config = load_config(config_file)
        return cls(config, config.choose(name))

    @cached_property
    def checkpoint(self) -> Checkpoint:
        return self.store.require()

    @cached_property
    def engine(self) -> Engine:
        """A copy of the sensor as of its last checkpoint."""
        return Engine(reconfigure(self.checkpoint.snapshot, self.configured.settings))

    @property
    def zoned(self) -> bool:
        """Whether the sensor's times are UTC, and not those of a clock whose zone is unknown."""
        return self.checkpoint.stream.zoned is not False

    def moment(self, time: float | None) -> str:
        return "-" if time is None else format_time(time, self.zoned)

    def send(self, action: Command) -> None:
        say(command(self.config, self.name, action))

    def time(self, text: str, timezone: ZoneInfo | None = None) -> float:
        return parse_time(text, timezone or self.configured.timezone)

    def import_labs(self, path: Path, zone: ZoneInfo | None, file_options: tuple[str, ...]) -> None:
        # Only this needs pandas, which the other commands should not wait for.
        from softsensor.formats.exports.plant_data import read_labs

        own = self.configured
        settings = own.settings.model_copy(update={"timezone": zone or own.timezone})
        found = read_labs(path, settings, with_options(own.file, file_options))
        print_notes(found.notes)
        if not found.results:
            raise SoftSensorError(f"{path} holds no results for {own.target!r}")
        if clash := zone_clash(self.name, self.zoned, path, found.zoned):
            raise SoftSensorError(clash)
        self.send(Command("import", labs=tuple(found.results)))
