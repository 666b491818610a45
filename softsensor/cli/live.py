"""What the commands on a configured sensor share. They work whether or not the service runs."""

from __future__ import annotations

from collections.abc import Callable, Collection
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import click

from softsensor.errors import SoftSensorError
from softsensor.terminal import say

if TYPE_CHECKING:
    from zoneinfo import ZoneInfo

    from softsensor.formats.config.schema import Config
    from softsensor.sensor.engine import Engine
    from softsensor.service.commands import Command
    from softsensor.service.state.store import Checkpoint


class Live:
    """One sensor of a configuration."""

    def __init__(self, config: Config, name: str) -> None:
        from softsensor.service.state.store import open_store

        self.config, self.name, self.configured = config, name, config.sensors[name]
        self.store = open_store(config, name)

    @classmethod
    def choose(cls, config_file: Path, name: str | None) -> Live:
        from softsensor.formats.config.schema import load_config

        config = load_config(config_file)
        return cls(config, config.choose(name))

    @cached_property
    def checkpoint(self) -> Checkpoint:
        return self.store.require()

    @cached_property
    def engine(self) -> Engine:
        """A copy of the sensor as of its last checkpoint."""
        from softsensor.sensor.engine import Engine
        from softsensor.sensor.reconfigure import reconfigure

        return Engine(reconfigure(self.checkpoint.snapshot, self.configured.settings))

    @property
    def zoned(self) -> bool:
        """Whether the sensor's times are UTC, and not those of a clock whose zone is unknown."""
        return self.checkpoint.stream.zoned is not False

    def moment(self, time: float | None) -> str:
        from softsensor.formats.times import format_time

        return "-" if time is None else format_time(time, self.zoned)

    def send(self, action: Command) -> None:
        from softsensor.service.commands import command

        say(command(self.config, self.name, action))

    def time(self, text: str, timezone: ZoneInfo | None = None) -> float:
        from softsensor.formats.times import parse_time

        return parse_time(text, timezone or self.configured.timezone)


def show_each(config_file: Path, name: str | None, show: Callable[[Live], None]) -> None:
    """Shows the sensor that is named, or else all. One that cannot be shown hides no other."""
    from softsensor.formats.config.schema import load_config

    config = load_config(config_file)
    if name is not None or len(config.sensors) == 1:
        show(Live(config, config.choose(name)))
        return
    failed = []
    for each in config.sensors:
        say(f"== {each}")
        try:
            show(Live(config, each))
        except SoftSensorError as error:
            failed.append(each)
            say(str(error))
        say()
    if failed:
        raise SoftSensorError(f"could not show {', '.join(failed)}")


def check_operand(
    action: str, operand: object, name: str, needs: Collection[str], may: Collection[str] = ()
) -> None:
    """Refuses an action that lacks its operand, or has one that it would ignore."""
    if operand is None and action in needs:
        raise click.UsageError(f"`{action}` needs a {name}.")
    if operand is not None and action not in {*needs, *may}:
        raise click.UsageError(f"`{action}` takes no further argument.")
