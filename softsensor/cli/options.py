"""The options that several commands share, and the checks on them."""

import os
from collections.abc import Iterable
from pathlib import Path
from zoneinfo import ZoneInfo

import click

from softsensor.durations import parse_duration
from softsensor.errors import SoftSensorError

EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
NEW_FILE = click.Path(dir_okay=False, path_type=Path)


def duration(text: str) -> float:
    """An option's type: a duration such as `90s` or `2h`, as seconds."""
    try:
        return parse_duration(text)
    except ValueError as error:
        raise click.BadParameter(str(error)) from error


def _zone(text: str) -> ZoneInfo | None:
    from softsensor.formats.config.validation import from_options
    from softsensor.sensor.settings import SensorSettings

    return from_options(SensorSettings, {"target": "", "timezone": text}).timezone


def _positive(text: str) -> float:
    if not 0 < float(text) < float("inf"):
        raise click.BadParameter(f"{text} is not a number above zero")
    return float(text)


config_argument = click.argument("config_file", metavar="CONFIG", type=EXISTING_FILE)
data_argument = click.argument("data", type=EXISTING_FILE)
config_option = click.option(
    "--config", type=EXISTING_FILE, help="A configuration with the sensor's settings."
)
labs_option = click.option(
    "--labs", type=EXISTING_FILE, help="Lab results, if they are not in DATA."
)
sensor_option = click.option(
    "--sensor", metavar="NAME", help="Which sensor, if the configuration has several."
)
sensors_option = click.option(
    "--sensors",
    metavar="A,B",
    callback=lambda _, __, text: text and [name.strip() for name in text.split(",")],
    help="Only these sensors. By default, all in the configuration.",
)
reason_option = click.option(
    "--reason", default="", metavar="TEXT", help="Why you make the change, for the audit."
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
tolerance_option = click.option(
    "--tolerance",
    "tolerances",
    type=_positive,
    metavar="NUMBER",
    multiple=True,
    help="An error that counts as a hit, in the target's units. Repeatable.",
)


def check_outputs(outputs: Iterable[Path | None], inputs: Iterable[Path | None]) -> None:
    """Refuses, before any long work, an output that cannot be written or would destroy an input."""
    taken = [path for path in inputs if path]
    for path in filter(None, outputs):
        real = path.resolve()
        for other in taken:
            if real == other.resolve() or (
                real.exists() and other.exists() and real.samefile(other)
            ):
                raise SoftSensorError(f"writing {path} would overwrite {other}; give another name")
        if path.exists() and not path.is_file():
            raise SoftSensorError(f"cannot write {path}: it is not an ordinary file")
        if not real.parent.is_dir():
            raise SoftSensorError(f"cannot write {path}: there is no folder {real.parent}")
        if not all(os.access(p, os.W_OK) for p in (real.parent, real) if p.exists()):
            raise SoftSensorError(f"cannot write {path}: it or its folder is read-only")
        taken.append(path)
