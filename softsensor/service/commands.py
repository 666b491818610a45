"""How commands reach a sensor: as files in its state folder, or directly if no scorer runs."""

import logging
import time
import uuid
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from softsensor.errors import SoftSensorError, describe
from softsensor.formats.atomic import replacing
from softsensor.formats.config.schema import Config
from softsensor.formats.storage.codec import pack, unpack
from softsensor.sensor.engine import Engine
from softsensor.service.actions import Command, apply
from softsensor.service.state.folder import COMMANDS, explained
from softsensor.service.state.store import Checkpoint, Store, open_store

PATIENCE = 30.0

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Answer:
    done: bool
    text: str


def command(config: Config, name: str, action: Command, patience: float = PATIENCE) -> str:
    """Have the running scorer apply a command, or apply it to the store if none runs."""
    store = open_store(config, name)
    if not (database := store.database).exists():
        raise store.missing()
    request = config.state / COMMANDS / f"{name}.{uuid.uuid4().hex}.request"
    reply, deadline = request.with_suffix(".answer"), None
    try:
        while deadline is None or (time.monotonic() < deadline and not reply.exists()):
            with database.turn():
                if database.claim(timeout=0):  # no scorer runs, or it has stopped meanwhile
                    try:
                        if deadline is None or _remove(request):
                            return _apply_to_store(store, action)
                        break
                    finally:
                        database.release()
            if deadline is None:
                _write(request, action)
                deadline = time.monotonic() + patience
            time.sleep(0.05)
    finally:
        taken = deadline and not _remove(request)
    if not reply.exists():
        raise SoftSensorError(
            "the scorer took the command, but has not stored it, as when Kafka is down; "
            "`softsensor audit` will show whether it did"
            if taken
            else "the scorer is not answering, so nothing was changed; try again once it is ready"
        )
    answer = unpack(reply.read_bytes(), Answer)
    _remove(reply)
    if not answer.done:
        raise SoftSensorError(answer.text)
    return answer.text


def _apply_to_store(store: Store, action: Command) -> str:
    stored = store.require()
    engine = Engine(stored.snapshot)
    text, events, changes = apply(engine, action, stored.stream.moment)
    store.save(Checkpoint(engine.snapshot(), stored.stream), events, changes)
    return text


def _write(path: Path, message: Command | Answer) -> None:
    with explained(path.parents[1]):
        path.parent.mkdir(0o700, exist_ok=True)
        with replacing(path, private=True) as file:
            file.write(pack(message))


def _remove(path: Path) -> bool:
    """Whoever removes a request decides it: the scorer to apply it, or the user to drop it."""
    try:
        path.unlink()
    except FileNotFoundError:
        return False
    return True


def take_requests(state: Path, sensors: Collection[str]) -> Iterator[tuple[str, Command, Path]]:
    """The scorer's side: each command for its sensors, with where to put the answer.

    Nothing in the folder can make it raise. What it cannot remove, it never obeys.
    """
    paths = []
    with suppress(OSError):
        paths = list((state / COMMANDS).glob("*.*.*"))
    for path in paths:
        name, reply = path.name.rsplit(".", 2)[0], path.with_suffix(".answer")
        try:
            if time.time() - path.stat().st_mtime > 2 * PATIENCE:
                _remove(path)  # nobody waits for it any more
            elif path.suffix == ".request" and name in sensors and path.is_file():
                action = unpack(path.read_bytes(), Command)
                if _remove(path):
                    yield name, action, reply
        except Exception as error:
            with suppress(OSError):
                if _remove(path):
                    log.warning("%s: dropped the request %s: %s", name, path, describe(error))
                    answer(reply, Answer(False, f"the scorer cannot read it: {describe(error)}"))


def answer(reply: Path, word: Answer) -> None:
    try:
        _write(reply, word)
    except (SoftSensorError, OSError) as error:
        log.warning("A command got no answer: %s", error)
