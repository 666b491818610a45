"""What the commands on a configured sensor share. They work whether or not the service runs."""

from __future__ import annotations

from collections.abc import Collection
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import click

from softsensor.cli.options import say

if TYPE_CHECKING:
    from zoneinfo import ZoneInfo

    from softsensor.sensor.engine import SoftSensor
    from softsensor.service.control import Command


class Live:
    """One sensor of a configuration."""

    def __init__(self, config_file: Path, name: str | None) -> None:
        from softsensor.formats.config import load_config

        self.config = load_config(config_file)
        self.name = self.config.choose(name)
        self.configured = self.config.sensors[self.name]

    def open(self) -> SoftSensor:
        """A copy of the sensor as of its last checkpoint."""
        from softsensor.service.store import open_sensor

        return open_sensor(self.config, self.name)

    @cached_property
    def zoned(self) -> bool:
        """Whether the sensor's times are UTC, and not those of a clock whose zone is unknown."""
        from softsensor.service.store import Store, StreamState

        (stream,) = Store(self.config.state, self.name).read("stream", StreamState)
        return stream.zoned is not False

    def moment(self, time: float | None) -> str:
        from softsensor.offline.findings import moment

        return moment(time, self.zoned)

    def send(self, action: Command) -> None:
        from softsensor.service.control import command

        say(command(self.config, self.name, action))

    def time(self, text: str, timezone: ZoneInfo | None = None) -> float:
        from softsensor.formats.times import parse_time

        return parse_time(text, timezone or self.configured.timezone)


def check_operand(
    action: str, operand: object, name: str, needs: Collection[str], may: Collection[str] = ()
) -> None:
    """Refuses an action that lacks its operand, or has one that it would ignore."""
    if operand is None and action in needs:
        raise click.UsageError(f"`{action}` needs a {name}.")
    if operand is not None and action not in {*needs, *may}:
        raise click.UsageError(f"`{action}` takes no further argument.")
