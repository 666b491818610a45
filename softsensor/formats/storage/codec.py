"""Dataclasses as bytes: JSON, then the arrays that it refers to. Nothing in them can run."""

import json
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from math import prod
from typing import Any, TypeVar

import msgspec
import numpy as np
from pydantic import BaseModel

from softsensor.errors import SoftSensorError
from softsensor.formats.storage.migrations import VERSION, migrate
from softsensor.formats.storage.schema import check

MAGIC = b"softsensor\n"

T = TypeVar("T")


class _Header(msgspec.Struct):
    version: int
    checksum: int = 0  # CRC-32 of all that follows the header's line


def pack(value: object) -> bytes:
    """Three lines of text (a mark, a header and the JSON) and then the arrays' bytes."""
    arrays: list[bytes] = []
    size = 0

    def encode(item: Any) -> Any:
        nonlocal size
        if isinstance(item, np.ndarray):
            arrays.append(item.tobytes())
            size += item.nbytes
            return {"dtype": item.dtype.str, "shape": item.shape, "offset": size - item.nbytes}
        if isinstance(item, np.generic):
            return item.item()
        if isinstance(item, BaseModel):
            return item.model_dump(mode="json")
        raise NotImplementedError(f"cannot store {type(item).__name__}")

    # The standard library's JSON keeps NaN and infinity, which msgspec's would turn into null.
    text = json.dumps(msgspec.to_builtins(value, enc_hook=encode, str_keys=True))
    body = b"".join([text.encode(), b"\n", *arrays])
    return b"".join([MAGIC, msgspec.json.encode(_Header(VERSION, zlib.crc32(body))), b"\n", body])


def unpack(data: bytes, kind: type[T]) -> T:
    """Errors here read on from a name for the data, such as "the model file"."""
    return build(*read_tree(data), kind)


def read_tree(data: bytes) -> tuple[Any, int]:
    """What was stored, as dicts, lists and arrays, and its format version."""
    if not data.startswith(MAGIC):
        raise SoftSensorError("was not written by softsensor")

    def with_arrays(item: dict[str, Any]) -> Any:
        if item.keys() != {"dtype", "shape", "offset"} or not isinstance(item["dtype"], str):
            return item
        flat = np.frombuffer(data, item["dtype"], prod(item["shape"]), arrays_at + item["offset"])
        return flat.reshape(item["shape"]).copy()

    with damage_explained():
        body_at = data.index(b"\n", len(MAGIC)) + 1
        header = msgspec.json.decode(data[len(MAGIC) : body_at], type=_Header)
        refuse_newer(header.version)
        if zlib.crc32(memoryview(data)[body_at:]) != header.checksum:
            raise ValueError("its checksum does not match")
        arrays_at = data.index(b"\n", body_at) + 1
        return json.loads(data[body_at:arrays_at], object_hook=with_arrays), header.version


def build(tree: Any, version: int, kind: type[T]) -> T:
    """A stored tree, migrated to today's version and held to the schema."""

    def decode(wanted: Any, item: Any) -> Any:
        is_settings = isinstance(wanted, type) and issubclass(wanted, BaseModel)
        return wanted.model_validate(item) if is_settings else item

    with damage_explained():
        migrate(tree, version, kind.__name__)
        check(tree, kind.__name__)
        return msgspec.convert(tree, kind, dec_hook=decode, str_keys=True)


def refuse_newer(version: int) -> None:
    if version > VERSION:
        raise SoftSensorError(
            f"has format version {version}, and this release reads up to {VERSION}; "
            "upgrade softsensor"
        )


@contextmanager
def damage_explained() -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        raise SoftSensorError(f"is damaged ({error}); restore it from a backup") from error
