"""`softsensor publish`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import click

from softsensor.cli import options
from softsensor.errors import SoftSensorError
from softsensor.terminal import print_notes, progress_bar, say

if TYPE_CHECKING:
    from softsensor.formats.config.schema import SensorConfig
    from softsensor.formats.exports.plant_data import PlantData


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
@click.option("--labs", type=options.EXISTING_FILE, help="Lab results, if they are not in DATA.")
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
    from contextlib import closing
    from threading import Event

    import numpy as np

    from softsensor.demo.player import Player, at_speed, messages, watchable_speed
    from softsensor.formats.config.schema import load_config

    config = load_config(config_file)
    names = [config.choose(sensor)] if sensor else config.sensors
    sensors = {name: config.sensors[name] for name in names}
    with closing(Player(broker, sensors, lambda note: print_notes([note]))) as player:
        found = [(each, *_read(each, data, labs, file_options)) for each in sensors.values()]
        feed = messages([(each, plant) for each, plant, _ in found])
        times = np.unique(np.concatenate([plant.rows.times for _, plant, _ in found]))
        news = times[times > min(known for _, _, known in found)]  # the rest goes at once
        speed = speed or watchable_speed(news)
        pace, span = at_speed(speed, min(news, default=times[-1])), np.ptp(times) or 1
        with progress_bar(f"Playing {data.name} at --speed {speed:.6g}") as progress:
            player.play(feed, pace, Event(), lambda time: progress((time - times[0]) / span))
    sent = ", ".join(f"{count:,} to {topic}" for topic, count in player.sent.items())
    say(f"Messages sent: {sent or 'none'}.")


def _read(
    sensor: SensorConfig, path: Path, labs: Path | None, file_options: tuple[str, ...]
) -> tuple[PlantData, float]:
    """What the file holds for a sensor, and the time at which its history ends."""
    from softsensor.formats.config.validation import with_options
    from softsensor.formats.exports.plant_data import read_plant_data

    settings, known = sensor.settings, float("-inf")
    if sensor.history and sensor.history.exists():
        history = read_plant_data(sensor.history, settings, sensor.file, sensor.labs)
        settings, known = history.settings, history.rows.times[-1]
        labs = labs or (sensor.labs if sensor.history.samefile(path) else None)
    file, notes = with_options(sensor.file, file_options), []
    try:
        data = read_plant_data(path, settings, file, labs, need_target=bool(sensor.topics.labs))
    except SoftSensorError as error:
        if labs:
            raise
        data = read_plant_data(path, settings, file, need_target=False)
        notes.append(f"No lab results are sent: {error}")
    if not data.timed:
        raise SoftSensorError(f"{path} has no times; set the sensor's `period` to space its rows")

    if covered := int((data.rows.times <= known).sum()):
        notes.append(
            f"`serve` will skip {covered:,} of these {len(data.rows):,} rows, since its history "
            "covers them. For an estimate of every row, play later rows or leave `history` out."
        )
    if data.labs and not data.reported and settings.lab_delay is None:
        notes.append("Lab results are sent as they are sampled, which flatters; set `lab_delay`.")
    print_notes([*data.notes, *notes])
    return data, known
