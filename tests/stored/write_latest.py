"""Writes the kept files of the present format version: `python -m tests.stored.write_latest`.

Run it only while that version is unreleased.
"""

from pathlib import Path

from softsensor import SoftSensor
from softsensor.demo.furnace import blast_furnace
from softsensor.formats.storage.migrations import VERSION

folder = Path(__file__).with_name(f"version-{VERSION}")
folder.mkdir(exist_ok=True)
table, row = blast_furnace(600), 480
sensor = SoftSensor("silicon", inputs=["blast_temp", "coal_rate"], file={"missing": [-200]})
sensor.fit(table[:row])
while sensor._pending is None:
    sensor.update(table[row : (row := row + 1)])
sensor.save(folder / "partway.model")
found = sensor.update(table[row : row + 20])[["estimate", "lower", "upper", "model"]]
found.to_csv(folder / "estimates.csv", index_label="row")
