"""What is stored of a sensor, whatever the database: its checkpoint, two logs and its audit."""

import json
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import pairwise
from math import inf
from typing import Any, TypeVar
from zoneinfo import ZoneInfo

import msgspec
import numpy as np
from crc32c import crc32c

from softsensor.arrays import Rows
from softsensor.errors import SoftSensorError
from softsensor.formats.config.schema import Config
from softsensor.formats.storage import codec
from softsensor.formats.storage.migrations import VERSION
from softsensor.formats.times import format_time
from softsensor.models.dynamic.data import Examples
from softsensor.sensor.alignment.state import MergerState
from softsensor.sensor.events import Events
from softsensor.sensor.history.buffer import CleanedRows, Table, join_rows
from softsensor.sensor.lifecycle.model import Model
from softsensor.sensor.records import Decision, Estimates, LabEntry
from softsensor.sensor.settings import SensorSettings
from softsensor.sensor.state import Snapshot
from softsensor.service.state import audit
from softsensor.service.state.audit import Change, Configured
from softsensor.service.state.sqlite import Database, Tables

BLOCK_BYTES = 32_000
"""New rows join the last block until it is this large, so that a restart reads few blocks."""
PUBLISHED_SECONDS = 90 * 86400
PUBLISHED_BYTES = (2**20, 100 * 2**20)
"""The log of estimates keeps the first amount whatever its age, and never more than the second."""
DECISIONS = 2000
_LOGS = ("published", "decision")  # each blob in these is migrated on its own, when it is read
_AUDIT = ("audit", "configured")  # so is each in these, which are never emptied or trimmed

T = TypeVar("T")
Blocks = TypeVar("Blocks", CleanedRows, Rows, Examples, Estimates)


@dataclass
class StreamState:
    """Where a sensor is in its topics."""

    target: str
    merger: MergerState
    timezone: str | None
    zoned: bool | None  # whether its times are known to be UTC; None before the first one
    grid: float | None = None
    offsets: dict[str, int] = field(default_factory=dict)  # the next to read, by topic:partition
    rejected: dict[str, int] = field(default_factory=dict)  # messages, by reason
    gaps: int = 0  # messages that Kafka deleted before they were read

    @property
    def zone(self) -> ZoneInfo | None:
        return ZoneInfo(self.timezone) if self.timezone else None

    def moment(self, time: float) -> str:
        """As it is to be typed: on the plant's clock, so it is right even without its offset."""
        return format_time(time, self.zoned is not False, self.zone)


@dataclass(frozen=True)
class Checkpoint:
    """A sensor, and the place in its topics that goes with it."""

    snapshot: Snapshot
    stream: StreamState


@dataclass(frozen=True)
class _Stored:
    """Enough of a stored snapshot to tell what differs in the next, without holding its rows."""

    rows: tuple[int, ...] = (0,)
    raw: tuple[int, ...] = (0,)
    examples: tuple[int, ...] = (0,)
    profile: object = None
    labs: tuple[LabEntry, ...] = ()
    models: tuple[Model, ...] = ()
    settings: SensorSettings | None = None

    @classmethod
    def of(cls, snapshot: Snapshot) -> "_Stored":
        rows, raw = _fingerprint(snapshot.rows), _fingerprint(snapshot.raw)
        examples = _fingerprint(snapshot.examples) if snapshot.examples else (0,)
        parts = snapshot.profile, snapshot.labs, snapshot.models, snapshot.state.settings
        return cls(rows, raw, examples, *parts)


class Store:
    """It remembers what it last loaded or saved, and writes only what differs."""

    def __init__(
        self, database: Database, published_bytes: tuple[int, int] = PUBLISHED_BYTES
    ) -> None:
        self.name, self.database, self._published_bytes = database.name, database, published_bytes
        self._last: _Stored | None = None
        self._starting: tuple[Configured, str] | None = None

    def configure(self, configured: Configured, reason: str = "") -> None:
        """The sensor is being started with these settings. The next save audits what differs."""
        self._starting = configured, reason

    def save(
        self,
        checkpoint: Checkpoint,
        events: Events | None = None,
        changes: Sequence[Change] = (),
        *,
        afresh: bool = False,
    ) -> None:
        """All of it, or none of it. `events` go into the logs, which `afresh` empties first."""
        with self.database.transaction(write=True) as tables, self._named():
            codec.refuse_newer(tables.version)
            last = None if afresh or tables.version < VERSION else self._last
            if last is None:
                tables.reset(VERSION, keep=_AUDIT if afresh else _AUDIT + _LOGS)
            tables.put("stream", 0, codec.pack(checkpoint.stream))
            _save_snapshot(tables, checkpoint.snapshot, last or _Stored())
            if events:
                self._log(tables, events)
            if events and events.labs:
                changes = [*self._corrections(checkpoint.stream, events, changes), *changes]
            if self._starting:
                changes = [*self._settings_changes(tables, *self._starting), *changes]
            for change in changes:
                tables.put("audit", tables.last("audit")[0] + 1, codec.pack(change))
        self._last, self._starting = _Stored.of(checkpoint.snapshot), None

    def _corrections(
        self, stream: StreamState, events: Events, commanded: Sequence[Change]
    ) -> Iterator[Change]:
        """The lab's own changes of value: those that no command has accounted for."""
        known = {entry.sampled: entry for entry in (self._last or _Stored()).labs}
        told = {(change.subject, change.before, change.after) for change in commanded}
        now = commanded[0].time if commanded else time.time()
        for old, new in audit.revisions(known, events.labs):
            if old and (old.value, old.side) != (new.value, new.side):
                line = audit.lab_line(old, new, stream.moment)
                if line not in told:
                    yield Change(now, "the lab", "correction", "", *line)

    def _settings_changes(self, tables: Tables, new: Configured, reason: str) -> list[Change]:
        if stored := tables.fetch("configured"):
            lines = audit.differences(codec.unpack(stored[0], Configured).settings, new.settings)
        elif self._last and self._last.settings:  # version 1 stored only the engine's settings
            own = SensorSettings.model_fields.keys() - ({"inputs"} - new.settings.keys())
            lines = audit.differences(Configured.of(self._last.settings).settings, new.settings)
            lines = [line for line in lines if line[0].partition(".")[0] in own]
        else:
            lines = [("sensor", audit.NONE, "started")]
        tables.put("configured", 0, codec.pack(new))
        return [Change(time.time(), audit.present_user(), "settings", reason, *x) for x in lines]

    def _log(self, tables: Tables, events: Events) -> None:
        for sent in _rising(events.estimates):
            _forget_published(tables, float(sent.times[0]))
            if _extend(tables, "published", sent, Estimates.join, float(sent.times[-1])):
                tables.trim("published", sent.times[-1] - PUBLISHED_SECONDS, *self._published_bytes)
        for decision in events.decisions:
            number = tables.last("decision")[0] + 1
            tables.put("decision", number, codec.pack(decision))
            tables.delete("decision", last=number - DECISIONS)

    def load(self) -> Checkpoint | None:
        """The latest checkpoint, or None if there is none."""
        if not self.database.exists():
            return None
        with self.database.transaction(write=False) as tables, self._named():
            if not (version := tables.version):
                return None
            codec.refuse_newer(version)
            kinds = ("state", "stream", "rows", "raw", "examples", "profile", "model")
            blobs, labs = {kind: tables.fetch(kind) for kind in kinds}, tables.labs()
        with self._named(), codec.damage_explained():
            trees = {kind: [codec.read_tree(blob)[0] for blob in blobs[kind]] for kind in kinds}
            (state,), (stream,) = trees["state"], trees["stream"]
            snapshot = {
                "state": state,
                "rows": _joined(trees["rows"]),
                "raw": _joined(trees["raw"]),
                "profile": next(iter(trees["profile"]), None),
                "labs": [json.loads(entry) for entry in labs],
                "models": trees["model"],
                "examples": _joined(trees["examples"]),
            }
            found = codec.build({"snapshot": snapshot, "stream": stream}, version, Checkpoint)
            versions = [model.version for model in found.snapshot.models]
            if found.snapshot.state.registry.champion not in [0, *versions]:
                raise ValueError("its model is missing")
        self._last = _Stored.of(found.snapshot)
        return found

    def require(self) -> Checkpoint:
        if (checkpoint := self.load()) is None:
            raise self.missing()
        return checkpoint

    def decisions(self) -> list[Decision]:
        """The latest decisions about the sensor's models, oldest first."""
        return self._read("decision", Decision)

    def audit(self) -> list[Change]:
        """Every change by a person, by settings or by the lab's correction, oldest first."""
        return self._read("audit", Change)

    def configured(self) -> Configured | None:
        """What the sensor was last started with, if that is on record."""
        return next(iter(self._read("configured", Configured)), None)

    def published(self, since: float = -inf, until: float = inf) -> Estimates:
        """The estimates that the broker acknowledged, from one time to another, both included."""
        log = Estimates.join(self._read("published", Estimates, since))
        return log[log.times.searchsorted(since) : log.times.searchsorted(until, side="right")]

    def missing(self) -> SoftSensorError:
        return SoftSensorError(
            f"the sensor {self.name} has no state in {self.database} yet; run `softsensor serve`"
        )

    def _read(self, kind: str, of: type[T], since: float = -inf) -> list[T]:
        if not self.database.exists():
            raise self.missing()
        with self.database.transaction(write=False) as tables:
            blobs = tables.fetch(kind, since) if tables.version else []
        with self._named():
            return [codec.unpack(blob, of) for blob in blobs]

    @contextmanager
    def _named(self) -> Iterator[None]:
        try:
            yield
        except SoftSensorError as error:
            raise SoftSensorError(f"the state in {self.database} {error}") from error


def open_store(config: Config, name: str) -> Store:
    return Store(Database(config.state, name))


def _rising(sent: Estimates) -> list[Estimates]:
    """Split wherever the sensor's clock was set back."""
    cuts = [0, *(np.flatnonzero(np.diff(sent.times) <= 0) + 1).tolist(), len(sent)]
    return [sent[start:end] for start, end in pairwise(cuts) if end]


def _forget_published(tables: Tables, since: float) -> None:
    """The log's times must rise, so what was published by a clock that ran ahead leaves it."""
    if blobs := tables.fetch("published", since):
        first = tables.last("published")[0] - len(blobs) + 1
        tables.delete("published", first)
        log = codec.unpack(blobs[0], Estimates)
        if kept := log[: log.times.searchsorted(since)]:
            tables.put("published", first, codec.pack(kept), float(kept.times[-1]))


def _save_snapshot(tables: Tables, new: Snapshot, old: _Stored) -> None:
    tables.put("state", 0, codec.pack(new.state))
    _save_rows(tables, "rows", new.rows, old.rows)
    _save_rows(tables, "raw", new.raw, old.raw)
    if new.examples:
        _save_rows(tables, "examples", new.examples, old.examples)
    elif old.examples[0]:
        tables.delete("examples")
    if new.profile is not old.profile:
        tables.delete("profile")
        if new.profile:
            tables.put("profile", 0, codec.pack(new.profile))
    for model in _only_in(old.models, new.models):
        tables.delete("model", model.version, model.version)
    for model in _only_in(new.models, old.models):
        tables.put("model", model.version, codec.pack(model))
    if new.labs != old.labs:
        dropped, entered = _only_in(old.labs, new.labs), _only_in(new.labs, old.labs)
        texts = {_key(entry): json.dumps(msgspec.to_builtins(entry)) for entry in entered}
        tables.change_labs([_key(entry) for entry in dropped], texts)


def _key(entry: LabEntry) -> int:
    return round(entry.sampled * 1e6)


def _only_in(these: Sequence[T], others: Sequence[T]) -> list[T]:
    """Told apart by identity, since a record that changes is a new object."""
    known = set(map(id, others))
    return [one for one in these if id(one) not in known]


def _fingerprint(rows: Table) -> tuple[int, ...]:
    """How many rows there are, and a checksum of each column."""
    columns: list[Any] = [np.ravel(column).view(np.uint8) for column in vars(rows).values()]
    return len(rows), *(crc32c(column.data) for column in columns)


def _save_rows(tables: Tables, kind: str, new: Table, stored: tuple[int, ...]) -> None:
    """Appends the new rows if the stored ones still lead, and otherwise writes all."""
    if not (count := stored[0]) or _fingerprint(new[:count]) != stored:
        tables.delete(kind)
        tables.put(kind, 1, codec.pack(new))
    elif len(new) > count:
        _extend(tables, kind, new[count:], join_rows)


def _extend(
    tables: Tables,
    kind: str,
    rows: Blocks,
    join: Callable[[list[Blocks]], Blocks],
    until: float = inf,
) -> bool:
    """Returns whether the rows began a new block."""
    number, small = tables.last(kind, under=BLOCK_BYTES)
    if small:
        rows = join([codec.unpack(small, type(rows)), rows])
    tables.put(kind, number + (not small), codec.pack(rows), until)
    return not small


def _joined(blocks: list[dict[str, Any]]) -> dict[str, Any] | None:
    if not blocks:
        return None
    return {column: np.concatenate([block[column] for block in blocks]) for column in blocks[0]}
