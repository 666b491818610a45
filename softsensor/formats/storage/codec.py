"""Dataclasses as bytes: JSON, then the arrays that it refers to. Nothing in them can run."""

import json
import zlib
from math import prod
from typing import Any, TypeVar, get_origin

import msgspec
import numpy as np
from pydantic import BaseModel

from softsensor.errors import SoftSensorError

FORMAT_VERSION = 1
MAGIC = b"softsensor\n"

T = TypeVar("T")


class _Header(msgspec.Struct):
    version: int
    checksum: int = 0  # CRC-32 of all that follows the header's line


class _Array(msgspec.Struct):
    dtype: str
    shape: tuple[int, ...]
    offset: int


def pack(value: object) -> bytes:
    """Three lines of text (a mark, a header and the JSON) and then the arrays' bytes."""
    arrays: list[bytes] = []
    size = 0

    def encode(item: Any) -> Any:
        nonlocal size
        if isinstance(item, np.ndarray):
            arrays.append(item.tobytes())
            size += item.nbytes
            return msgspec.to_builtins(_Array(item.dtype.str, item.shape, size - item.nbytes))
        if isinstance(item, np.generic):
            return item.item()
        if isinstance(item, BaseModel):
            return item.model_dump(mode="json", exclude_defaults=True)
        raise NotImplementedError(f"cannot store {type(item).__name__}")

    # The standard library's JSON keeps NaN and infinity, which msgspec's would turn into null.
    text = json.dumps(msgspec.to_builtins(value, enc_hook=encode, str_keys=True))
    body = b"".join([text.encode(), b"\n", *arrays])
    return b"".join(
        [MAGIC, msgspec.json.encode(_Header(FORMAT_VERSION, zlib.crc32(body))), b"\n", body]
    )


def unpack(data: bytes, kind: type[T]) -> T:
    """The error for bad data reads on from a name for it, such as "the model file"."""
    if not data.startswith(MAGIC):
        raise SoftSensorError("was not written by softsensor")

    def decode(wanted: Any, item: Any) -> Any:
        if isinstance(wanted, type) and issubclass(wanted, BaseModel):
            return wanted.model_validate(item)
        if (get_origin(wanted) or wanted) is not np.ndarray:
            raise NotImplementedError(f"cannot load {wanted}")
        array = msgspec.convert(item, _Array)
        flat = np.frombuffer(data, array.dtype, prod(array.shape), arrays_at + array.offset)
        return flat.reshape(array.shape).copy()

    try:
        body_at = data.index(b"\n", len(MAGIC)) + 1
        header = msgspec.json.decode(data[len(MAGIC) : body_at], type=_Header)
        if header.version > FORMAT_VERSION:
            raise SoftSensorError(
                f"has format version {header.version}, and this release reads up to "
                f"{FORMAT_VERSION}; upgrade softsensor"
            )
        if zlib.crc32(memoryview(data)[body_at:]) != header.checksum:
            raise ValueError("its checksum does not match")
        arrays_at = data.index(b"\n", body_at) + 1
        tree = json.loads(data[body_at:arrays_at])
        return msgspec.convert(tree, kind, dec_hook=decode, str_keys=True)
    except (ValueError, TypeError, RecursionError, msgspec.MsgspecError) as error:
        raise SoftSensorError(f"is damaged ({error}); restore it from a backup") from error
