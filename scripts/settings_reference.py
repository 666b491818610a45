"""Writes the tables of settings in the configuration reference, from the settings themselves."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from softsensor.durations import format_duration, parse_duration
from softsensor.formats.config.schema import Config
from softsensor.formats.config.validation import groups_in

PAGE = Path(__file__).parent.parent / "docs/reference/configuration.md"
MARK = "<!-- Written by scripts/settings_reference.py from here on. -->\n"


def page() -> str:
    """The page as it should be."""
    return PAGE.read_text("utf-8").partition(MARK)[0] + MARK + "".join(sections(Config, ""))


def sections(model: type[BaseModel], path: str) -> Iterator[str]:
    yield f"\n### `{path}`\n\n" if path else "\n### Top level\n\n"
    yield "| Setting | Default | Meaning |\n| --- | --- | --- |\n"
    for name, field in model.model_fields.items():
        if not field.description:
            raise ValueError(f"{model.__name__}.{name} needs a docstring")
        meaning = " ".join([*field.description.split(), *choices(field.annotation)])
        yield f"| `{name}` | {default(field)} | {meaning} |\n"
    for name, field in model.model_fields.items():
        for group in groups_in(field.annotation):
            if not issubclass(model, group):  # `file.labs` repeats `file`
                entry = {dict: ".NAME", tuple: "[]"}.get(get_origin(field.annotation), "")
                yield from sections(group, f"{path}.{name}{entry}".lstrip("."))


def choices(annotation: object) -> Iterator[str]:
    if get_origin(annotation) is Literal:
        yield f"One of {', '.join(f'`{word}`' for word in get_args(annotation))}.".replace(
            "|", r"\|"
        )
    for argument in get_args(annotation):
        yield from choices(argument)


def default(field: FieldInfo) -> str:
    value = field.get_default(call_default_factory=True)
    if field.is_required():
        return "required"
    if isinstance(value, BaseModel) or value in (None, (), {}, ""):
        return ""
    if any(getattr(rule, "func", None) is parse_duration for rule in field.metadata):
        value = format_duration(value)
    text = ", ".join(value) if isinstance(value, tuple) else str(value)
    return f"`{text.lower() if isinstance(value, bool) else text}`"


if __name__ == "__main__":
    (Path(sys.argv[1]) if sys.argv[1:] else PAGE).write_text(page(), "utf-8")
