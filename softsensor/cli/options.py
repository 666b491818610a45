"""Options, progress bars and printing that the commands share."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from zoneinfo import ZoneInfo


EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
NEW_FILE = click.Path(dir_okay=False, path_type=Path)


def duration(text: str) -> float:
    """An option's type: a duration such as `90s` or `2h`, as seconds."""
    from softsensor.durations import parse_duration

    try:
        return parse_duration(text)
    except ValueError as error:
        raise click.BadParameter(str(error)) from error


def _zone(text: str) -> ZoneInfo | None:
    from softsensor.formats.config.validation import from_options
    from softsensor.sensor.settings import SensorSettings

    return from_options(SensorSettings, {"target": "", "timezone": text}).timezone


config_argument = click.argument("config_file", metavar="CONFIG", type=EXISTING_FILE)
data_argument = click.argument("data", type=EXISTING_FILE)
sensor_option = click.option(
    "--sensor", metavar="NAME", help="Which sensor, if the configuration has several."
)
timezone_option = click.option(
    "--timezone",
    type=_zone,
    metavar="ZONE",
    help="The zone of times that carry none, such as Europe/Berlin.",
)
file_option = click.option(
    "--file",
    "file_options",
    metavar="KEY=VALUE",
    multiple=True,
    help="How to read an ambiguous file, such as date_order=dmy or missing=-200. Repeatable.",
)
