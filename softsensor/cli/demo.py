"""`softsensor demo`."""

import click

from softsensor.cli import options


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
    from softsensor.signals import stop_on_signals

    if not 0 < duration <= 3600:
        raise click.BadParameter("give a time from 1s to 1h", param_hint="--duration")
    stop = stop_on_signals()

    from softsensor.demo.show import run_demo

    run_demo(duration, metrics, seed, stop)
