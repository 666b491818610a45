"""`softsensor labs`."""

from pathlib import Path
from typing import Literal, get_args

import click

from softsensor.cli import options
from softsensor.cli.live import Live, check_operand
from softsensor.cli.options import print_table, say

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
@options.file_option
def labs(
    config_file: Path,
    action: Action,
    operand: str | None,
    last: int,
    sensor: str | None,
    file_options: tuple[str, ...],
) -> None:
    """See and correct a sensor's lab results.

    \b
    list           The latest results, beside what was published.
    import FILE    Take a lab system's file. A result that is known already counts once.
    accept TIME    Learn from the suspect result that was sampled then.
    withdraw TIME  Forget the result that was sampled then, in the model too.
    """
    from softsensor.formats.file_settings import with_options
    from softsensor.formats.plant_data import read_labs
    from softsensor.service.control import Command

    name = "FILE" if action == "import" else "TIME"
    check_operand(action, operand, name, needs=("import", "accept", "withdraw"))
    live = Live(config_file, sensor)
    if operand is None or action == "list":
        _list(live, last)
    elif action == "import":
        file = with_options(live.configured.file, file_options)
        results = read_labs(Path(operand), live.configured.settings, file)
        live.send(Command(action, labs=tuple(results)))
    else:
        live.send(Command(action, sampled=live.time(operand)))


def _list(live: Live, last: int) -> None:
    from collections import Counter

    from softsensor.offline.assessment import number
    from softsensor.offline.findings import interval, moment
    from softsensor.sensor.records import LabState

    entries = live.open().lab_entries
    counts = Counter(entry.state for entry in entries)
    if not entries:
        say(f"{live.name} has no lab results yet.")
        return
    shown = [entry for entry in entries[:-last] if entry.state is LabState.SUSPECT]
    print_table(
        ["Sampled", "Known", "Value", "State", "Estimate", "90% interval"],
        (
            [
                moment(entry.sampled),
                moment(round(entry.known)),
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
