"""`softsensor check`."""

from pathlib import Path

import click

from softsensor.cli.options import config_argument, duration
from softsensor.cli.serve import sensors_option
from softsensor.errors import SoftSensorError
from softsensor.terminal import say


@click.command()
@config_argument
@sensors_option
@click.option(
    "--listen",
    type=duration,
    default="2s",
    show_default=True,
    metavar="DURATION",
    help="How long to wait for new messages, beyond those already in the topics.",
)
def check(config_file: Path, sensors: list[str] | None, listen: float) -> None:
    """Try a configuration against its history, topics and Ray.

    It says what is wrong, and writes nothing to Kafka or the state folder.
    """
    from softsensor.formats.config.schema import load_config
    from softsensor.service.preflight import checks as checking
    from softsensor.service.preflight.diagnosis import Level

    config, problems = load_config(config_file), 0
    names = list(dict.fromkeys(map(config.choose, sensors or config.sensors)))
    for subject, finding in checking.check(config, names, listen):
        say(f"{finding.level:8} {subject}: {finding.text}".replace("\n", " "))
        problems += finding.level is Level.PROBLEM
    if problems:
        raise SoftSensorError(f"{problems} problem{'s' * (problems > 1)} to put right")
    say("Ready to serve.")
