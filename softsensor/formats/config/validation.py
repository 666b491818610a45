"""Settings from Python, options or YAML, checked with one clear message for any mistake."""

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, TypeVar, get_args

import yaml
from pydantic import BaseModel, ValidationError

from softsensor.errors import SoftSensorError
from softsensor.formats.tables.settings import FileSettings, TableSettings
from softsensor.formats.wording import nearest

Location = tuple[str | int, ...]
Model = TypeVar("Model", bound=BaseModel)

MAX_BYTES = 4_000_000
MAX_VALUES = 1_000_000  # with aliases written out

_VARIABLE = re.compile(r"(?<!\$)\$\{(\w+)\}")


def from_keywords(
    model: type[Model], given: Mapping[str, object], spelt: Callable[[str], str] = str
) -> Model:
    """Settings by name, which errors show as `spelt`. None leaves one at its default."""
    try:
        return model.model_validate({key: item for key, item in given.items() if item is not None})
    except ValidationError as error:
        location, problem = _first_mistake(model, error)
        place = f"{spelt(_dotted(location))}: " if location else ""
        raise SoftSensorError(place + problem) from None


def from_options(model: type[Model], options: Mapping[str, object], prefix: str = "") -> Model:
    """Settings given on the command line, where `prefix` and a setting's name make its option."""
    return from_keywords(
        model, options, lambda name: f"--{prefix}{name if prefix else name.replace('_', '-')}"
    )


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


def _dotted(location: Location) -> str:
    """A setting's full name."""
    return ".".join(step for step in location if isinstance(step, str) and step != "[key]")


def groups_in(annotation: object) -> Iterator[type[BaseModel]]:
    """The groups of settings that a field's type mentions."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from groups_in(argument)


def _first_mistake(model: type[BaseModel], error: ValidationError) -> tuple[Location, str]:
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


class _Loader(yaml.SafeLoader):
    """Keeps the tags `NO`, `ON`, `010` and `1.10` as written, which YAML 1.1 would not."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {}  # type: ignore[misc]

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                problem = f"{key.value!r} is set twice; keep one"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            seen.add(str(key.value))
        return node


for _kind, _pattern in {
    "null": "|~|null|Null|NULL",
    "bool": "true|True|TRUE|false|False|FALSE",
    "int": "0|-?[1-9][0-9]{0,17}",
    "merge": "<<",
}.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_kind}", re.compile(f"({_pattern})$"), None)


class YamlFile:
    """A file's settings as plain values, and the line on which each stands."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._secrets: dict[Location, str] = {}
        self._values = 0
        try:
            with path.open("rb") as file:
                text = file.read(MAX_BYTES + 1)
            if len(text) > MAX_BYTES:
                raise SoftSensorError(f"{path} is over 4 MB, too large for a configuration")
            loader = _Loader(text)
            self._root = loader.get_single_node()
            self.data: Any = self._root and loader.construct_document(self._root)
        except OSError as error:
            raise SoftSensorError(f"cannot read {path}: {error.strerror}") from None
        except yaml.MarkedYAMLError as error:
            # The library's own message quotes the line, which may hold a password.
            line = error.problem_mark.line + 1 if error.problem_mark else 1
            problem = str(error.problem).replace("'\\t'", "tab (indent with spaces)")
            raise SoftSensorError(f"{path}, line {line}: not valid YAML: {problem}") from None
        except yaml.YAMLError:
            raise SoftSensorError(f"{path} is not UTF-8 text; save it as UTF-8") from None
        except (RecursionError, ValueError):
            raise SoftSensorError(
                f"{path} is not plain YAML; see docs/reference/configuration.md"
            ) from None
        if not isinstance(self.data, dict):
            raise SoftSensorError(f"{path} holds no settings; `softsensor init` writes some")

    def validate(self, model: type[Model], data: object, at: Location = ()) -> Model:
        """The part of the file that stands at `at`, with the environment's variables put in."""
        try:
            return model.model_validate(self._expand(data, at), context=self.path.parent)
        except ValidationError as error:
            location, problem = _first_mistake(model, error)
            location = at + location
            for place, name in self._secrets.items():
                if location[: len(place)] == place:
                    problem = f"the value of ${{{name}}} is not valid here"
                elif len(os.environ[name]) > 3:
                    problem = problem.replace(os.environ[name], f"${{{name}}}")
            raise self.mistake(location, problem) from None

    def mistake(self, location: Location, problem: str) -> SoftSensorError:
        """An error that names the setting and its line."""
        node, line = self._root, ""
        for step in location:
            if isinstance(node, yaml.MappingNode):
                for key, value in node.value:
                    if key.value == str(step):
                        node, line = value, f", line {key.start_mark.line + 1}"
        parts = f"{self.path}{line}", _dotted(location), problem
        return SoftSensorError(": ".join(filter(None, parts)))

    def _expand(self, value: object, at: Location) -> object:
        self._values += 1
        if self._values > MAX_VALUES or len(at) > 20:
            raise self.mistake(at[:1], "too many settings, or nested too deeply")
        if isinstance(value, dict):
            # A key with nothing after it keeps its default.
            pairs = ((str(key), item) for key, item in value.items() if item is not None)
            return {key: self._expand(item, (*at, key)) for key, item in pairs}
        if isinstance(value, list):
            return [self._expand(item, (*at, i)) for i, item in enumerate(value)]
        if not isinstance(value, str):
            return value
        for name in _VARIABLE.findall(value):
            if name not in os.environ:
                raise self.mistake(at, f"the environment variable {name} is not set")
            self._secrets[at] = name
        parts = _VARIABLE.split(value)  # text and names by turns
        return "".join(
            os.environ[part] if i % 2 else part.replace("$${", "${") for i, part in enumerate(parts)
        )
