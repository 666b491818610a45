"""Settings checked against their schema, with one clear message for any mistake."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeVar, get_args

from pydantic import BaseModel, ValidationError

from softsensor.errors import SoftSensorError
from softsensor.formats.tables.settings import FileSettings, TableSettings
from softsensor.formats.wording import nearest

Location = tuple[str | int, ...]
Model = TypeVar("Model", bound=BaseModel)


def from_keywords(model: type[Model], keywords: Mapping[str, object]) -> Model:
    """Settings given in Python. None leaves one at its default."""
    return _validated(model, keywords, lambda name: name)


def from_options(model: type[Model], options: Mapping[str, object], prefix: str = "") -> Model:
    """Settings given on the command line, where `prefix` and a setting's name make its option."""
    return _validated(
        model, options, lambda name: f"--{prefix}{name if prefix else name.replace('_', '-')}"
    )


def _validated(
    model: type[Model], given: Mapping[str, object], spelt: Callable[[str], str]
) -> Model:
    try:
        return model.model_validate({key: item for key, item in given.items() if item is not None})
    except ValidationError as error:
        location, problem = first_mistake(model, error)
        place = f"{spelt(dotted(location))}: " if location else ""
        raise SoftSensorError(place + problem) from None


def with_options(file: FileSettings, options: Sequence[str]) -> FileSettings:
    """The settings, changed by options such as `missing=-200,-9999` or `labs.sheet=Lab`."""
    data = file.model_dump(exclude_defaults=True)
    for option in options:
        key, equals, text = option.partition("=")
        if not equals:
            raise SoftSensorError(f"--file {option}: write it as KEY=VALUE, such as missing=-200")
        name = key.removeprefix("labs.")
        field = TableSettings.model_fields.get(name)
        listed = field is not None and "tuple" in str(field.annotation)
        value = [part.strip() for part in text.strip("[]").split(",") if part] if listed else text
        (data if name == key else data.setdefault("labs", {}))[name] = value
    return from_options(FileSettings, data, "file ")


def dotted(location: Location) -> str:
    """A setting's full name."""
    return ".".join(step for step in location if isinstance(step, str) and step != "[key]")


def groups_in(annotation: object) -> Iterator[type[BaseModel]]:
    """The groups of settings that a field's type mentions."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from groups_in(argument)


def first_mistake(model: type[BaseModel], error: ValidationError) -> tuple[Location, str]:
    """Where the most telling mistake is, and what it is, in a user's words."""
    # A misspelt key also shows as a missing one.
    first = min(error.errors(), key=lambda found: found["type"] != "extra_forbidden")
    location, kind = first["loc"], first["type"]
    if kind == "extra_forbidden":
        for step in location[:-1]:
            if field := model.model_fields.get(str(step)):
                model = next(groups_in(field.annotation), model)
        return location, f"unknown setting; {nearest(str(location[-1]), model.model_fields)}"
    if kind == "missing":
        return location, "this is required"
    if kind in ("tuple_type", "list_type"):
        return location, "should be a list, such as [a, b]"
    if kind in ("model_type", "dict_type"):
        return location, "should be a group of settings, such as {key: value}"
    if kind.startswith("datetime"):
        return location, "write a time as 2026-03-01 or 2026-03-01T08:00:00"
    problem = first["msg"].removeprefix("Value error, ")
    return location, re.sub("^(Input|String|Tuple|Dictionary) | after validation", "", problem)
