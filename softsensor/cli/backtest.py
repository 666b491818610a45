"""`softsensor backtest`."""

from pathlib import Path
from typing import Any

import click

from softsensor.cli.files import configured_sensor, learning_options, present
from softsensor.cli.options import NEW_FILE


@click.command()
@learning_options
@click.option("--start", metavar="TIME", help="By default, the middle lab result.")
@click.option("--out", type=NEW_FILE, help="Write each replayed row's estimate, as CSV.")
def backtest(
    data: Path,
    labs: Path | None,
    start: str | None,
    out: Path | None,
    report: Path | None,
    tolerances: tuple[float, ...],
    **options: Any,
) -> None:
    """Replay an export as the service would have run it.

    It learns from the rows before --start, then estimates the rest, with lab results arriving late
    and retraining as it goes. --lab-delay is required unless the results say when they were
    reported.
    """
    from softsensor.formats.exports.estimates import write_estimates

    sensor = configured_sensor([out, report], [data, labs], **options)
    result = sensor.backtest(data, start, labs, tolerances=tolerances)
    if out:
        write_estimates(out, result.estimates)
    present(result, report)
