"""`softsensor train`."""

from pathlib import Path
from typing import Any

import click

from softsensor.cli.files import configured_sensor, learning_options, present
from softsensor.cli.options import NEW_FILE
from softsensor.terminal import say


@click.command()
@learning_options
@click.option("--out", type=NEW_FILE, required=True, help="The model file to write.")
def train(
    data: Path,
    labs: Path | None,
    out: Path,
    report: Path | None,
    tolerances: tuple[float, ...],
    **options: Any,
) -> None:
    """Tune a model on a file and save it, for `predict`.

    Its errors are measured on the last fifth of the lab results, which a first model has not seen.
    The saved model is then trained on all of them. DATA needs no time column.
    """
    sensor = configured_sensor([out, report], [data, labs], **options)
    result = sensor.train(data, labs, tolerances=tolerances)
    sensor.save(out)
    say(f"Saved {out}.")
    present(result, report)
