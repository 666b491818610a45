"""One sensor's state in an SQLite file, which others may read while the scorer writes it.

All the SQL is here. Another database would offer the same two classes.
"""

import json
import sqlite3
from collections.abc import Collection, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from math import inf
from pathlib import Path

from filelock import FileLock, Timeout

from softsensor.errors import SoftSensorError
from softsensor.service.state.folder import chown_advice, explained, make_private

TURN_SECONDS = 300
_SYSTEM_ERRORS = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_BUSY)
_ACCESS_ERRORS = (sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_READONLY)


class UnusableState(SoftSensorError):
    """One sensor's state is damaged or out of reach. Those of the others may be sound."""


class Tables:
    """Within one transaction: blobs by kind and number, and lab entries by a key of their own."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        self.version = int(db.execute("PRAGMA user_version").fetchone()[0])
        """Of the stored format, or 0 if nothing is stored."""

    def reset(self, version: int, keep: Collection[str] = ()) -> None:
        """Empty the tables, but for the blobs of some kinds."""
        for statement in (
            "CREATE TABLE IF NOT EXISTS parts (kind TEXT, number INTEGER, until REAL, data BLOB,"
            " PRIMARY KEY (kind, number))",
            "CREATE TABLE IF NOT EXISTS labs (sampled INTEGER PRIMARY KEY, entry TEXT)",
            f"PRAGMA user_version = {version:d}",
            "DELETE FROM labs",
        ):
            self._db.execute(statement)
        query = "DELETE FROM parts WHERE kind NOT IN (SELECT value FROM json_each(?))"
        self._db.execute(query, (json.dumps(list(keep)),))

    def put(self, kind: str, number: int, data: bytes, until: float = inf) -> None:
        """`until` is the time of the blob's last row."""
        self._db.execute("REPLACE INTO parts VALUES (?, ?, ?, ?)", (kind, number, until, data))

    def fetch(self, kind: str, since: float = -inf) -> list[bytes]:
        query = "SELECT data FROM parts WHERE kind = ? AND until >= ? ORDER BY number"
        return [data for (data,) in self._db.execute(query, (kind, since))]

    def last(self, kind: str, under: int = 0) -> tuple[int, bytes | None]:
        """The last blob's number, and its data if that is `under` so many bytes."""
        query = (
            "SELECT number, CASE WHEN length(data) < ? THEN data END FROM parts WHERE kind = ?"
            " ORDER BY number DESC LIMIT 1"
        )
        return self._db.execute(query, (under, kind)).fetchone() or (0, None)

    def delete(self, kind: str, first: float = -inf, last: float = inf) -> None:
        query = "DELETE FROM parts WHERE kind = ? AND number BETWEEN ? AND ?"
        self._db.execute(query, (kind, first, last))

    def trim(self, kind: str, before: float, least: int, most: int) -> None:
        """Drop the blobs that end before a time, yet keep between `least` and `most` bytes."""
        self._db.execute(
            "DELETE FROM parts WHERE kind = ?1 AND number IN (SELECT number FROM ("
            " SELECT number, until, sum(length(data)) OVER (ORDER BY number DESC) - length(data)"
            " AS later FROM parts WHERE kind = ?1)"
            " WHERE (later > ?2 AND until < ?3) OR later > ?4)",
            (kind, least, before, most),
        )

    def labs(self) -> list[str]:
        return [entry for (entry,) in self._db.execute("SELECT entry FROM labs ORDER BY sampled")]

    def change_labs(self, gone: list[int], new: Mapping[int, str]) -> None:
        # Two statements: each would wait its turn for the interpreter, behind the scoring loop.
        query = "DELETE FROM labs WHERE sampled IN (SELECT value FROM json_each(?))"
        self._db.execute(query, (json.dumps(gone),))
        query = "REPLACE INTO labs SELECT CAST(key AS INTEGER), value FROM json_each(?)"
        self._db.execute(query, (json.dumps(new),))


class Database:
    """Each transaction opens the file anew, so hundreds of sensors hold only their locks open."""

    def __init__(self, folder: Path, name: str) -> None:
        self.name, self.folder, self.path = name, folder, folder / f"{name}.sqlite"
        self._claim = FileLock(folder / f"{name}.lock", mode=0o600, thread_local=False)

    def __str__(self) -> str:
        return str(self.path)

    def exists(self) -> bool:
        with explained(self.folder):
            return self.path.exists()

    @contextmanager
    def turn(self) -> Iterator[None]:
        """Held by a command while it writes. So a claim that is met in one's turn is a scorer's."""
        lock = FileLock(self.path.with_suffix(".turn"), TURN_SECONDS, mode=0o600)
        try:
            with explained(self.folder), lock:
                yield
        except Timeout:
            raise SoftSensorError(f"a command is still changing {self}; let it end") from None

    def claim(self, timeout: float) -> bool:
        """Become the one writer, until `release` or the end of this process."""
        with explained(self.folder), suppress(Timeout):
            self._claim.acquire(timeout)
            make_private(self.path)
        return self._claim.is_locked

    def release(self) -> None:
        self._claim.release(force=True)

    def connect(self) -> sqlite3.Connection:
        return sqlite3.connect(self.path, timeout=600, isolation_level=None)

    @contextmanager
    def transaction(self, *, write: bool) -> Iterator[Tables]:
        """A reader holds up the writer, so it should fetch what it needs and unpack it later."""
        try:
            if write and not self.path.exists():
                self.path.touch(0o600)  # SQLite would follow the umask. Its journal follows this
            with closing(self.connect()) as db:
                db.execute("BEGIN IMMEDIATE" if write else "BEGIN")
                yield Tables(db)
                db.execute("COMMIT")
        except (sqlite3.DatabaseError, OSError) as error:
            code = getattr(error, "sqlite_errorcode", 0) & 0xFF
            cannot = (
                f"cannot {'write' if write else 'read'} {self} ({error}). What it holds is unharmed"
            )
            if code in _SYSTEM_ERRORS:
                raise SoftSensorError(
                    f"{cannot}; check the disk's free space, and start again"
                ) from error
            raise UnusableState(
                f"{cannot}; {chown_advice(self.folder)}"
                if code in _ACCESS_ERRORS or isinstance(error, OSError)
                else f"the state in {self} is damaged ({error}); restore it from a backup, or move "
                "it away to start again from the history"
            ) from error
