"""Options, progress bars and printing that the commands share."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from zoneinfo import ZoneInfo

    from softsensor.search.workers import Progress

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


def printable(text: str) -> str:
    """Text from a user's file, with nothing left in it that a terminal would act on."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)


def say(text: str = "") -> None:
    click.echo(printable(text))


def print_notes(notes: Iterable[str]) -> None:
    """What was found in a file, on stderr."""
    for note in notes:
        click.echo(printable(note), err=True)


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Columns of plain text. In a pipe, lines are never wrapped."""
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    columns = (Column(Text(printable(name)), overflow="fold") for name in header)
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    (console if (console := Console()).is_terminal else Console(width=10_000)).print(table)


@contextmanager
def progress_bar(description: str) -> Iterator[Progress]:
    """A bar on stderr that goes when the work is done. Without a terminal, one line."""
    from rich import progress
    from rich.console import Console

    console = Console(stderr=True)
    if not console.is_terminal:
        click.echo(printable(f"{description}..."), err=True)
        yield lambda share: None
        return
    with progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
        console=console,
        transient=True,
    ) as bar:
        task = bar.add_task(printable(description), total=1.0)
        yield lambda share: bar.update(task, completed=share)
