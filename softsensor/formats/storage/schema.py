"""Holds what is read to `schema.yaml`, so that no field is ever lost or reset in silence."""

from functools import cache
from importlib.resources import files
from typing import Any

import yaml


@cache
def records() -> dict[str, dict[str, str]]:
    """Each stored record's fields, with their types."""
    text = (files(__package__) / "schema.yaml").read_text("utf-8")
    listed = yaml.load(text, getattr(yaml, "CBaseLoader", yaml.BaseLoader))["records"]
    return {name: dict(pair.split(":") for pair in line.split()) for name, line in listed.items()}


def check(tree: Any, kind: str) -> None:
    """Raises ValueError unless every record in a tree has exactly the fields of the schema."""
    name = kind.rstrip("[]{}?")
    if (fields := records().get(name)) is None or tree is None:
        return
    for item in tree if "[]" in kind else tree.values() if "{}" in kind else [tree]:
        if odd := item.keys() ^ fields.keys():
            problem = "an unknown" if min(odd) in item else "no"
            raise ValueError(f"its {name} has {problem} field {min(odd)!r}")
        for field, its_kind in _nested(name):
            check(item[field], its_kind)


@cache
def _nested(name: str) -> list[tuple[str, str]]:
    """The fields of a record that hold other records."""
    return [pair for pair in records()[name].items() if pair[1].rstrip("[]{}?") in records()]
