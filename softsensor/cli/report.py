"""`softsensor report`."""

from pathlib import Path

import click

from softsensor.cli import options
from softsensor.cli.files import check_outputs, present, tolerance_option
from softsensor.cli.live import Live
from softsensor.errors import SoftSensorError


@click.command()
@options.config_argument
@click.option(
    "--since",
    type=options.duration,
    default="14d",
    help="How far back from the sensor's latest row. 14d by default.",
)
@click.option("--out", type=options.NEW_FILE, help="By default, SENSOR-report.html.")
@tolerance_option
@options.sensor_option
def report(
    config_file: Path,
    since: float,
    out: Path | None,
    tolerances: tuple[float, ...],
    sensor: str | None,
) -> None:
    """Judge a sensor on what the service really published.

    It prints the figures of a backtest, and writes the same HTML page.
    """
    from dataclasses import replace

    from softsensor.offline.findings import describe_run
    from softsensor.offline.report.page import Report
    from softsensor.offline.result import Result, assess, champion_of

    live = Live.choose(config_file, sensor)
    out = out or Path(f"{live.name}-report.html")
    check_outputs([out], [config_file, live.configured.history, live.configured.labs])
    if out.resolve().parent == live.config.state.resolve() and out.suffix != ".html":
        raise SoftSensorError(f"{out} could harm the service's state; give another --out")
    copy = live.engine
    model, latest = champion_of(copy).model, copy.time or 0.0
    estimates = live.store.published(latest - since, latest)
    if not len(estimates):
        raise SoftSensorError(f"{live.name} has published no estimates yet")
    made = [d for d in live.store.decisions() if d.time >= estimates.times[0]]
    # The baselines get a result no sooner than the sensor did, as when it was imported late.
    entries = [replace(entry, known=entry.used_from) for entry in copy.lab_entries]
    summary = describe_run("Published", estimates, made, live.zoned)
    if entries and entries[0].sampled > estimates.times[0]:
        summary += f"\nThe ledger's lab results go back only to {live.moment(entries[0].sampled)}."
    found = Report(
        f"{live.name}, as published",
        summary,
        estimates,
        assess(copy, estimates, copy.history_rows, entries, tolerances),
        model,
        ["PLS is replayed on the rows that the sensor remembers, which are coarser with age."],
        decisions=made,
        zoned=live.zoned,
    )
    present(Result(live.name, found), out)
