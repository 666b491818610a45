"""`softsensor serve`."""

from pathlib import Path

import click

from softsensor.cli.options import config_argument
from softsensor.terminal import printable, progress_bar

sensors_option = click.option(
    "--sensors",
    metavar="A,B",
    callback=lambda _, __, text: text and [name.strip() for name in text.split(",")],
    help="Only these sensors. By default, all in the configuration.",
)


@click.command()
@config_argument
@sensors_option
def serve(config_file: Path, sensors: list[str] | None) -> None:
    """Run the sensors on their Kafka topics.

    Ctrl-C or SIGTERM stores everything and stops. The next start goes on from there.
    """
    from softsensor.signals import stop_on_signals

    stop = stop_on_signals()

    import logging

    from softsensor.formats.config.schema import load_config
    from softsensor.service.scorer import Parts, Service

    class Plain(logging.Formatter):
        def formatMessage(self, record: logging.LogRecord) -> str:
            return printable(super().formatMessage(record).replace("\n", " "))

    handler = logging.StreamHandler()
    handler.setFormatter(Plain("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%dT%H:%M:%S%z"))
    logging.basicConfig(handlers=[handler])
    logging.getLogger("softsensor").setLevel(logging.INFO)
    Service(load_config(config_file), sensors, Parts(bar=progress_bar)).run(stop)
