"""A data file being read: its settings, and what there is to tell the user about it."""

from dataclasses import dataclass, field
from pathlib import Path

from softsensor.errors import SoftSensorError
from softsensor.formats.tables.settings import SHARED, TableSettings


@dataclass
class Source:
    path: Path
    file: TableSettings
    wanted: tuple[str, ...]  # the tags that the sensor names
    prefix: str = ""  # where its settings stand under `file`
    notes: list[str] = field(default_factory=list)

    def note(self, text: str) -> None:
        if (note := f"{self.path.name}: {text}") not in self.notes:
            self.notes.append(note)

    def advice(self, key: str, value: str) -> str:
        """How to set one of this file's settings."""
        key = key if key in SHARED else self.prefix + key
        return f"set `file.{key}` in the configuration, or pass --file {key}={value}"

    def error(self, problem: str, line: int | None = None) -> SoftSensorError:
        return SoftSensorError(f"{self.path}{f', line {line}' if line else ''}: {problem}")

    def error_with_notes(self, problem: str) -> SoftSensorError:
        """For a problem that may come of how the file was read."""
        return self.error("\n  ".join([problem, *self.notes]))
