"""The commands that work on files alone: `init`, `train`, `predict` and `backtest`."""

import shlex
import textwrap
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar
from zoneinfo import ZoneInfo

import click

from softsensor.cli import options
from softsensor.errors import SoftSensorError
from softsensor.terminal import print_table, say

if TYPE_CHECKING:
    from softsensor.formats.config.schema import SensorFiles
    from softsensor.offline.result import Result
    from softsensor.offline.soft_sensor import SoftSensor

Files = TypeVar("Files", bound="SensorFiles")

_LEARNING = (
    options.data_argument,
    click.option("--target", metavar="NAME", help="The lab-measured column to estimate."),
    options.labs_option,
    click.option(
        "--lab-delay", type=options.duration, help="From sampling to result, such as 2h or 45min."
    ),
    options.config_option,
    options.sensor_option,
    options.timezone_option,
    options.file_option,
    click.option(
        "--model", type=click.Choice(["auto", "kelm", "ensemble"]), help="`auto` blends the others."
    ),
    click.option("--seed", type=click.IntRange(0, 2**32 - 1), metavar="N", help="0 by default."),
    click.option("--ray", metavar="local|ADDRESS", help="Search on Ray, not in this process."),
    options.tolerance_option,
    click.option("--report", type=options.NEW_FILE, help="Write a report, as one HTML page."),
)


def learning_options(command: Callable[..., None]) -> Callable[..., None]:
    """The options of `train` and `backtest`. `configured_sensor` takes most of them."""
    for option in reversed(_LEARNING):
        command = option(command)
    return command


@click.command()
@options.data_argument
@click.option(
    "--target", metavar="NAME", required=True, help="The lab-measured column to estimate."
)
@options.labs_option
@click.option("--lab-delay", metavar="DURATION", help="From sampling to result, such as 2h.")
@click.option("--timezone", metavar="ZONE", help="The zone of DATA's times, such as Europe/Berlin.")
@click.option("--period", metavar="DURATION", help="The grid for readings that come tag by tag.")
@options.file_option
@click.option("--sensor", metavar="NAME", help="The sensor's name. The target's by default.")
@click.option("--broker", metavar="ADDRESS", default="127.0.0.1:9092", show_default=True)
@click.option("--out", type=options.NEW_FILE, default="softsensor.yaml", show_default=True)
@click.option("--force", is_flag=True, help="Replace the configuration if there is one.")
def init(
    data: Path,
    labs: Path | None,
    file_options: tuple[str, ...],
    sensor: str | None,
    broker: str,
    out: Path,
    force: bool,
    **given: str | None,
) -> None:
    """Write a commented configuration from a historian export."""
    from softsensor.formats.atomic import replacing
    from softsensor.formats.config.validation import from_options, with_options
    from softsensor.formats.exports.plant_data import read_plant_data
    from softsensor.formats.tables.settings import FileSettings
    from softsensor.offline.first_config import Names, default_name, first_config
    from softsensor.sensor.settings import SensorSettings

    options.check_outputs([out], [data, labs])
    if out.exists() and not force:
        raise SoftSensorError(f"{out} is there already; give another --out, or --force")
    settings = from_options(SensorSettings, given)
    named = from_options(
        Names, {"sensor": sensor or default_name(settings.target), "broker": broker}
    )
    file = with_options(FileSettings(), file_options)
    found = read_plant_data(data, settings, file, labs)
    text, questions = first_config(found, named, out.parent, data, labs, file)
    with replacing(out) as written:
        written.write(text.encode())

    say("\n".join(found.notes))
    say(f"\nWrote {out}. It works as it is, but only you can decide these:\n")
    for question in questions:
        say(textwrap.fill(question, 100, initial_indent="- ", subsequent_indent="  "))
    if found.timed:
        delay = [] if found.reported or settings.lab_delay is not None else ["--lab-delay", "2h"]
        words = ["softsensor", "backtest", str(data), "--config", str(out), *delay]
        say(f"\nTo see how well it would have done: {shlex.join(words)}")


@click.command()
@learning_options
@click.option("--out", type=options.NEW_FILE, required=True, help="The model file to write.")
def train(
    data: Path,
    labs: Path | None,
    out: Path,
    report: Path | None,
    tolerances: tuple[float, ...],
    **given: Any,
) -> None:
    """Tune a model on a file and save it, for `predict`.

    Its errors are measured on the last fifth of the lab results, which a first model has not seen.
    The saved model is then trained on all of them. DATA needs no time column.
    """
    sensor = configured_sensor([out, report], [data, labs], **given)
    result = sensor.train(data, labs, tolerances=tolerances)
    sensor.save(out)
    say(f"Saved {out}.")
    present(result, report)


@click.command()
@click.argument("model_file", metavar="MODEL", type=options.EXISTING_FILE)
@options.data_argument
@click.option("--out", type=options.NEW_FILE, required=True, help="The CSV file to write.")
@options.config_option
@options.sensor_option
@options.timezone_option
@options.file_option
def predict(
    model_file: Path,
    data: Path,
    out: Path,
    config: Path | None,
    sensor: str | None,
    timezone: ZoneInfo | None,
    file_options: tuple[str, ...],
) -> None:
    """Estimate each row of a file, with a model from `train` or from Python.

    The model brings its own settings, and learns nothing here. A --config says only how to read
    DATA, and what the sensor is called.
    """
    from softsensor.formats.config.schema import SensorFiles, load_sensor
    from softsensor.formats.exports.estimates import write_estimates
    from softsensor.offline.assessment import quality_shares
    from softsensor.offline.soft_sensor import SoftSensor

    options.check_outputs([out], [model_file, data, config])
    loaded = SoftSensor.load(model_file, progress=True)
    target = loaded.settings.target
    name, given = (
        load_sensor(config, sensor, target) if config else (sensor, SensorFiles(target=target))
    )
    loaded.name, settings = name or target, loaded.settings.model_copy(update={"file": given.file})
    loaded.settings = overridden(settings, file_options, timezone=timezone or given.timezone)
    write_estimates(out, estimates := loaded.predict(data))
    shares = quality_shares(estimates["quality"].value_counts().to_dict())
    say(f"Wrote {len(estimates):,} estimates to {out}: {shares}.")


@click.command()
@learning_options
@click.option("--start", metavar="TIME", help="By default, the middle lab result.")
@click.option("--out", type=options.NEW_FILE, help="Write each replayed row's estimate, as CSV.")
def backtest(
    data: Path,
    labs: Path | None,
    start: str | None,
    out: Path | None,
    report: Path | None,
    tolerances: tuple[float, ...],
    **given: Any,
) -> None:
    """Replay an export as the service would have run it.

    It learns from the rows before --start, then estimates the rest, with lab results arriving late
    and retraining as it goes. --lab-delay is required unless the results say when they were
    reported.
    """
    from softsensor.formats.exports.estimates import write_estimates

    sensor = configured_sensor([out, report], [data, labs], **given)
    result = sensor.backtest(data, start, labs, tolerances=tolerances)
    if out:
        write_estimates(out, result.estimates)
    present(result, report)


def configured_sensor(
    outputs: Iterable[Path | None],
    inputs: Iterable[Path | None],
    config: Path | None,
    sensor: str | None,
    target: str | None,
    ray: str | None,
    **given: Any,
) -> "SoftSensor":
    """The sensor that the options describe, once it is clear that the outputs can be written."""
    from softsensor.formats.config.schema import load_sensor
    from softsensor.offline.soft_sensor import SoftSensor

    if not (config or target):
        raise click.UsageError("Give --target, or a --config that names one.")
    name, settings = load_sensor(config, sensor, target) if config else (sensor, None)
    made = SoftSensor(settings.target if settings else target, name=name, ray=ray, progress=True)
    made.settings = overridden(settings or made.settings, **given)
    options.check_outputs(outputs, [*inputs, config, made.settings.history, made.settings.labs])
    return made


def overridden(settings: Files, file_options: Sequence[str], **given: object) -> Files:
    """The settings, with the options that were given in their place."""
    from softsensor.formats.config.validation import with_options

    given["file"] = with_options(settings.file, file_options)
    return settings.model_copy(update={k: v for k, v in given.items() if v is not None})


def present(result: "Result", path: Path | None) -> None:
    """Prints a result's figures, ending on the verdict, and writes its page if it has a path."""
    from softsensor.offline.findings import tag_table

    report = result.report
    say(report.summary)
    findings = [tag_table(report.model)] if report.assessment.inputs_help else []
    for table in (*findings, report.assessment.table()):
        say()
        print_table(*table)
    say("\n" + "\n".join(report.assessment.remarks()))
    say("\n" + result.verdict)
    if path:
        result.to_html(path)
        say(f"\nWrote the report to {path}.")
