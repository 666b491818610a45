"""A sensor's state on disk: one SQLite file, which others may read while the scorer writes it."""

import json
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from math import inf
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from filelock import FileLock, Timeout

from softsensor.errors import SoftSensorError
from softsensor.formats.storage.codec import pack, unpack
from softsensor.formats.config.schema import Config
from softsensor.sensor.state import Checkpoint, SensorState
from softsensor.sensor.engine import Engine
from softsensor.sensor.history.rows import History, join_rows
from softsensor.sensor.inputs.validation import InputProfile
from softsensor.sensor.alignment.merger import MergerState
from softsensor.sensor.lifecycle.model import Model
from softsensor.sensor.records import Decision, Estimates, LabEntry
from softsensor.arrays import Rows
from softsensor.sensor.settings import SensorSettings

VERSION = 1
BLOCK_BYTES = 32_000
"""New rows join the last block until it is this large, so that a restart reads few blocks."""
PUBLISHED_SECONDS = 90 * 86400
PUBLISHED_BYTES = (2**20, 100 * 2**20)
"""The log of estimates keeps the first amount whatever its age, and never more than the second."""
DECISIONS = 2000

_SCHEMA = (
    "CREATE TABLE parts (kind TEXT, number INTEGER, until REAL, data BLOB,"
    " PRIMARY KEY (kind, number))",
    "CREATE TABLE labs (sampled INTEGER PRIMARY KEY, entry TEXT)",
    f"PRAGMA user_version = {VERSION}",
)

T = TypeVar("T")
Timed = TypeVar("Timed", History, Rows, Estimates)


@dataclass
class StreamState:
    """Where a sensor is in its topics."""

    target: str
    merger: MergerState
    timezone: str | None
    zoned: bool | None  # whether its times are known to be UTC; None before the first one
    grid: float | None = None
    offsets: dict[str, int] = field(default_factory=dict)  # the next to read, by topic:partition
    rejected: dict[str, int] = field(default_factory=dict)
    gaps: int = 0


class Store:
    """Each call opens the file anew, so hundreds of sensors hold no more than their locks open."""

    def __init__(self, folder: Path, name: str) -> None:
        self.name, self.path = name, folder / f"{name}.sqlite"
        self._lock = FileLock(folder / f"{name}.lock", thread_local=False)

    def claim(self, timeout: float) -> bool:
        """Become the one writer, until `release` or the end of this process."""
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self._lock.acquire(timeout=timeout)
        except Timeout:
            return False
        except OSError as error:
            raise SoftSensorError(f"cannot use the state folder: {error}") from error
        return True

    def release(self) -> None:
        self._lock.release()

    @contextmanager
    def _transaction(self, *, write: bool) -> Iterator[sqlite3.Connection]:
        """A reader holds up the writer, so it should fetch what it needs and unpack it later."""
        with (
            self._explained("write" if write else "read"),
            closing(sqlite3.connect(self.path, timeout=600, isolation_level=None)) as db,
        ):
            db.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            if (version := _version(db)) > VERSION:
                raise SoftSensorError(
                    f"has format version {version}, and this release reads up to {VERSION}; "
                    "upgrade softsensor"
                )
            yield db
            db.execute("COMMIT")

    @contextmanager
    def _explained(self, verb: str) -> Iterator[None]:
        try:
            yield
        except SoftSensorError as error:
            raise SoftSensorError(f"the state in {self.path} {error}") from error
        except (sqlite3.DatabaseError, msgspec.ValidationError, ValueError) as error:
            if getattr(error, "sqlite_errorcode", 0) & 0xFF in (
                sqlite3.SQLITE_FULL,
                sqlite3.SQLITE_IOERR,
                sqlite3.SQLITE_CANTOPEN,
                sqlite3.SQLITE_READONLY,
                sqlite3.SQLITE_BUSY,
            ):
                raise SoftSensorError(
                    f"cannot {verb} {self.path} ({error}). What it holds "
                    "is unharmed; check the disk's free space and the permissions, and start again"
                ) from error
            raise SoftSensorError(
                f"the state in {self.path} is damaged ({error}); restore it from a backup, or move "
                "it away to start again from the history"
            ) from error

    def save(
        self,
        changes: Checkpoint,
        stream: StreamState | None = None,
        published: Estimates | None = None,
        *,
        afresh: bool = False,
    ) -> None:
        """All of it, or none of it. `afresh` forgets whatever was stored before."""
        with self._transaction(write=True) as db:
            if not _version(db):
                for statement in _SCHEMA:
                    db.execute(statement)
            if afresh:
                db.execute("DELETE FROM parts")
                db.execute("DELETE FROM labs")
            latest = {"state": changes.state, "profile": changes.profile, "stream": stream}
            for kind, value in latest.items():
                if value is not None:
                    _put(db, kind, 0, value)
            _extend(db, "rows", changes.rows, join_rows, whole=changes.all_rows)
            _extend(db, "raw", changes.raw, join_rows, whole=changes.all_raw)
            if published and _extend(db, "published", published, Estimates.join):
                _trim_published(db, float(published.times[-1]))
            _save_labs(db, changes.labs, changes.labs_from)
            for model in changes.models:
                _put(db, "model", model.version, model)
            db.execute(
                "DELETE FROM parts WHERE kind = 'model'"
                " AND number NOT IN (SELECT value FROM json_each(?))",
                (json.dumps(changes.kept),),
            )
            for decision in changes.decisions:
                number = _last(db, "decision")[0] + 1
                _put(db, "decision", number, decision)
                db.execute(
                    "DELETE FROM parts WHERE kind = 'decision' AND number <= ?",
                    (number - DECISIONS,),
                )

    def load(self) -> tuple[Checkpoint, StreamState] | None:
        """All checkpoints added up, or None if there are none."""
        if not self.path.exists():
            return None
        with self._transaction(write=False) as db:
            if not _version(db):
                return None
            kinds = ("state", "stream", "rows", "raw", "profile", "model")
            parts = {kind: _fetch(db, kind) for kind in kinds}
            entries = db.execute("SELECT entry FROM labs ORDER BY sampled").fetchall()

        def get(kind: str, of: type[T]) -> list[T]:
            return [unpack(data, of) for data in parts[kind]]

        with self._explained("read"):
            (state,), (stream,) = get("state", SensorState), get("stream", StreamState)
            rows, raw = get("rows", History), get("raw", Rows)
            profile, models = get("profile", InputProfile), get("model", Model)
            labs = msgspec.convert([json.loads(text) for (text,) in entries], list[LabEntry])
            if state.roster.champion not in [0, *(model.version for model in models)]:
                raise ValueError("its model is missing")
        stored = Checkpoint(
            state=state,
            rows=join_rows(rows) if rows else None,
            all_rows=True,
            raw=join_rows(raw) if raw else None,
            all_raw=True,
            profile=profile[0] if profile else None,
            labs=labs,
            labs_from=-inf,
            models=models,
            kept=[model.version for model in models],
            decisions=[],
        )
        return stored, stream

    def read(self, kind: str, of: type[T], since: float = -inf) -> list[T]:
        """The stored parts of one kind, oldest first."""
        parts = None
        if self.path.exists():
            with self._transaction(write=False) as db:
                parts = _fetch(db, kind, since) if _version(db) else None
        if parts is None:
            raise self.missing()
        with self._explained("read"):
            return [unpack(data, of) for data in parts]

    def missing(self) -> SoftSensorError:
        return SoftSensorError(
            f"the sensor {self.name} has no state in {self.path.parent} yet; run `softsensor serve`"
        )


def _version(db: sqlite3.Connection) -> int:
    return int(db.execute("PRAGMA user_version").fetchone()[0])


def _put(db: sqlite3.Connection, kind: str, number: int, value: Any, until: float = inf) -> None:
    db.execute("REPLACE INTO parts VALUES (?, ?, ?, ?)", (kind, number, until, pack(value)))


def _fetch(db: sqlite3.Connection, kind: str, since: float = -inf) -> list[bytes]:
    query = "SELECT data FROM parts WHERE kind = ? AND until >= ? ORDER BY number"
    return [data for (data,) in db.execute(query, (kind, since))]


def _last(db: sqlite3.Connection, kind: str) -> tuple[int, bytes | None]:
    """The last part's number and, if it is small, its data."""
    query = (
        "SELECT number, CASE WHEN length(data) < ? THEN data END FROM parts WHERE kind = ?"
        " ORDER BY number DESC LIMIT 1"
    )
    return db.execute(query, (BLOCK_BYTES, kind)).fetchone() or (0, None)


def _extend(
    db: sqlite3.Connection,
    kind: str,
    rows: Timed | None,
    join: Callable[[Sequence[Timed]], Timed],
    *,
    whole: bool = False,
) -> bool:
    """Returns whether the rows began a new block."""
    if whole:
        db.execute("DELETE FROM parts WHERE kind = ?", (kind,))
    if not rows:
        return False
    number, small = _last(db, kind)
    if small:
        rows = join([unpack(small, type(rows)), rows])
    _put(db, kind, number + (not small), rows, float(rows.times[-1]))
    return not small


def _trim_published(db: sqlite3.Connection, now: float) -> None:
    db.execute(
        "DELETE FROM parts WHERE kind = 'published' AND number IN (SELECT number FROM ("
        " SELECT number, until, sum(length(data)) OVER (ORDER BY number DESC) - length(data)"
        " AS later FROM parts WHERE kind = 'published')"
        " WHERE (later > ? AND until < ?) OR later > ?)",
        (PUBLISHED_BYTES[0], now - PUBLISHED_SECONDS, PUBLISHED_BYTES[1]),
    )


def _save_labs(db: sqlite3.Connection, labs: list[LabEntry], first: float) -> None:
    # One statement: each would wait its turn for the interpreter, behind the scoring loop.
    entries = {round(lab.sampled * 1e6): json.dumps(msgspec.to_builtins(lab)) for lab in labs}
    db.execute(
        "REPLACE INTO labs SELECT CAST(key AS INTEGER), value FROM json_each(?)",
        (json.dumps(entries),),
    )
    db.execute("DELETE FROM labs WHERE sampled < round(?)", (first * 1e6,))


def restore(settings: SensorSettings, stored: Checkpoint) -> Engine:
    """Inputs that were taken from the history stay as they were found then."""
    inputs = settings.inputs or stored.state.settings.inputs
    inputs = tuple(tag for tag in inputs if tag != settings.target)
    return Engine.restore(settings.model_copy(update={"inputs": inputs}), stored)


def open_sensor(config: Config, name: str) -> Engine:
    """A copy of a sensor, as of its last checkpoint."""
    store = Store(config.state, name)
    if (loaded := store.load()) is None:
        raise store.missing()
    return restore(config.sensors[name].settings, loaded[0])


def decisions(config: Config, name: str) -> list[Decision]:
    """The latest decisions about a sensor's models, oldest first."""
    return Store(config.state, name).read("decision", Decision)


def published(config: Config, name: str, since: float, until: float = inf) -> Estimates:
    """The estimates that the broker acknowledged, from one time to another, both included."""
    log = Estimates.join(Store(config.state, name).read("published", Estimates, since))
    part = slice(log.times.searchsorted(since), log.times.searchsorted(until, side="right"))
    return Estimates(**{name: column[part] for name, column in vars(log).items()})
