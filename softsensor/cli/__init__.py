"""The `softsensor` command. Commands import what they need when run, so that --help is instant."""

from typing import Any

import click

from softsensor.cli.files import backtest, init, predict, train
from softsensor.cli.live import audit, explain, labs, models, report, tags
from softsensor.cli.service import broker, check, demo, publish, serve
from softsensor.errors import SoftSensorError

COMMANDS = (
    demo, init, train, predict, backtest, serve, check, broker, publish,
    models, labs, tags, explain, report, audit,
)  # fmt: skip


class Commands(click.Group):
    """Lists its commands in the order given, and shows a user's mistake without a traceback."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click ends quietly when the reader of a pipe has gone
        except (SoftSensorError, OSError) as error:
            raise click.ClickException(str(error)) from error


@click.group(cls=Commands, commands=COMMANDS)
@click.version_option(package_name="softsensor-service")
def main() -> None:
    """Estimate a lab-measured quality from live plant readings."""
