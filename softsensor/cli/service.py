"""The service, and ways to try it: `serve`, `check`, `demo`, `broker` and `publish`."""

import logging
from pathlib import Path

import click

from softsensor.cli import options
from softsensor.errors import SoftSensorError
from softsensor.signals import stop_on_signals
from softsensor.terminal import printable, progress_bar, say


class _OneLine(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        return printable(super().formatMessage(record).replace("\n", " "))


@click.command()
@options.config_argument
@options.sensors_option
@options.reason_option
def serve(config_file: Path, sensors: list[str] | None, reason: str) -> None:
    """Run the sensors on their Kafka topics.

    Ctrl-C or SIGTERM stores everything and stops. The next start goes on from there.
    """
    stop = stop_on_signals()

    from softsensor.formats.config.schema import load_config
    from softsensor.service.scorer import Parts, Service

    handler = logging.StreamHandler()
    handler.setFormatter(_OneLine("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%dT%H:%M:%S%z"))
    logging.basicConfig(handlers=[handler])
    logging.getLogger("softsensor").setLevel(logging.INFO)
    Service(load_config(config_file), sensors, Parts(bar=progress_bar), reason).run(stop)


@click.command()
@options.config_argument
@options.sensors_option
@click.option(
    "--listen",
    type=options.duration,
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
    from softsensor.service import preflight

    config, problems = load_config(config_file), 0
    names = list(dict.fromkeys(map(config.choose, sensors or config.sensors)))
    for subject, finding in preflight.check(config, names, listen):
        say(f"{finding.level:8} {subject}: {finding.text}".replace("\n", " "))
        problems += finding.level is preflight.Level.PROBLEM
    if problems:
        raise SoftSensorError(f"{problems} problem{'s' * (problems > 1)} to put right")
    say("Ready to serve.")


@click.command()
@click.option(
    "--duration",
    type=options.duration,
    default="60s",
    show_default=True,
    help="How long the plant runs, up to 1h.",
)
@click.option("--metrics", metavar="HOST:PORT", default="127.0.0.1:9464", show_default=True)
@click.option("--seed", type=click.IntRange(0), default=0, metavar="N", help="Another furnace.")
def demo(duration: float, metrics: str, seed: int) -> None:
    """Watch the whole service on a simulated blast furnace.

    The ore changes partway. The sensor notices, is retrained on Ray, and recovers. Nothing leaves
    this machine, and nothing is left on it.
    """
    if not 0 < duration <= 3600:
        raise click.BadParameter("give a time from 1s to 1h", param_hint="--duration")
    stop = stop_on_signals()

    from softsensor.demo.show import run_demo

    run_demo(duration, metrics, seed, stop)


@click.command()
def broker() -> None:
    """Run a throwaway Kafka broker on loopback, for trying `serve`.

    It keeps only the latest 5 MiB of each partition, in memory, until it is stopped with Ctrl-C.
    """
    from softsensor.demo.broker import Broker

    stop = stop_on_signals()
    with Broker() as running:
        click.echo(
            f"Listening on {running.address}. Put this in the configuration:\n\n"
            "kafka:\n"
            f'  brokers: ["{running.address}"]\n\n'
            "Then, each in a terminal of its own:\n\n"
            "softsensor serve CONFIG\n"
            f"softsensor publish CONFIG DATA --broker {running.address}"
        )
        stop.wait()


@click.command()
@options.config_argument
@options.data_argument
@click.option("--broker", required=True, metavar="HOST:PORT", help="Never taken from CONFIG.")
@click.option(
    "--speed",
    type=click.FloatRange(0.01),
    metavar="TIMES",
    help="How much faster than the plant to play; `inf` is flat out.  [default: all in 30 s]",
)
@options.labs_option
@click.option("--sensor", metavar="NAME", help="Play only this sensor's tags and lab results.")
@options.file_option
def publish(
    config_file: Path,
    data: Path,
    broker: str,
    speed: float | None,
    labs: Path | None,
    sensor: str | None,
    file_options: tuple[str, ...],
) -> None:
    """Play a file into the configured topics, as the plant would send it.

    Lab results are sent when they were reported, or `lab_delay` after they were sampled.
    """
    from softsensor.demo.player import play_file
    from softsensor.formats.config.schema import load_config

    config = load_config(config_file)
    names = [config.choose(sensor)] if sensor else config.sensors
    sensors = {name: config.sensors[name] for name in names}
    counts = play_file(broker, sensors, data, labs, file_options, speed)
    sent = ", ".join(f"{count:,} to {topic}" for topic, count in counts.items())
    say(f"Messages sent: {sent or 'none'}.")
