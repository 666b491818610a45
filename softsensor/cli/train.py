"""`softsensor train`."""

from pathlib import Path
from typing import Any

import click

from softsensor.cli.file_work import Source, learning_options, present
from softsensor.cli.options import NEW_FILE, progress_bar


@click.command()
@learning_options
@click.option("--out", type=NEW_FILE, required=True, help="The model file to write.")
def train(
    out: Path, report: Path | None, ray: str | None, tolerances: tuple[float, ...], **source: Any
) -> None:
    """Tune a model on a file and save it, for `predict`.

    Its errors are measured on the last fifth of the lab results, which a first model has not seen.
    The saved model is then trained on all of them. DATA needs no time column.
    """
    from softsensor.cluster.evaluators import open_workers
    from softsensor.formats.storage.model_file import save_model
    from softsensor.offline import training
    from softsensor.offline.assessment import assess
    from softsensor.offline.findings import flattering_inputs
    from softsensor.offline.report.page import Report

    name, data = Source(**source).read(out, report)
    with open_workers(ray) as workers, progress_bar("Training") as progress:
        result = training.train(data.settings, data.rows, data.labs, data.timed, workers, progress)
    save_model(result.model, out)
    sensor, held_out = result.sensor, result.held_out
    found = Report(
        f"Training of {name}",
        f"Saved {out}, trained on {result.model.lab_results:,} lab results.\n"
        f"Errors are on the last {len(held_out):,} rows, held out from a first model, "
        "with no lab updates.",
        held_out,
        assess(held_out, data.rows, sensor.lab_entries, sensor, tolerances, result.learned_until),
        result.model,
        data.notes,
        flattering_inputs(data),
        zoned=data.zoned,
    )
    present(found, report)
