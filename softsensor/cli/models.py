"""`softsensor models`."""

from pathlib import Path
from typing import Literal, get_args

import click

from softsensor.cli.live import Live, check_operand, show_each
from softsensor.cli.options import config_argument, sensor_option
from softsensor.errors import SoftSensorError
from softsensor.terminal import print_table, say

Action = Literal["list", "show", "retrain", "promote", "rollback", "freeze", "unfreeze"]
RECENT_DECISIONS = 20


@click.command()
@config_argument
@click.argument("action", metavar="ACTION", type=click.Choice(get_args(Action)))
@click.argument("version", type=click.IntRange(1), required=False)
@sensor_option
def models(config_file: Path, action: Action, version: int | None, sensor: str | None) -> None:
    """See and control a sensor's models.

    \b
    list               The kept models, and the latest decisions.
    show [VERSION]     What a model found; by default, the champion.
    retrain            Train a challenger now. It must still beat the champion.
    promote [VERSION]  Promote a model; by default, the one that waits.
    rollback           Go back to the previous champion.
    freeze, unfreeze   Stop or resume promotions and learning from the lab.
    """
    from softsensor.service.commands import Command

    check_operand(action, version, "VERSION", needs=(), may=("show", "promote"))
    if action == "list":
        show_each(config_file, sensor, _list)
    elif action == "show":
        _show(Live.choose(config_file, sensor), version)
    else:
        Live.choose(config_file, sensor).send(Command(action, version=version))


def _list(live: Live) -> None:
    from softsensor.offline.findings import decision_table

    sensor = live.engine
    status = sensor.status()
    frozen = " It is frozen, so it learns from no lab result." if status.frozen else ""
    if status.model:
        since = live.moment(status.model_time)
        say(f"Model {status.model} is the champion, since {since}.{frozen}\n")
    else:
        say(f"There is no model yet. Lab results so far: {status.lab_results:,}.\n")
    roles = {status.waiting: "waits for approval", status.model: "champion"}
    print_table(
        ["Model", "Role", "Lab results", "Sampled from", "To"],
        (
            [
                str(version),
                roles.get(version, ""),
                f"{model.lab_results:,}",
                *map(live.moment, model.window),
            ]
            for version, model in sorted(sensor.models.items())
        ),
    )
    log = live.store.decisions()
    table = decision_table(log[-RECENT_DECISIONS:], live.zoned)
    say("\nThe latest decisions:\n")
    print_table(table.header, table.rows)


def _show(live: Live, version: int | None) -> None:
    from softsensor.offline.assessment import number
    from softsensor.offline.findings import tag_table
    from softsensor.offline.result import champion_of

    sensor = live.engine
    version = version or champion_of(sensor).model.version
    model = sensor.models.get(version)
    log = [decision for decision in live.store.decisions() if decision.model == version]
    if not log and model is None:
        kept = ", ".join(map(str, sorted(sensor.models))) or "none"
        raise SoftSensorError(f"there is no model {version}; the kept versions are: {kept}")
    say(f"Model {version} of {live.name}{'' if model else ', no longer kept'}")
    for made in log[:1]:
        window = " to ".join(map(live.moment, made.window or ()))
        say(f"Trained with seed {made.seed} on {made.lab_results:,} lab results, sampled {window}.")
        for name, value in (made.settings or {}).items():
            say(f"  {name}: {value}")
    for decision in log:
        outcome = decision.outcome.replace("_", " ")
        say(f"{live.moment(decision.time)} {outcome} ({decision.trigger}): {decision.reason}.")
        if decision.compared:
            say(
                f"  RMSE {number(decision.challenger_rmse)} against the champion's "
                f"{number(decision.champion_rmse)}, on {decision.compared:,} unseen lab results."
            )
    if model:
        table = tag_table(model)
        say()
        print_table(table.header, table.rows)
