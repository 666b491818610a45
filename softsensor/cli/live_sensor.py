"""One sensor of a configuration, as its state folder holds it, and the commands sent to it."""

from datetime import datetime
from functools import cached_property
from pathlib import Path
from time import time as now
from typing import Self
from zoneinfo import ZoneInfo

from softsensor.errors import SoftSensorError
from softsensor.formats.config.schema import Config, load_config
from softsensor.formats.config.validation import with_options
from softsensor.formats.status_codes import lab_value
from softsensor.formats.times import parse_time, zone_clash
from softsensor.formats.wording import some
from softsensor.sensor.engine import Engine
from softsensor.sensor.records import OVERFLOW, LabResult
from softsensor.service.actions import Command
from softsensor.service.commands import command
from softsensor.service.state.audit import Configured, differences
from softsensor.service.state.folder import become_owner
from softsensor.service.state.store import Checkpoint, open_store
from softsensor.terminal import print_notes, say

CLOCK_ERROR, ZONE_AHEAD = 600, 15 * 3600
"""How far past this machine's clock a sample may be: with a zone, and without one."""


class Live:
    """One sensor of a configuration, with the settings that it was last started with."""

    def __init__(self, config: Config, name: str) -> None:
        self.config, self.name, self.configured = config, name, config.sensors[name]
        self.store = open_store(config, name)
        given = Configured.of(self.configured).settings
        if (stored := self.store.configured()) and (odd := differences(stored.settings, given)):
            names = some([setting for setting, _, _ in odd])
            print_notes([f"Note: {name} was started with another {names} than the file now has."])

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
        return Engine(self.checkpoint.snapshot)

    @property
    def zoned(self) -> bool:
        """Whether the sensor's times are UTC, and not those of a clock whose zone is unknown."""
        return self.checkpoint.stream.zoned is not False

    def moment(self, time: float | None) -> str:
        return "-" if time is None else self.checkpoint.stream.moment(time)

    def send(self, action: Command) -> None:
        _ = self.checkpoint  # loads the last modules, which may lie where only root can read
        become_owner(self.store.database.path)
        say(command(self.config, self.name, action))

    def time(self, text: str, timezone: ZoneInfo | None = None) -> float:
        time = parse_time(text, timezone or self.checkpoint.stream.zone)
        if not self.zoned and (timezone or datetime.fromisoformat(text.strip()).utcoffset()):
            raise SoftSensorError(f"the times in {self.name} have no zone; type {text} without one")
        return time

    def add_lab(self, when: str, text: str, zone: ZoneInfo | None, reason: str) -> None:
        try:
            value, censored, side = lab_value(text)
            if abs(value) >= OVERFLOW:
                raise ValueError
        except ValueError:
            raise SoftSensorError(f"{text!r} is no result; write it as 0.52 or '<0.05'") from None
        sampled, latest = self.time(when, zone), self.checkpoint.snapshot.rows.times[-1:]
        if sampled > max([now(), *latest]) + (CLOCK_ERROR if self.zoned else ZONE_AHEAD):
            raise SoftSensorError(
                f"{self.moment(sampled)} is in the future; check its date and zone"
            )
        lab = LabResult(sampled, sampled, value, censored, side)
        self.send(Command("add", sampled=sampled, labs=(lab,), reason=reason))

    def import_labs(
        self, path: Path, zone: ZoneInfo | None, file_options: tuple[str, ...], reason: str
    ) -> None:
        # Only this needs pandas, which the other commands should not wait for.
        from softsensor.formats.exports.plant_data import read_labs

        own = self.checkpoint.snapshot.state.settings
        settings = own.model_copy(update={"timezone": zone or own.timezone})
        found = read_labs(path, settings, with_options(self.configured.file, file_options))
        print_notes(found.notes)
        if not found.results:
            raise SoftSensorError(f"{path} holds no results for {own.target!r}")
        if clash := zone_clash(self.name, self.zoned, path, found.zoned):
            raise SoftSensorError(clash)
        self.send(Command("import", labs=tuple(found.results), reason=reason))
