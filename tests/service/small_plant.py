"""A small plant on the trial's scorer, which needs no Kafka. Its models train in a moment."""

import json
import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd

from softsensor.arrays import Rows
from softsensor.formats.times import format_time
from softsensor.sensor.records import SILENT, LabResult
from tests.faults.mixed.scorer import LABS, NAME, READINGS, Scorer
from tests.made_plants import wander
from tests.states import store_in

START, PERIOD, HISTORY, LAB_EVERY = 1_735_689_600.0, 600.0, 130, 3
INPUTS = ["temp", "flow", "level"]
IN_HISTORY = [*INPUTS, "spare"]
TAGS = [*IN_HISTORY, "newcomer", "motor"]


def time_of(row):
    return START + PERIOD * row


def excluded(first, last):
    return [{"start": format_time(time_of(first)), "end": format_time(time_of(last))}]


class Plant:
    """Live rows follow the history's, and also carry `newcomer` and `motor`."""

    def __init__(self, folder, seed=0, **settings):
        rng = np.random.default_rng(seed)
        z = wander(rng, 3000, len(TAGS), memory=0.8)
        self.readings = (50 + 2 * z).round(4)
        truth = 5 + z[:, :4] @ [0.5, 0.3, -0.2, 0.1]
        self.quality = (truth + rng.uniform(-0.1, 0.1, len(z))).round(6)
        self.folder, self.row = folder, HISTORY
        table = pd.DataFrame(self.readings[:HISTORY, : len(IN_HISTORY)], columns=IN_HISTORY)
        table.insert(0, "time", [format_time(time_of(row)) for row in range(HISTORY)])
        table["Q"] = pd.Series(self.quality[:HISTORY])[::LAB_EVERY]
        usual = {"target": "Q", "inputs": INPUTS, "model": "kelm", "retrain": {"every": "300d"}}
        self.scorer = Scorer(folder, usual | settings, table)

    def labs(self, first, end):
        """Those sampled in these rows. Each is reported half a row later."""
        rows = (row for row in range(first, end) if row % LAB_EVERY == 0)
        return [LabResult(time_of(r), time_of(r + 0.5), float(self.quality[r])) for r in rows]

    def rows(self, first, end, columns):
        known = dict(zip(TAGS, self.readings[first:end].T, strict=True))
        values = [known.get(tag, np.full(end - first, SILENT)) for tag in columns]
        return Rows(time_of(np.arange(first, end)), np.array(values).T)

    def run(self, rows):
        """Send so many rows, with their lab results. A scorer that is up reads them at once."""
        topics = self.scorer.topics
        for row in range(self.row, self.row + rows):
            time = format_time(time_of(row))
            message = dict(zip(TAGS, self.readings[row].tolist(), strict=True), time=time)
            topics.append(READINGS, json.dumps(message).encode(), time_of(row))
            for lab in self.labs(row, row + 1):
                message = {"time": time, "reported": format_time(lab.known), "Q": lab.value}
                topics.append(LABS, json.dumps(message).encode(), lab.known)
        self.row += rows
        if self.scorer.up:
            self.scorer.step(time_of(self.row))

    def settle(self):
        """Let the scorer read all, finish its retrainings, and store itself."""
        self.run(0)
        for _ in range(5):
            if self.scorer.retraining:
                self.run(0)
        assert not self.scorer.retraining, "it retrains without end"
        self.scorer.checkpoint()

    def restart(self, **settings):
        """With these settings changed. Returns why it was refused, if it was."""
        self.scorer.stop()
        self.scorer.settings = self.scorer.settings | settings
        return self.scorer.start()

    @property
    def store(self):
        return store_in(self.folder / "state", NAME)

    def dump(self):
        """All that the state holds."""
        if not (path := self.store.database.path).exists():
            return []
        with closing(sqlite3.connect(path)) as db:
            return list(db.iterdump())
