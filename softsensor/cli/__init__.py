"""The `softsensor` command. Commands import what they need when run, so that --help is instant."""

from importlib import import_module
from typing import Any

import click

from softsensor.errors import SoftSensorError

COMMANDS = (
    "demo", "init", "train", "predict", "backtest", "serve", "check", "broker", "publish",
    "models", "labs", "tags", "explain", "report",
)  # fmt: skip


class Commands(click.Group):
    """Finds the command `name` in the module `softsensor.cli.name`."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = getattr(import_module(f"{__name__}.{cmd_name}"), cmd_name)
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click ends quietly when the reader of a pipe has gone
        except (SoftSensorError, OSError) as error:
            raise click.ClickException(str(error)) from error


@click.group(cls=Commands)
@click.version_option(package_name="softsensor-service")
def main() -> None:
    """Estimate a lab-measured quality from live plant readings."""
