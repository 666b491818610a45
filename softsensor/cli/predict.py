"""`softsensor predict`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import click

from softsensor.cli import options
from softsensor.cli.file_work import check_outputs, config_option, overridden, read
from softsensor.errors import SoftSensorError

if TYPE_CHECKING:
    from zoneinfo import ZoneInfo


@click.command()
@click.argument("model_file", metavar="MODEL", type=options.EXISTING_FILE)
@options.data_argument
@click.option("--out", type=options.NEW_FILE, required=True, help="The CSV file to write.")
@config_option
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
    """Estimate each row of a file, with a model from `train`.

    The model brings its own settings, and learns nothing here. A --config says only how to read
    DATA, and what the sensor is called.
    """
    from softsensor.formats.config.schema import SensorFiles, load_sensor
    from softsensor.formats.exports.estimates import write_estimates
    from softsensor.formats.storage.model_file import load_model
    from softsensor.offline import scoring

    check_outputs([out], [model_file, data, config])
    model = load_model(model_file)
    name, found = sensor, SensorFiles(target=model.settings.target)
    if config:
        name, found = load_sensor(config, sensor, found.target)
    settings = overridden(model.settings, timezone=timezone or found.timezone)
    table = read(data, settings, found.file, file_options, need_target=False)
    if model.timed and not table.timed:
        raise SoftSensorError(
            f"{data} has no time column, and this model needs one, as it looks back in time. "
            "Name it with --file time=COLUMN."
        )
    with options.progress_bar("Estimating") as progress:
        estimates = scoring.predict(model, table.rows, progress)
    write_estimates(out, name or settings.target, estimates, table.timed, table.zoned)
    shares = scoring.quality_shares(estimates)
    options.say(f"Wrote {len(estimates):,} estimates to {out}: {shares}.")
