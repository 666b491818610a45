"""Writes a file whole or not at all."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from softsensor.errors import SoftSensorError
from softsensor.scratch import lock, remove_abandoned

PARTIAL = ".softsensor-*.partial"


@contextmanager
def replacing(path: Path, *, private: bool = False) -> Iterator[BinaryIO]:
    """A file to write, which takes the place of `path` only once it is complete and on disk.

    It keeps the permissions of the one that it replaces. A new `private` one is only its owner's.
    """
    real = path.resolve()
    partial = real.with_name(PARTIAL.replace("*", secrets.token_hex(8)))
    try:
        remove_abandoned(real.parent, PARTIAL)
        mode = real.stat().st_mode & 0o7777 if real.exists() else 0o600 if private else None
        descriptor = os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode or 0o666)
        with os.fdopen(descriptor, "wb") as file:
            with suppress(OSError):  # not every network share has locks
                lock(descriptor)
            if mode:
                os.fchmod(descriptor, mode)
            yield file
            file.flush()
            os.fsync(descriptor)
            partial.replace(real)
    except OSError as error:
        raise SoftSensorError(f"cannot write {path}: {error.strerror or error}") from error
    finally:
        partial.unlink(missing_ok=True)
