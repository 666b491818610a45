"""The service's own start, router, pipeline and store, with lists in place of Kafka and no Ray.

This is the only file of the trial that knows the package's insides.
"""

import json
from collections import namedtuple
from contextlib import nullcontext

from softsensor.errors import SoftSensorError
from softsensor.formats.config.schema import load_config
from softsensor.formats.messages.decode import ReadingDecoder
from softsensor.search.workers import InProcess
from softsensor.sensor.lifecycle.training import retrain
from softsensor.service.actions import Command
from softsensor.service.commands import command
from softsensor.service.limits import Limits
from softsensor.service.pipeline import Pipeline
from softsensor.service.router import Router
from softsensor.service.state.audit import Configured
from softsensor.service.state.startup import start
from softsensor.service.state.store import Checkpoint, open_store

NAME, READINGS, LABS = "trial", "readings:0", "labs:0"
CHECKPOINT_EVERY = 12
"""Steps. A kill loses up to so many."""

Record = namedtuple("Record", "key value offset timestamp")


class Crashed(Exception):
    """The sensor has stopped with an error."""


class Topics:
    """Stands in for the broker, the consumer and the producer."""

    def __init__(self):
        self.records = {LABS: [], READINGS: []}
        self.positions, self.ended, self.estimates = {}, {}, []

    def append(self, source, value, time):
        records = self.records[source]
        records.append(Record(None, value, len(records), round(time * 1000)))

    def is_stuck(self, source):
        return False

    def send(self, topic, key, values, *, essential=True):
        if topic == "estimates":
            self.estimates += map(json.loads, values)


class Scorer:
    """One sensor. A retraining takes one step, so a kill can come in the middle of it."""

    def __init__(self, folder, settings, history):
        self.topics, self.settings = Topics(), settings
        self._folder, self._pipeline, self._request, self._steps = folder, None, None, 0
        history.to_csv(folder / "history.csv", index=False)

    @property
    def up(self):
        return self._pipeline is not None

    def start(self):
        """Returns why the start was refused, if it was."""
        path, topics = self._folder / "softsensor.yaml", self.topics
        names = {name: name for name in ("readings", "labs", "estimates")}
        sensor = {"history": "history.csv", "topics": names} | self.settings
        path.write_text(json.dumps({"sensors": {NAME: sensor}}), "utf-8")
        try:
            self.config = config = load_config(path)
        except SoftSensorError as error:
            return str(error)
        own, self._store = config.sensors[NAME], open_store(config, NAME)
        assert self._store.database.claim(0)
        self._store.configure(Configured.of(own))
        try:
            engine, stream = start(own, self._store, lambda _: nullcontext(lambda share: None))
        except SoftSensorError as error:
            self._store.database.release()
            return str(error)
        self._store.save(Checkpoint(engine.snapshot(), stream))
        self._pipeline = Pipeline(own, self._store, engine, stream, topics, Limits())
        self._router = Router([self._pipeline], ReadingDecoder)
        for source, records in topics.records.items():
            topics.positions[source] = self._router.connect(source, len(records)) or 0
        return None

    def stop(self):
        if self.up:
            self.checkpoint()
        self.kill()

    def kill(self):
        if self.up:
            self._store.database.release()
        self._pipeline = self._request = None

    def withdraw(self, sampled):
        self.obey(Command("withdraw", sampled=sampled))

    def obey(self, action):
        """Whether a command was carried out: by the scorer, or on the store if it is stopped."""
        if self.up:
            answer = self._pipeline.obey(action)
            self.checkpoint()
            return answer.done
        try:
            command(self.config, NAME, action)
        except SoftSensorError:
            return False
        return True

    @property
    def retraining(self):
        return self._request is not None

    def step(self, now):
        """Read all that has come, and score all that is ready."""
        pipeline, topics = self._pipeline, self.topics
        for source, records in topics.records.items():
            if unread := records[topics.positions[source] :]:
                self._router.take(source, unread, now)
            topics.positions[source], topics.ended[source] = len(records), now
        if request := self._request:
            self._request = None
            pipeline.deliver(retrain(request, InProcess()))
            self.checkpoint()
        while (release := pipeline.score(topics, now, None, self._ask)) and release.more:
            pass
        self._ask(pipeline)
        self._steps += 1
        if pipeline.failure or self._steps % CHECKPOINT_EVERY == 0:
            self.checkpoint()

    def _ask(self, pipeline):
        if not self._request and pipeline.is_due():
            self._request = pipeline.request_retraining()

    def checkpoint(self):
        taken = self._pipeline.checkpoint(self.topics.positions)
        if self._pipeline.failure:
            raise Crashed(self._pipeline.failure)
        taken[0]()

    def lab_states(self):
        """By sampling time."""
        entries = self._pipeline.engine.lab_entries if self.up else ()
        return {entry.sampled: str(entry.state) for entry in entries}

    def decisions(self):
        return [(one.time, f"{one.trigger}: {one}") for one in self._store.decisions()]
