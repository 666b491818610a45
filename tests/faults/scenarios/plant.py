"""The simulated furnace of a scenario, and the state that its history leaves."""

import tempfile
from contextlib import nullcontext
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache
from pathlib import Path

import numpy as np

from softsensor.arrays import Rows
from softsensor.demo.furnace import TAGS, TARGET, blast_furnace
from softsensor.formats.config.schema import SensorConfig
from softsensor.sensor.engine import Engine
from softsensor.sensor.records import Estimates, LabResult
from softsensor.sensor.settings import SensorSettings
from softsensor.service.state.startup import start
from tests.sensors import furnace_events, restarted
from tests.states import store_in

START = datetime(2020, 1, 1, tzinfo=UTC).timestamp()
"""Long ago, since readings from the future are rejected."""
STEADY = {"every": "10000d", "approval": "manual"}
"""As `retrain`: the first model stays, so the estimates can be compared with `undisturbed`."""


@dataclass
class Plant:
    settings: dict[str, object]
    state: bytes | None  # the store of a sensor that has trained on the history
    past_labs: list[LabResult]
    rows: Rows  # these and the next come after the history
    labs: list[LabResult]

    def known_by(self, rows: int) -> list[LabResult]:
        """The lab results that are known once so many rows have come, the history's included."""
        return self.past_labs + [lab for lab in self.labs if lab.known <= self.rows.times[rows - 1]]

    def sensor(self) -> Engine:
        """The engine as the history left it, with the later lab results waiting in it."""
        with tempfile.TemporaryDirectory() as folder:
            store = store_in(Path(folder), "first")
            store.database.path.write_bytes(self.state)
            sensor = restarted(store.load().snapshot, SensorSettings(**self.settings))
        sensor.add_labs(self.labs)
        return sensor

    def undisturbed(self, rows: int) -> Estimates:
        """What it makes of the first rows, with no Kafka, no fault and no retraining."""
        return self.sensor().score(self.rows[:rows]).estimates

    @property
    def same(self) -> float:
        """Estimates closer than this count as the same."""
        return 1e-3 * float(np.std([lab.value for lab in self.past_labs]))


def furnace(rows: int, quick: bool, change: int | None = None) -> Plant:
    """A row every five minutes and a lab result every hour. The ore changes at row `change`."""
    past, model = (720, "kelm") if quick else (2400, "auto")
    everything, labs = furnace_events(past + rows, change=change and past + change, start=START)
    earlier = [lab for lab in labs if lab.sampled < everything.times[past]]
    settings = {"target": TARGET, "inputs": list(TAGS), "model": model}
    later = Rows(everything.times[past:], everything.values[past:].copy())
    return Plant(settings, _trained(past, model), earlier, later, labs[len(earlier) :])


@cache
def _trained(rows: int, model: str) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        history, store = Path(folder, "history.csv"), store_in(Path(folder), "first")
        blast_furnace(rows, start=START).to_csv(history, index=False)
        topics = {"readings": "in", "estimates": "out"}
        config = SensorConfig(target=TARGET, model=model, history=history, topics=topics)
        start(config, store, lambda _: nullcontext(lambda share: None))
        return store.database.path.read_bytes()
