"""What `train`, `predict` and `backtest` share: their options, and reading and writing files."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from softsensor.cli import options
from softsensor.cli.options import EXISTING_FILE, NEW_FILE
from softsensor.errors import SoftSensorError
from softsensor.terminal import print_table, say

if TYPE_CHECKING:
    from softsensor.formats.config.schema import SensorFiles
    from softsensor.offline.result import Result
    from softsensor.offline.soft_sensor import SoftSensor


Files = TypeVar("Files", bound="SensorFiles")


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
    """The options of `train` and `backtest`. `configured_sensor` takes most of them."""
    for option in reversed(_LEARNING):
        command = option(command)
    return command


def configured_sensor(
    outputs: Iterable[Path | None],
    inputs: Iterable[Path | None],
    config: Path | None,
    sensor: str | None,
    target: str | None,
    ray: str | None,
    **given: Any,
) -> SoftSensor:
    """The sensor that the options describe, once it is clear that the outputs can be written."""
    from softsensor.formats.config.schema import load_sensor
    from softsensor.offline.soft_sensor import SoftSensor

    if not (config or target):
        raise click.UsageError("Give --target, or a --config that names one.")
    name, settings = load_sensor(config, sensor, target) if config else (sensor, None)
    made = SoftSensor(settings.target if settings else target, name=name, ray=ray, progress=True)
    made.settings = overridden(settings or made.settings, **given)
    check_outputs(outputs, [*inputs, config, made.settings.history, made.settings.labs])
    return made


def overridden(settings: Files, file_options: Sequence[str], **given: object) -> Files:
    """The settings, with the options that were given in their place."""
    from softsensor.formats.config.validation import with_options

    given["file"] = with_options(settings.file, file_options)
    return settings.model_copy(update={k: v for k, v in given.items() if v is not None})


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


def present(result: Result, path: Path | None) -> None:
    """Prints a result's figures, ending on the verdict, and writes its page if it has a path."""
    from softsensor.offline.findings import tag_table

    report = result.report
    say(report.summary)
    for table in (tag_table(report.model), report.assessment.table()):
        say()
        print_table(table.header, table.rows)
    say("\n" + "\n".join(report.assessment.remarks()))
    say("\n" + result.verdict)
    if path:
        result.to_html(path)
        say(f"\nWrote the report to {path}.")
