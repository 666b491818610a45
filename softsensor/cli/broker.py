"""`softsensor broker`."""

import click


@click.command()
def broker() -> None:
    """Run a throwaway Kafka broker on loopback, for trying `serve`.

    It keeps only the latest 5 MiB of each partition, in memory, until it is stopped with Ctrl-C.
    """
    from softsensor.demo.broker import Broker
    from softsensor.signals import stop_on_signals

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
