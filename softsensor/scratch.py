"""Locks that end with their process, and temporary files that a later run removes after a kill.

Whoever makes a temporary file or folder locks it before putting anything in it. So one that is
not empty, and not locked, has been abandoned.
"""

import fcntl
import os
import shutil
import stat
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_MARK = ".softsensor-temporary"  # tells our folders from a user's that have a similar name


@contextmanager
def opened(path: Path, flags: int = 0) -> Iterator[int]:
    """A descriptor of a file or folder. It follows no link, and waits for no pipe."""
    descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | flags, 0o600)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def lock(descriptor: int, timeout: float = 0) -> bool:
    """Lock a file until it is closed. Returns False if another still holds it."""
    deadline = time.monotonic() + timeout
    while True:
        with suppress(BlockingIOError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
        if time.monotonic() >= deadline:
            return False
        time.sleep(0.02)


def remove_abandoned(folder: Path, pattern: str) -> None:
    """Remove this user's temporary files and folders that no process holds any more."""
    for path in folder.glob(pattern):
        with suppress(OSError), opened(path) as descriptor:
            found = os.fstat(descriptor)
            if found.st_uid != os.geteuid():
                continue
            if stat.S_ISDIR(found.st_mode):
                if (path / _MARK).exists() and lock(descriptor):
                    shutil.rmtree(path)
            elif path.suffix == ".partial":
                begun = found.st_size or time.time() - found.st_mtime > 60
                if begun and lock(descriptor):
                    path.unlink()


@contextmanager
def temporary_folder(purpose: str) -> Iterator[tuple[Path, int]]:
    """A folder that only this user can enter, and its lock, which a child process may inherit."""
    remove_abandoned(Path(tempfile.gettempdir()), "softsensor-*")
    (folder := Path(tempfile.mkdtemp(prefix=f"softsensor-{purpose}-"))).chmod(0o700)
    with opened(folder) as descriptor:
        try:
            with suppress(OSError):  # where there are no locks, it stays unmarked
                lock(descriptor)
                (folder / _MARK).touch()
            yield folder, descriptor
        finally:
            shutil.rmtree(folder, ignore_errors=True)
