"""What a command does to a sensor, what it tells the user, and what it leaves in the audit."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Literal

import numpy as np

from softsensor.arrays import typical_gap
from softsensor.errors import SoftSensorError
from softsensor.formats.times import RESOLUTION
from softsensor.sensor.engine import Engine
from softsensor.sensor.events import Events
from softsensor.sensor.records import LabEntry, LabResult, LabState
from softsensor.service.state import audit
from softsensor.service.state.audit import Change, Lab, lab_text

ECHOED = 10
"""An import tells of so many corrections, and so many near-duplicates. The audit has them all."""
_TIMES = -6e10, 2.5e11  # those that can be written as a date
_GROUPS = {"labs": ("add", "import", "accept", "withdraw"), "tags": ("off", "on")}

Moment = Callable[[float], str]


@dataclass(frozen=True)
class Command:
    kind: Literal[
        "retrain", "promote", "rollback", "freeze", "unfreeze",
        "add", "import", "accept", "withdraw", "off", "on",
    ]  # fmt: skip
    version: int | None = None
    sampled: float | None = None
    tag: str | None = None
    labs: tuple[LabResult, ...] = ()  # for `add`, just the one that was `sampled`
    reason: str = ""
    user: str = field(default_factory=audit.present_user)

    def __post_init__(self) -> None:
        times = [self.sampled or 0, *(t for lab in self.labs for t in (lab.sampled, lab.known))]
        if not all(_TIMES[0] < time < _TIMES[1] for time in times):
            raise SoftSensorError("no sample can have been taken at that time")


def apply(engine: Engine, action: Command, moment: Moment) -> tuple[str, Events, list[Change]]:
    """Returns what to tell the user, what it brought about, and the lines for the audit."""
    facts, waiting = _facts(engine), set(_waiting(engine))
    before, sampled = _results(engine), action.sampled
    if sampled is not None and before:
        nearest = min(before, key=lambda time: abs(time - (action.sampled or 0)))
        if abs(nearest - sampled) < RESOLUTION:
            sampled = nearest
        elif action.kind != "add":
            raise SoftSensorError(
                f"no lab result was sampled at {moment(sampled)}; the nearest is {moment(nearest)}"
            )
    text, events = _act(engine, replace(action, sampled=sampled))

    words: list[Lab] = [*events.labs, *(lab for lab in _waiting(engine) if lab not in waiting)]
    labs = [pair for pair in audit.revisions(before, words) if len(set(map(lab_text, pair))) > 1]
    if sampled is None:
        told = [text, *islice((_told(old, new, moment) for old, new in labs if old), ECHOED)]
        acted_on = [new.sampled for old, new in labs if not old]
    else:
        new = (before | {lab.sampled: lab for lab in words}).get(sampled)
        told, acted_on = [_echo(engine, before.get(sampled), new, moment)], [sampled]
    told += islice(_near_duplicates(_results(engine), acted_on, moment), ECHOED)

    lines = [audit.lab_line(*pair, moment) for pair in labs]
    lines += audit.differences(facts, _facts(engine))
    group = next((name for name, kinds in _GROUPS.items() if action.kind in kinds), "models")
    about = action.tag or ("sensor" if sampled is None else f"lab result {moment(sampled)}")
    who = time.time(), action.user, f"{group} {action.kind}", action.reason
    changes = [Change(*who, *line) for line in lines or [(about, "unchanged", "unchanged")]]
    return "\n".join(told), events, changes


def _act(engine: Engine, action: Command) -> tuple[str, Events]:
    match action.kind, action.sampled, action.tag:
        case "retrain", _, _:
            engine.retrain_soon()
            text = (
                "A retraining is requested; `softsensor models CONFIG list` will show its outcome."
            )
            return text, Events()
        case "promote" | "rollback", _, _:
            events = (
                engine.promote(action.version) if action.kind == "promote" else engine.rollback()
            )
            return str(events.decisions[0]), events
        case "freeze", _, _:
            engine.freeze(True)
            return "Frozen: no promotions, and no learning from lab results.", Events()
        case "unfreeze", _, _:
            engine.freeze(False)
            return "No longer frozen.", Events()
        case "add", float(sampled), _ if len(action.labs) == 1:
            known = max(sampled, engine.time or sampled)
            return "", engine.add_labs([replace(action.labs[0], sampled=sampled, known=known)])
        case "accept" | "withdraw", float(sampled), _:
            if isinstance(waiting := _results(engine).get(sampled), LabResult):
                if action.kind == "accept":
                    raise SoftSensorError("that result waits for the readings, and is not suspect")
                return "", engine.add_labs([LabResult(sampled, waiting.known, None)])
            state = LabState.ACCEPTED if action.kind == "accept" else LabState.WITHDRAWN
            return "", engine.overrule_lab(sampled, state)
        case "import", _, _:
            events = engine.add_labs(action.labs)
            changed = len({entry.sampled for entry in events.labs})
            return (
                f"Read {len(action.labs)} lab results, and entered or changed {changed}. Any that "
                "are later than the sensor's latest row wait for it."
            ), events
        case "off" | "on", _, str(tag):
            engine.switch_tag(tag, action.kind == "on")
            return f"{tag} is {'back in' if action.kind == 'on' else 'out of'} use.", Events()
    raise SoftSensorError(f"`{action.kind}` was not told which tag or lab result it is for")


def _waiting(engine: Engine) -> Sequence[LabResult]:
    return engine.snapshot().state.waiting_labs


def _results(engine: Engine) -> dict[float, Lab]:
    labs: list[Lab] = [*_waiting(engine), *engine.lab_entries]
    return {lab.sampled: lab for lab in labs}


def _facts(engine: Engine) -> dict[str, str]:
    """All that a command can change, besides lab results."""
    status, state = engine.status(), engine.snapshot().state
    return {
        "champion": f"model {status.model}" if status.model else audit.NONE,
        "waiting for approval": f"model {status.waiting}" if status.waiting else audit.NONE,
        "learning": "frozen" if status.frozen else "not frozen",
        "retraining": "requested" if state.schedule.asked else "not requested",
    } | {f"tag {tag}": "off" if tag in state.inputs.off else "on" for tag in engine.settings.inputs}


def _told(old: Lab | None, new: Lab, moment: Moment) -> str:
    subject, before, after = audit.lab_line(old, new, moment)
    was = "It was so already." if before == after else f"It was {before}." if old else "It is new."
    return f"The {subject} is {after}. {was}"


def _echo(engine: Engine, old: Lab | None, new: Lab | None, moment: Moment) -> str:
    if new is None:
        return "It repeats the value before it, as an analyser does, so it is no new result."
    if not isinstance(new, LabEntry):
        beside, status = "It waits until the readings have passed that time.", engine.status()
        if status.time is not None and status.estimate is not None:
            beside += f" The latest estimate is {status.estimate:.4g}, for {moment(status.time)}."
    elif new.estimate is None:
        beside = "No estimate was published for that time."
    else:
        interval = f"{new.lower:.4g} to {new.upper:.4g}"
        beside = f"The estimate for that time was {new.estimate:.4g} (90% interval {interval})."
    return f"{_told(old, new, moment)}\n{beside}"


def _near_duplicates(
    results: Mapping[float, Lab], acted_on: Sequence[float], moment: Moment
) -> Iterator[str]:
    """Neighbours within a quarter of the usual spacing, or within all of it if they are equal."""
    times = np.array(sorted(results))
    usual = typical_gap(times) if len(times) > 4 else None
    for sampled in filter(results.__contains__, acted_on):
        at = int(times.searchsorted(sampled))
        for other in (results[t] for t in times[max(at - 1, 0) : at + 2] if t != sampled):
            share = 0.9 if other.value == results[sampled].value else 0.25
            gone = other.value is None or getattr(other, "state", None) is LabState.WITHDRAWN
            if not gone and abs(other.sampled - sampled) < share * (usual or 3600):
                yield (
                    f"Warning: {moment(sampled)} may be a duplicate of the lab result "
                    f"{moment(other.sampled)}, which is {lab_text(other)}. If they are one "
                    "sample, only one should stand."
                )
