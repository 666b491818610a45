"""`softsensor predict`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import click

from softsensor.cli import options
from softsensor.cli.files import check_outputs, config_option, overridden
from softsensor.terminal import say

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
    """Estimate each row of a file, with a model from `train` or from Python.

    The model brings its own settings, and learns nothing here. A --config says only how to read
    DATA, and what the sensor is called.
    """
    from softsensor.formats.config.schema import SensorFiles, load_sensor
    from softsensor.formats.exports.estimates import write_estimates
    from softsensor.offline.assessment import quality_shares
    from softsensor.offline.soft_sensor import SoftSensor

    check_outputs([out], [model_file, data, config])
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
