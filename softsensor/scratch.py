"""Temporary folders that a later run removes after a kill.

Each is locked, and then marked as ours. So one that is marked, and not locked, has been abandoned.
"""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

_LOCK, _MARK = ".lock", ".softsensor-temporary"


@contextmanager
def temporary_folder(purpose: str, within: Path | None = None) -> Iterator[Path]:
    """A folder that only this user can enter. One `within` a user's own folder is hidden."""
    parent = within or Path(tempfile.gettempdir())
    for mark in parent.glob(f"*softsensor-*/{_MARK}"):
        with suppress(OSError):  # it is in use, or another user's
            FileLock(mark.with_name(_LOCK)).acquire(timeout=0).lock.release()
            shutil.rmtree(mark.parent)
    folder = Path(tempfile.mkdtemp("", f"{'.' if within else ''}softsensor-{purpose}-", parent))
    try:
        with FileLock(folder / _LOCK, thread_local=False):
            (folder / _MARK).touch()
            yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)
