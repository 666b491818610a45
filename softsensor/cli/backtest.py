"""`softsensor backtest`."""

from pathlib import Path
from typing import Any

import click

from softsensor.cli.file_work import Source, learning_options, present
from softsensor.cli.options import NEW_FILE, progress_bar
from softsensor.errors import SoftSensorError


@click.command()
@learning_options
@click.option("--start", metavar="TIME", help="By default, the middle lab result.")
@click.option("--out", type=NEW_FILE, help="Write each replayed row's estimate, as CSV.")
def backtest(
    start: str | None,
    out: Path | None,
    report: Path | None,
    ray: str | None,
    tolerances: tuple[float, ...],
    **source: Any,
) -> None:
    """Replay an export as the service would have run it.

    It learns from the rows before --start, then estimates the rest, with lab results arriving late
    and retraining as it goes. --lab-delay is required unless the results say when they were
    reported.
    """
    from softsensor.cluster.evaluators import open_workers
    from softsensor.formats.exports.estimates import write_estimates
    from softsensor.formats.times import parse_time
    from softsensor.offline import backtest as replay
    from softsensor.offline.assessment import assess, champion_of
    from softsensor.offline.findings import describe_run, flattering_inputs
    from softsensor.offline.report.page import Report

    name, data = Source(**source).read(out, report)
    settings = data.settings
    if not data.timed:
        raise SoftSensorError(
            f"{source['data']} has no time column, which a backtest needs. Name it with "
            "--file time=COLUMN, or use `softsensor train`."
        )
    if settings.lab_delay is None and not data.reported:
        raise SoftSensorError(
            "give --lab-delay, such as 2h: how long after sampling the lab's result is known. "
            "It has no default, because zero would flatter the sensor."
        )
    begin = parse_time(start, settings.timezone) if start else replay.middle_lab_result(data.labs)
    with open_workers(ray) as workers, progress_bar("Training and replaying") as progress:
        result = replay.backtest(settings, data.rows, data.labs, begin, workers, progress)

    estimates, sensor = result.estimates, result.sensor
    if out:
        write_estimates(out, name, estimates, zoned=data.zoned)
    found = Report(
        f"Backtest of {name}",
        describe_run("Replayed", estimates, result.decisions, data.zoned),
        estimates,
        assess(estimates, data.rows, result.entries, sensor, tolerances),
        champion_of(sensor),
        data.notes,
        flattering_inputs(data),
        result.decisions,
        data.zoned,
    )
    present(found, report)
