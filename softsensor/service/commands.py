"""Commands for a sensor. They reach a running scorer as files in its state folder."""

import time
import uuid
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from softsensor.errors import SoftSensorError
from softsensor.formats.atomic import replacing
from softsensor.formats.config.schema import Config
from softsensor.formats.storage.codec import pack, unpack
from softsensor.sensor.engine import Engine
from softsensor.sensor.events import Events
from softsensor.sensor.reconfigure import reconfigure
from softsensor.sensor.records import LabResult, LabState
from softsensor.service.state.store import Checkpoint, open_store

PATIENCE = 30.0
FOLDER = "commands"


@dataclass(frozen=True)
class Command:
    kind: Literal[
        "retrain", "promote", "rollback", "freeze", "unfreeze",
        "accept", "withdraw", "import", "off", "on",
    ]  # fmt: skip
    version: int | None = None
    sampled: float | None = None
    tag: str | None = None
    labs: tuple[LabResult, ...] = ()


@dataclass(frozen=True)
class Answer:
    done: bool
    text: str


def apply(engine: Engine, action: Command) -> tuple[str, Events]:
    """Returns what to tell the user, and what it brought about."""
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
        case "accept" | "withdraw", float(sampled), _:
            state = LabState.ACCEPTED if action.kind == "accept" else LabState.WITHDRAWN
            return f"The lab result is {state}.", engine.overrule_lab(sampled, state)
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


def command(config: Config, name: str, action: Command, patience: float = PATIENCE) -> str:
    """Have the running scorer apply a command, or apply it to the store if none runs."""
    store = open_store(config, name)
    if not store.database.exists():
        raise store.missing()
    if not store.database.claim(timeout=0):
        return _ask(config.state / FOLDER / f"{name}.{uuid.uuid4().hex}.request", action, patience)
    try:
        stored = store.require()
        engine = Engine(reconfigure(stored.snapshot, config.sensors[name].settings))
        text, events = apply(engine, action)
        store.save(Checkpoint(engine.snapshot(), stored.stream), events)
        return text
    finally:
        store.database.release()


def _ask(request: Path, action: Command, patience: float) -> str:
    request.parent.mkdir(exist_ok=True)
    reply, deadline = request.with_suffix(".answer"), time.monotonic() + patience
    with replacing(request) as file:
        file.write(pack(action))
    try:
        while time.monotonic() < deadline and not reply.exists():
            time.sleep(0.05)
    finally:
        taken = not _remove(request)
    if not reply.exists():
        raise SoftSensorError(
            "the scorer took the command, but cannot store it until Kafka answers; check later"
            if taken
            else "the scorer is not answering, so nothing was changed; try again once it is ready"
        )
    answer = unpack(reply.read_bytes(), Answer)
    reply.unlink()
    if not answer.done:
        raise SoftSensorError(answer.text)
    return answer.text


def _remove(path: Path) -> bool:
    """Whoever removes a request decides it: the scorer to apply it, or the user to drop it."""
    try:
        path.unlink()
    except FileNotFoundError:
        return False
    return True


def take_requests(state: Path, sensors: Collection[str]) -> Iterator[tuple[str, Command, Path]]:
    """The scorer's side: each command for its sensors, with where to put the answer."""
    for path in (state / FOLDER).glob("*.*.*"):
        name = path.name.rsplit(".", 2)[0]
        if name not in sensors:
            continue
        reply = path.with_suffix(".answer")
        try:
            if time.time() - path.stat().st_mtime > 2 * PATIENCE:
                _remove(path)  # nobody waits for it any more
            elif path.suffix == ".request":
                data = path.read_bytes()
                if _remove(path):
                    yield name, unpack(data, Command), reply
        except FileNotFoundError:
            continue
        except SoftSensorError as error:
            answer(reply, Answer(False, f"the command {error}"))


def answer(reply: Path, word: Answer) -> None:
    with replacing(reply) as file:
        file.write(pack(word))
