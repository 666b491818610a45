"""`softsensor init`."""

from pathlib import Path

import click

from softsensor.cli import options
from softsensor.cli.files import check_outputs
from softsensor.cli.options import EXISTING_FILE, NEW_FILE
from softsensor.errors import SoftSensorError
from softsensor.terminal import say


@click.command()
@options.data_argument
@click.option(
    "--target", metavar="NAME", required=True, help="The lab-measured column to estimate."
)
@click.option("--labs", type=EXISTING_FILE, help="Lab results, if they are not in DATA.")
@click.option("--lab-delay", metavar="DURATION", help="From sampling to result, such as 2h.")
@click.option("--timezone", metavar="ZONE", help="The zone of DATA's times, such as Europe/Berlin.")
@click.option("--period", metavar="DURATION", help="The grid for readings that come tag by tag.")
@options.file_option
@click.option("--sensor", metavar="NAME", help="The sensor's name. The target's by default.")
@click.option("--broker", metavar="ADDRESS", default="127.0.0.1:9092", show_default=True)
@click.option("--out", type=NEW_FILE, default="softsensor.yaml", show_default=True)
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
    import shlex
    import textwrap

    from softsensor.formats.atomic import replacing
    from softsensor.formats.config.validation import from_options, with_options
    from softsensor.formats.exports.plant_data import read_plant_data
    from softsensor.formats.tables.settings import FileSettings
    from softsensor.offline.first_config import Names, default_name, first_config
    from softsensor.sensor.settings import SensorSettings

    check_outputs([out], [data, labs])
    if out.exists() and not force:
        raise SoftSensorError(f"{out} is there already; give another --out, or --force")
    settings = from_options(SensorSettings, given)
    named = from_options(
        Names, {"sensor": sensor or default_name(settings.target), "broker": broker}
    )
    file = with_options(FileSettings(), file_options)
    found = read_plant_data(data, settings, file, labs)
    config = first_config(found, named, out.parent, data, labs, file)
    with replacing(out) as written:
        written.write(config.text.encode())

    say("\n".join(found.notes))
    say(f"\nWrote {out}. It works as it is, but only you can decide these:\n")
    for question in config.questions:
        say(textwrap.fill(question, 100, initial_indent="- ", subsequent_indent="  "))
    if found.timed:
        delay = [] if found.reported or settings.lab_delay is not None else ["--lab-delay", "2h"]
        words = ["softsensor", "backtest", str(data), "--config", str(out), *delay]
        say(f"\nTo see how well it would have done: {shlex.join(words)}")
