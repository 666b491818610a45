"""What `train`, `predict` and `backtest` share: their options, and reading and writing files."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import click

from softsensor.cli import options
from softsensor.cli.options import EXISTING_FILE, NEW_FILE, print_notes, print_table, say
from softsensor.errors import SoftSensorError

if TYPE_CHECKING:
    from zoneinfo import ZoneInfo

    from softsensor.formats.exports.plant_data import PlantData
    from softsensor.formats.tables.settings import FileSettings
    from softsensor.offline.report.page import Report
    from softsensor.sensor.settings import SensorSettings


def _positive(text: str) -> float:
    if not 0 < float(text) < float("inf"):
        raise click.BadParameter(f"{text} is not a number above zero")
    return float(text)


config_option = click.option(
    "--config", type=EXISTING_FILE, help="A configuration with the sensor's settings."
)
tolerance_option = click.option(
    "--tolerance",
    "tolerances",
    type=_positive,
    metavar="NUMBER",
    multiple=True,
    help="An error that counts as a hit, in the target's units. Repeatable.",
)
_LEARNING = (
    options.data_argument,
    click.option("--target", metavar="NAME", help="The lab-measured column to estimate."),
    click.option("--labs", type=EXISTING_FILE, help="Lab results, if they are not in DATA."),
    click.option(
        "--lab-delay", type=options.duration, help="From sampling to result, such as 2h or 45min."
    ),
    config_option,
    options.sensor_option,
    options.timezone_option,
    options.file_option,
    click.option(
        "--model", type=click.Choice(["auto", "kelm", "ensemble"]), help="`auto` blends the others."
    ),
    click.option("--seed", type=click.IntRange(0, 2**32 - 1), metavar="N", help="0 by default."),
    click.option("--ray", metavar="local|ADDRESS", help="Search on Ray, not in this process."),
    tolerance_option,
    click.option("--report", type=NEW_FILE, help="Write a report, as one HTML page."),
)


def learning_options(command: Callable[..., None]) -> Callable[..., None]:
    """The options of `train` and `backtest`. Those in `Source` are meant for it."""
    for option in reversed(_LEARNING):
        command = option(command)
    return command


@dataclass(frozen=True)
class Source:
    """Where a sensor's settings and data come from."""

    data: Path
    target: str | None
    labs: Path | None
    lab_delay: float | None
    config: Path | None
    sensor: str | None
    timezone: ZoneInfo | None
    file_options: tuple[str, ...]
    model: str | None
    seed: int | None

    def read(self, *outputs: Path | None) -> tuple[str, PlantData]:
        """The sensor's name and its data, once it is clear that the outputs can be written."""
        from softsensor.formats.config.schema import SensorFiles, load_sensor

        if self.config:
            name, found = load_sensor(self.config, self.sensor, self.target)
        elif self.target:
            name, found = self.sensor, SensorFiles(target=self.target)
        else:
            raise click.UsageError("Give --target, or a --config that names one.")
        # A configuration's lab file goes with its own history, not with any other export.
        own = found.history and found.history.exists() and found.history.samefile(self.data)
        labs = self.labs or (found.labs if own else None)
        check_outputs(outputs, [self.data, self.config, labs, found.history, found.labs])
        settings = overridden(
            found.settings,
            lab_delay=self.lab_delay,
            timezone=self.timezone,
            model=self.model,
            seed=self.seed,
        )
        return name or found.target, read(self.data, settings, found.file, self.file_options, labs)


def overridden(settings: SensorSettings, **given: object) -> SensorSettings:
    """The settings, with the options that were given in their place."""
    return settings.model_copy(update={k: v for k, v in given.items() if v is not None})


def read(
    path: Path,
    settings: SensorSettings,
    file: FileSettings,
    file_options: tuple[str, ...],
    labs: Path | None = None,
    need_target: bool = True,
) -> PlantData:
    """Reads a file, and says on stderr what was found in it."""
    from softsensor.formats.config.validation import with_options
    from softsensor.formats.exports.plant_data import read_plant_data

    file = with_options(file, file_options)
    data = read_plant_data(path, settings, file, labs, need_target=need_target)
    print_notes(data.notes)
    return data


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


def present(report: Report, path: Path | None) -> None:
    """Prints a report's figures, ending on the verdict, and writes its page if it has a path."""
    from softsensor.offline.findings import tag_table
    from softsensor.offline.report.page import write_report

    found = report.assessment
    say(report.summary)
    for table in (tag_table(report.model), found.table()):
        say()
        print_table(table.header, table.rows)
    for lines in (found.remarks(), [*found.verdict(), *report.warnings]):
        say("\n" + "\n".join(lines))
    if path:
        write_report(path, report)
        say(f"\nWrote the report to {path}.")
