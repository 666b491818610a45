"""Writes a file whole or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from softsensor.errors import SoftSensorError
from softsensor.scratch import temporary_folder


@contextmanager
def replacing(path: Path, *, private: bool = False) -> Iterator[BinaryIO]:
    """A file to write, which takes the place of `path` only once it is complete and on disk.

    It keeps the permissions of the one that it replaces. A new `private` one is only its owner's.
    """
    real = path.resolve()
    try:
        with temporary_folder("partial", within=real.parent) as folder:
            with (partial := folder / "file").open("xb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            if real.exists() or private:
                partial.chmod(real.stat().st_mode if real.exists() else 0o600)
            partial.replace(real)
    except OSError as error:
        raise SoftSensorError(f"cannot write {path}: {error.strerror or error}") from error
