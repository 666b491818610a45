"""The commands on a configured sensor: `models`, `labs`, `tags`, `explain`, `report`, `audit`.

They work whether or not the service runs.
"""

from collections.abc import Collection
from pathlib import Path
from typing import Literal, get_args
from zoneinfo import ZoneInfo

import click

from softsensor.cli import options

ModelAction = Literal["list", "show", "retrain", "promote", "rollback", "freeze", "unfreeze"]
LabAction = Literal["add", "import", "list", "accept", "withdraw"]
TagAction = Literal["list", "off", "on"]


@click.command()
@options.config_argument
@click.argument("action", metavar="ACTION", type=click.Choice(get_args(ModelAction)))
@click.argument("version", type=click.IntRange(1), required=False)
@options.sensor_option
@options.reason_option
def models(
    config_file: Path, action: ModelAction, version: int | None, sensor: str | None, reason: str
) -> None:
    """See and control a sensor's models.

    \b
    list               The kept models, and the latest decisions.
    show [VERSION]     What a model found; by default, the champion.
    retrain            Train a challenger now. It must still beat the champion.
    promote [VERSION]  Promote a model; by default, the one that waits.
    rollback           Go back to the previous champion.
    freeze, unfreeze   Stop or resume promotions and learning from the lab.
    """
    from softsensor.cli.live_sensor import Live
    from softsensor.service.actions import Command

    _check_operand(action, version, "VERSION", needs=(), may=("show", "promote"))
    if action == "list":
        from softsensor.cli.printouts import list_models, show_each

        show_each(config_file, sensor, list_models)
    elif action == "show":
        from softsensor.cli.printouts import show_model

        show_model(Live.choose(config_file, sensor), version)
    else:
        Live.choose(config_file, sensor).send(Command(action, version=version, reason=reason))


@click.command(context_settings={"ignore_unknown_options": True})  # VALUE may be negative
@options.config_argument
@click.argument("action", metavar="ACTION", type=click.Choice(get_args(LabAction)))
@click.argument("operand", metavar="[FILE|TIME]", required=False)
@click.argument("value", required=False)
@click.option(
    "--last",
    type=click.IntRange(1),
    default=30,
    metavar="N",
    help="How many to list: 30 by default, and every doubted one.",
)
@options.sensor_option
@options.timezone_option
@options.file_option
@options.reason_option
def labs(
    config_file: Path,
    action: LabAction,
    operand: str | None,
    value: str | None,
    last: int,
    sensor: str | None,
    timezone: ZoneInfo | None,
    file_options: tuple[str, ...],
    reason: str,
) -> None:
    """See and correct a sensor's lab results.

    \b
    list            The latest results, beside what was published.
    add TIME VALUE  Take one result, such as 0.52 or '<0.05', or correct it.
    import FILE     Take a lab system's file. Repeats count once.
    accept TIME     Believe the suspect result, or provisional run, sampled then.
    withdraw TIME   Forget the result that was sampled then, in the model too.
    """
    from softsensor.cli.live_sensor import Live
    from softsensor.service.actions import Command

    name = "FILE" if action == "import" else "TIME"
    for word in (word for word in (operand, value) if word and word.startswith("--")):
        raise click.NoSuchOption(word)
    _check_operand(action, operand, name, needs=("add", "import", "accept", "withdraw"))
    _check_operand(action, value, "VALUE", needs=("add",))
    if operand is None or action == "list":
        from softsensor.cli.printouts import list_labs, show_each

        show_each(config_file, sensor, lambda live: list_labs(live, last))
    elif action == "import":
        Live.choose(config_file, sensor).import_labs(Path(operand), timezone, file_options, reason)
    elif action == "add":
        Live.choose(config_file, sensor).add_lab(operand, value or "", timezone, reason)
    else:
        live = Live.choose(config_file, sensor)
        live.send(Command(action, sampled=live.time(operand, timezone), reason=reason))


@click.command()
@options.config_argument
@click.argument("action", metavar="ACTION", type=click.Choice(get_args(TagAction)))
@click.argument("tag", required=False)
@options.sensor_option
@options.reason_option
def tags(
    config_file: Path, action: TagAction, tag: str | None, sensor: str | None, reason: str
) -> None:
    """See each input's health, or take one out of use.

    \b
    list     Each input's state, drift and importance.
    off TAG  Fill a failed transmitter's tag from the other inputs.
    on TAG   Use its readings again.
    """
    from softsensor.cli.live_sensor import Live
    from softsensor.service.actions import Command

    _check_operand(action, tag, "TAG", needs=("off", "on"))
    if action == "list":
        from softsensor.cli.printouts import list_tags, show_each

        show_each(config_file, sensor, list_tags)
    else:
        Live.choose(config_file, sensor).send(Command(action, tag=tag, reason=reason))


@click.command()
@options.config_argument
@click.option("--at", metavar="TIME", help="By default, the latest estimate.")
@options.sensor_option
def explain(config_file: Path, at: str | None, sensor: str | None) -> None:
    """Take one estimate apart: what was published, and why."""
    from softsensor.cli.live_sensor import Live
    from softsensor.cli.printouts import explain_estimate

    explain_estimate(Live.choose(config_file, sensor), at)


@click.command()
@options.config_argument
@click.option(
    "--since",
    type=options.duration,
    default="14d",
    help="How far back from the sensor's latest row. 14d by default.",
)
@click.option("--out", type=options.NEW_FILE, help="By default, SENSOR-report.html.")
@options.tolerance_option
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
    from softsensor.cli.live_sensor import Live
    from softsensor.cli.printouts import report_published

    report_published(Live.choose(config_file, sensor), config_file, since, out, tolerances)


@click.command()
@options.config_argument
@options.sensor_option
def audit(config_file: Path, sensor: str | None) -> None:
    """See who changed what in a sensor, when and why."""
    from softsensor.cli.printouts import list_audit, show_each

    show_each(config_file, sensor, list_audit)


def _check_operand(
    action: str, operand: object, name: str, needs: Collection[str], may: Collection[str] = ()
) -> None:
    """Refuses an action that lacks its operand, or has one that it would ignore."""
    if operand is None and action in needs:
        raise click.UsageError(f"`{action}` needs a {name}.")
    if operand is not None and action not in {*needs, *may}:
        raise click.UsageError(f"`{action}` takes no further argument.")
