"""Writes a file whole or not at all."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from softsensor.errors import SoftSensorError


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file to write, which takes the place of `path` only once it is complete and on disk."""
    real = path.resolve()
    partial = real.with_name(f".softsensor-{secrets.token_hex(8)}.partial")
    try:
        with partial.open("xb") as file:
            if real.exists():
                partial.chmod(real.stat().st_mode)
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(real)
    except OSError as error:
        raise SoftSensorError(f"cannot write {path}: {error.strerror or error}") from error
    finally:
        partial.unlink(missing_ok=True)
