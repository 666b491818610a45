"""What the code would store, worked out from its types, in the notation of schema.yaml."""

import dataclasses
import enum
import types
import typing

import numpy as np
from pydantic import BaseModel


def describe(*roots):
    """The fields of each record that these classes hold, and the members of each enumeration."""
    records, enumerations = {}, {}

    def name_of(kind):
        origin, arguments = typing.get_origin(kind), typing.get_args(kind)
        if origin is typing.Annotated:
            return name_of(arguments[0])
        if origin in (typing.Union, types.UnionType):
            (present,) = (one for one in arguments if one is not type(None))
            return name_of(present) + "?"
        if origin is typing.Literal:
            return "|".join(arguments)
        if origin in (list, tuple):
            return name_of(arguments[0]) + "[]"
        if origin is dict:
            return name_of(arguments[1]) + "{}"
        if origin is np.ndarray or getattr(origin, "__name__", "") == "NDArray":
            return "array"
        if isinstance(kind, type) and issubclass(kind, enum.Enum):
            enumerations[kind.__name__] = " ".join(
                f"{member.value}:{member.name.lower()}"
                if member.value != member.name.lower()
                else member.value
                for member in kind
            )
        elif dataclasses.is_dataclass(kind) or (
            isinstance(kind, type) and issubclass(kind, BaseModel)
        ):
            assert classes.setdefault(kind.__name__, kind) is kind, "two records share a name"
            if kind.__name__ not in records:
                records[kind.__name__] = fields = {}
                fields |= {name: name_of(hint) for name, hint in _fields(kind).items()}
        return kind.__name__

    classes = {}
    for root in roots:
        name_of(root)
    return records, enumerations


def _fields(kind):
    if issubclass(kind, BaseModel):
        return {name: field.annotation for name, field in kind.model_fields.items()}
    return typing.get_type_hints(kind)
