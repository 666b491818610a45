"""`softsensor labs`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Literal, get_args

import click

from softsensor.cli import options
from softsensor.cli.files import overridden
from softsensor.cli.live import Live, check_operand, show_each
from softsensor.errors import SoftSensorError
from softsensor.terminal import print_notes, print_table, say

if TYPE_CHECKING:
    from zoneinfo import ZoneInfo

Action = Literal["import", "list", "accept", "withdraw"]


@click.command()
@options.config_argument
@click.argument("action", metavar="ACTION", type=click.Choice(get_args(Action)))
@click.argument("operand", metavar="[FILE|TIME]", required=False)
@click.option(
    "--last",
    type=click.IntRange(1),
    default=30,
    metavar="N",
    help="How many to list: 30 by default, and every suspect one.",
)
@options.sensor_option
@options.timezone_option
@options.file_option
def labs(
    config_file: Path,
    action: Action,
    operand: str | None,
    last: int,
    sensor: str | None,
    timezone: ZoneInfo | None,
    file_options: tuple[str, ...],
) -> None:
    """See and correct a sensor's lab results.

    \b
    list           The latest results, beside what was published.
    import FILE    Take a lab system's file. Repeats count once.
    accept TIME    Learn from the suspect result that was sampled then.
    withdraw TIME  Forget the result that was sampled then, in the model too.
    """
    from softsensor.service.commands import Command

    name = "FILE" if action == "import" else "TIME"
    check_operand(action, operand, name, needs=("import", "accept", "withdraw"))
    if operand is None or action == "list":
        show_each(config_file, sensor, lambda live: _list(live, last))
    elif action == "import":
        _import(Live.choose(config_file, sensor), Path(operand), timezone, file_options)
    else:
        live = Live.choose(config_file, sensor)
        live.send(Command(action, sampled=live.time(operand, timezone)))


def _import(
    live: Live, path: Path, timezone: ZoneInfo | None, file_options: tuple[str, ...]
) -> None:
    from softsensor.formats.exports.plant_data import read_labs
    from softsensor.formats.times import zone_clash
    from softsensor.service.commands import Command

    configured = overridden(live.configured, file_options, timezone=timezone)
    found = read_labs(path, configured.settings, configured.file)
    print_notes(found.notes)
    if not found.results:
        raise SoftSensorError(f"{path} holds no results for {configured.target!r}")
    if clash := zone_clash(live.name, live.zoned, path, found.zoned):
        raise SoftSensorError(clash)
    live.send(Command("import", labs=tuple(found.results)))


def _list(live: Live, last: int) -> None:
    from collections import Counter

    from softsensor.offline.assessment import number
    from softsensor.offline.findings import interval
    from softsensor.sensor.records import LabState

    entries = live.engine.lab_entries
    counts = Counter(entry.state for entry in entries)
    if not entries:
        say(f"{live.name} has no lab results yet.")
        return
    shown = [entry for entry in entries[:-last] if entry.state is LabState.SUSPECT]
    print_table(
        ["Sampled", "Known", "Value", "State", "Estimate", "90% interval"],
        (
            [
                live.moment(entry.sampled),
                live.moment(round(entry.known)),
                number(entry.value, ".10g"),
                entry.state,
                number(entry.estimate),
                interval(entry.lower, entry.upper),
            ]
            for entry in shown + entries[-last:]
        ),
    )
    say("\nIn the ledger: " + ", ".join(f"{n:,} {state}" for state, n in counts.items()) + ".")
    if counts[LabState.SUSPECT]:
        say("A suspect result is not learned from. Check it, then `accept` or `withdraw` its time.")
