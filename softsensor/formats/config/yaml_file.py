"""A YAML file read into settings, with one clear message for any mistake in it."""

import os
import re
from pathlib import Path
from typing import Any, ClassVar

import yaml
from pydantic import ValidationError

from softsensor.errors import SoftSensorError
from softsensor.formats.config.validation import Location, Model, dotted, first_mistake

MAX_BYTES = 4_000_000
MAX_VALUES = 1_000_000  # with aliases written out

_VARIABLE = re.compile(r"(?<!\$)\$\{(\w+)\}")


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
            location, problem = first_mistake(model, error)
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
        parts = f"{self.path}{line}", dotted(location), problem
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
