"""Keeps a sensor's files private to their owner, and usable by that owner whoever else came by.

Root gives the owner whatever it makes. The owner replaces whatever it finds that it cannot use.
"""

import fcntl
import os
import secrets
import shutil
import stat
import struct
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from hashlib import sha256
from pathlib import Path

from softsensor.errors import SoftSensorError
from softsensor.formats.atomic import PARTIAL, replacing
from softsensor.scratch import lock, opened, remove_abandoned

COMMANDS = "commands"
NOT_OWNER = "run this as its owner, or give it to the scorer's user with chown"


class Folder:
    """The state folder, as one sensor uses it."""

    def __init__(self, database: Path) -> None:
        self.path, self._database = database.parent, database

    @contextmanager
    def explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            advice = f"; {NOT_OWNER}" * isinstance(error, PermissionError)
            raise SoftSensorError(f"cannot use the state folder: {error}{advice}") from error

    def _owner(self) -> tuple[int, int]:
        """The folder's user and group. If others can write to it, then the database's."""
        found = self.path.stat()
        if found.st_mode & 0o022:
            if self._database.exists() and self._database.stat().st_uid:
                found = self._database.stat()
            elif os.geteuid():
                return os.geteuid(), os.getegid()
        return found.st_uid, found.st_gid

    @property
    def _is_ours(self) -> bool:
        return os.geteuid() in (0, self._owner()[0])

    def _check_owner(self) -> None:
        if not self._is_ours:
            raise PermissionError(f"it belongs to user {self._owner()[0]}")

    def give(self, descriptor: int, owner: tuple[int, int] | None = None) -> None:
        """Make an open file or folder the owner's alone, as far as this user may."""
        found = os.fstat(descriptor)
        folder = stat.S_ISDIR(found.st_mode)
        if folder or found.st_nlink == 1:  # a hard link could be to any file at all
            with suppress(OSError):
                os.fchmod(descriptor, 0o700 if folder else 0o600)
                if not os.geteuid():
                    os.fchown(descriptor, *(owner or self._owner()))

    def _secure(self, path: Path, flags: int = 0) -> None:
        with suppress(OSError), opened(path, flags) as descriptor:
            self.give(descriptor)

    def _make(self, path: Path) -> None:
        """A new folder that root makes goes to the owner of the one above."""
        if not path.exists():
            self._make(path.parent)
            path.mkdir(0o700, exist_ok=True)
            with opened(path) as descriptor:
                self.give(descriptor, ((above := path.parent.stat()).st_uid, above.st_gid))

    @contextmanager
    def _alone(self) -> Iterator[None]:
        """So that two processes do not both replace one file, or both give up one lock."""
        with opened(self.path.resolve()) as descriptor:
            lock(descriptor, timeout=10)
            yield

    def lock(self, purpose: str, timeout: float) -> ExitStack | None:
        """One of the sensor's locks, held until it is closed, or None if another holds it.

        It is a byte of the folder itself, since a lock file could be removed or change hands.
        """
        byte = int.from_bytes(sha256(f"{purpose} {self._database.name}".encode()).digest()[:7])
        deadline = time.monotonic() + timeout
        with self.explained():
            self._make(self.path)
            while True:
                with self._alone(), ExitStack() as held:
                    folder = held.enter_context(opened(self.path.resolve()))
                    # A folder takes only shared locks, so take one and look for any other.
                    _fcntl(folder, fcntl.F_OFD_SETLK, fcntl.F_RDLCK, byte)
                    alone = _fcntl(folder, fcntl.F_OFD_GETLK, fcntl.F_WRLCK, byte) == fcntl.F_UNLCK
                    if alone and not (purpose == "claim" and self._held_by_first_release()):
                        return held.pop_all()
                if time.monotonic() >= deadline:
                    return None
                time.sleep(0.02)

    def _held_by_first_release(self) -> bool:
        with suppress(OSError), opened(self._database.with_suffix(".lock")) as descriptor:
            return not lock(descriptor)
        return False

    def commands(self) -> Path:
        with self.explained(), self._alone():
            self._check_owner()
            path = self.path / COMMANDS
            _set_aside_unless(path, stat.S_IFDIR, os.R_OK | os.W_OK | os.X_OK)
            path.mkdir(0o700, exist_ok=True)
            self._secure(path)
        return path

    def tidy(self) -> None:
        """For the sensor's one writer: close what an earlier release or another user left open."""
        with self.explained():
            if not self._is_ours:
                return
            found = self.path.stat()
            if found.st_mode & 0o077 and found.st_uid == self._owner()[0]:
                others = (p for p in self.path.glob("*/") if not p.name.startswith(COMMANDS))
                # Others may depend on a folder that holds more than state, as /tmp or /srv does.
                if not (found.st_mode & stat.S_ISVTX or {p.name for p in others} - {"lost+found"}):
                    self._secure(self.path.resolve())
            self.mend(thoroughly=True)
            self._secure(self._database.with_suffix(".lock"))
            self.commands()
            remove_abandoned(self.path, PARTIAL)

    def prepare(self) -> None:
        """Before a write. SQLite would make the file by the umask; its journal follows the file."""
        self._check_owner()
        self._secure(self._database, os.O_CREAT | os.O_EXCL)

    def mend(self, *, thoroughly: bool = False) -> None:
        """Take over a database or journal that is another user's, if that stands in the way."""
        journal = self._database.with_name(f"{self._database.name}-journal")
        for path in (self._database, journal):
            if os.path.lexists(path) and (thoroughly or not _may(path, os.R_OK | os.W_OK)):
                with suppress(FileNotFoundError), self._alone():
                    if self._is_ours:
                        self._take_over(path, path == journal)

    def _take_over(self, path: Path, is_journal: bool) -> None:
        if is_journal and _may(self._database, os.W_OK):
            _set_aside_unless(path, stat.S_IFREG, os.R_OK)  # SQLite did not write such a one
        found, user = path.lstat(), os.geteuid()
        if user not in (0, found.st_uid) and stat.S_ISREG(found.st_mode) and _may(path, os.R_OK):
            with path.open("rb") as theirs, replacing(path) as ours:
                shutil.copyfileobj(theirs, ours)
        self._secure(path)


def _fcntl(descriptor: int, request: int, kind: int, byte: int) -> int:
    layout = struct.Struct("hhqqi4x")  # Linux's struct flock
    return int(layout.unpack(fcntl.fcntl(descriptor, request, layout.pack(kind, 0, byte, 1, 0)))[0])


def _may(path: Path, use: int) -> bool:
    return os.access(path, use, effective_ids=True)


def _set_aside_unless(path: Path, kind: int, use: int) -> None:
    """The folder's owner can rename what it can neither open nor empty."""
    with suppress(FileNotFoundError):
        if stat.S_IFMT(path.lstat().st_mode) != kind or not _may(path, use):
            path.rename(path.with_name(f"{path.name}.{secrets.token_hex(4)}.unusable"))
