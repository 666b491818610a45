"""`softsensor tags`."""

from pathlib import Path
from typing import Literal, get_args

import click

from softsensor.cli.live import Live, check_operand, show_each
from softsensor.cli.options import config_argument, sensor_option
from softsensor.errors import SoftSensorError
from softsensor.terminal import print_table, say

Action = Literal["list", "off", "on"]


@click.command()
@config_argument
@click.argument("action", metavar="ACTION", type=click.Choice(get_args(Action)))
@click.argument("tag", required=False)
@sensor_option
def tags(config_file: Path, action: Action, tag: str | None, sensor: str | None) -> None:
    """See each input's health, or take one out of use.

    \b
    list     Each input's state, drift and importance.
    off TAG  Fill a failed transmitter's tag from the other inputs.
    on TAG   Use its readings again.
    """
    from softsensor.service.commands import Command

    check_operand(action, tag, "TAG", needs=("off", "on"))
    if action == "list":
        show_each(config_file, sensor, _list)
    else:
        Live.choose(config_file, sensor).send(Command(action, tag=tag))


def _list(live: Live) -> None:
    from softsensor.offline.assessment import number
    from softsensor.offline.findings import input_state
    from softsensor.sensor.records import Fault

    sensor = live.engine
    status, champion, names = sensor.status(), sensor.champion, sensor.settings.inputs
    if status.time is None:
        raise SoftSensorError(f"{live.name} has had no readings yet; try `softsensor check`")
    found = dict(zip(names, champion.model.tuned.effects, strict=True)) if champion else {}
    rows = []
    for tag, value in zip(names, sensor.history_rows.values[-1], strict=True):
        drift = status.drift.get(tag)
        rows.append(
            [
                tag,
                input_state(tag, status.faults.get(tag, Fault.NONE), status.reasons),
                number(value, ".6g"),
                number(drift, ".2f") + (" alarm" if drift is not None and drift >= 1 else ""),
                f"{found[tag].importance:.1%}" if tag in found else "-",
            ]
        )
    say(f"As of {live.moment(status.time)}. Drift alarms at 1.\n")
    print_table(["Tag", "State", "Value used", "Drift", "Importance"], rows)
