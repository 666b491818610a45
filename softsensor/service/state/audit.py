"""The audit: who changed what in a sensor, when and why. Its lines are text, as people read it."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import psutil

from softsensor.sensor.records import LabEntry, LabResult, LabState
from softsensor.sensor.settings import Settings

NONE = "none"
Lab = LabEntry | LabResult
"""A result in the ledger, or one that waits for the readings to reach it."""


@dataclass(frozen=True)
class Change:
    """One line of the audit."""

    time: float  # on the wall clock
    user: str
    action: str  # a command, `settings`, or `correction` for the lab's own
    reason: str
    subject: str
    before: str
    after: str


@dataclass(frozen=True)
class Configured:
    """What a sensor was last started with: each setting that has a value, by its full name."""

    settings: dict[str, str]

    @classmethod
    def of(cls, settings: Settings) -> "Configured":
        return cls(dict(_flattened(settings.model_dump(mode="json"), "")))


def _flattened(group: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, str]]:
    for key, value in group.items():
        name = prefix + key
        if isinstance(value, dict):
            yield from _flattened(value, f"{name}.")
        elif name in ("history", "labs") and value:
            yield name, os.path.normpath(value)  # it depends on how the configuration was named
        elif value is not None and (value != [] or name.startswith("file.")):
            yield name, re.sub(r"^(\d+)\.000000s$", r"\1s", str(value))


def differences(old: Mapping[str, str], new: Mapping[str, str]) -> list[tuple[str, str, str]]:
    """Each name whose value differs, with its values before and after."""
    both = ((name, old.get(name, NONE), new.get(name, NONE)) for name in {**old, **new})
    return [(name, before, after) for name, before, after in both if before != after]


def present_user() -> str:
    """Who runs this process. Under sudo, the person comes before the account."""
    account = psutil.Process().username()
    person = os.environ.get("SUDO_USER") or account
    return account if person == account else f"{person} as {account}"


def lab_value(lab: Lab) -> str:
    if lab.value is None:
        return "-"
    censored = lab.censored if isinstance(lab, LabResult) else lab.state is LabState.CENSORED
    return f"{lab.side}{lab.value:.15g}{' (a limit)' if censored and not lab.side else ''}"


def lab_text(lab: Lab | None) -> str:
    if lab is None or lab.value is None:
        return "withdrawn" if lab else NONE
    return f"{lab_value(lab)} ({lab.state if isinstance(lab, LabEntry) else 'waiting'})"


def lab_line(old: Lab | None, new: Lab, moment: Callable[[float], str]) -> tuple[str, str, str]:
    return f"lab result {moment(new.sampled)}", lab_text(old), lab_text(new)


def revisions(known: Mapping[float, Lab], words: Iterable[Lab]) -> Iterator[tuple[Lab | None, Lab]]:
    """Each new word on a sample, after the one that it replaces."""
    latest = dict(known)
    for lab in words:
        yield latest.get(lab.sampled), lab
        latest[lab.sampled] = lab
