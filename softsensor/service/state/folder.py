"""Only a state's owner reads or writes it. So root becomes that user before it changes anything."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from softsensor.errors import SoftSensorError

COMMANDS = "commands"
_SUFFIXES = (".sqlite", ".sqlite-journal", ".lock", ".turn")


def owner_if_root(database: Path) -> os.stat_result | None:
    """If this process is root's and the state is not: the status that names its user and group."""
    found = next((path.stat() for path in (database, database.parent) if path.exists()), None)
    return found if found and found.st_uid and not os.geteuid() else None


def become_owner(database: Path) -> None:
    """For the rest of this process, so that root leaves no file that the owner cannot use."""
    if owner := owner_if_root(database):
        os.setgroups([])
        os.setgid(owner.st_gid)
        os.setuid(owner.st_uid)


def make_private(database: Path) -> None:
    """Close a sensor's files to other users, and their folder too unless it has other uses."""
    folder = database.parent
    modes = {database.with_suffix(suffix): 0o600 for suffix in _SUFFIXES}
    modes[folder / COMMANDS] = 0o700
    only_state = all(path in modes or path.suffix in _SUFFIXES for path in folder.iterdir())
    if only_state and not folder.stat().st_mode & stat.S_ISVTX:
        modes[folder] = 0o700
    for path, mode in modes.items():
        with suppress(OSError):  # it is not there yet, or is another user's, as a volume may be
            path.chmod(mode)


def chown_advice(folder: Path) -> str:
    return (
        f"run this as the scorer's user, or give that user the state: sudo chown -R USER {folder}"
    )


@contextmanager
def explained(folder: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, SoftSensorError) as error:
        if isinstance(denied := error.__cause__ or error, PermissionError):
            raise SoftSensorError(
                f"cannot use the state: {denied}; {chown_advice(folder)}"
            ) from None
        raise
