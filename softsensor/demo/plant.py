"""The simulated furnace as a plant on Kafka. For ever: `python -m softsensor.demo.plant`."""

import itertools
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path

import click
import numpy as np
import pandas as pd

from softsensor.arrays import Floats, Rows
from softsensor.demo.furnace import TAGS, TAP_ROWS, TARGET, blast_furnace
from softsensor.demo.player import Message, Player, messages
from softsensor.errors import SoftSensorError
from softsensor.formats.atomic import replacing
from softsensor.formats.config.schema import SensorConfig, load_config
from softsensor.formats.exports.plant_data import PlantData
from softsensor.sensor.records import LabResult
from softsensor.signals import stop_on_signals

HISTORY_ROWS = 150 * TAP_ROWS
CAMPAIGN_ROWS = 7200
Furnace = Callable[..., pd.DataFrame]
"""`blast_furnace`, with all but `rows` and `first` chosen."""

_CHUNK = 1000
_SLOWEST_LAB = 3 * TAP_ROWS


def write_history(path: Path, furnace: Furnace, until: int) -> None:
    """An export of the rows before a given one."""
    with replacing(path) as file:
        furnace(HISTORY_ROWS, first=until - HISTORY_ROWS).to_csv(file, index=False)


def stretch(sensor: SensorConfig, furnace: Furnace, first: int, rows: int) -> PlantData:
    """Some rows, and the lab results that were reported during them."""
    table = furnace(_SLOWEST_LAB + rows, first=first - _SLOWEST_LAB)
    times, known = _seconds(table["time"]), _seconds(table["reported"])
    due = (known >= times[_SLOWEST_LAB]) & (known <= times[-1])
    labs = list(map(LabResult, times[due], known[due], table[TARGET][due]))
    readings = Rows(times, table[list(TAGS)].to_numpy())[_SLOWEST_LAB:]
    settings = sensor.settings.model_copy(update={"inputs": tuple(TAGS)})
    return PlantData(settings, readings, labs, timed=True, zoned=True, reported=True, notes=[])


def _seconds(stamps: pd.Series) -> Floats:
    return np.asarray((stamps - pd.Timestamp(0, tz="UTC")).dt.total_seconds(), float)


def _for_ever(sensor: SensorConfig, furnace: Furnace, first: int) -> Iterator[Message]:
    for row in itertools.count(first, _CHUNK):
        yield from messages([(sensor, stretch(sensor, furnace, row, _CHUNK))])


@click.command()
@click.argument("config_file", metavar="CONFIG", type=click.Path(exists=True, path_type=Path))
@click.option("--broker", required=True, metavar="HOST:PORT", help="Never taken from CONFIG.")
def main(config_file: Path, broker: str) -> None:
    """Feed the first sensor's topics with a simulated row each second, until stopped.

    The sensor's history is written first, if it is missing. The ore changes every two hours.
    """
    stop, now = stop_on_signals(), int(time.time())
    # A row's number is its time, so a restart goes on with the same furnace.
    furnace = partial(blast_furnace, change=0, campaign=CAMPAIGN_ROWS, start=0, period=1)
    try:
        name, sensor = next(iter(load_config(config_file).sensors.items()))
        if sensor.history and not sensor.history.exists():
            write_history(sensor.history, furnace, now)
        with closing(Player(broker, {name: sensor}, click.echo)) as player:
            click.echo(f"Feeding {broker} from the simulated furnace")
            player.play(_for_ever(sensor, furnace, now), lambda time: time, stop)
    except SoftSensorError as error:
        raise click.ClickException(str(error)) from error


if __name__ == "__main__":
    main()
