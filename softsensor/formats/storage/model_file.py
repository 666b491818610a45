"""Model files. Each holds inputs and the estimates made from them, and checks itself on load."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from softsensor.arrays import Floats, Rows
from softsensor.errors import SoftSensorError
from softsensor.formats.atomic import replacing
from softsensor.formats.storage.codec import pack, unpack
from softsensor.formats.tables.source import Conventions
from softsensor.models.dynamic.blend import Blend
from softsensor.sensor.lifecycle.champion import Champion
from softsensor.sensor.lifecycle.model import Model
from softsensor.sensor.replay import Pending
from softsensor.sensor.settings import SensorSettings
from softsensor.sensor.state import Snapshot

MAX_BYTES = 2**31
PROBE_ROWS = 16


@dataclass(frozen=True)
class SavedSensor:
    """What a sensor needs, besides its champion, to go on where it stopped."""

    name: str
    settings: SensorSettings  # as the user gave them, without the inputs that were then chosen
    file: dict[str, Any]  # its `file` settings, as in a configuration
    snapshot: Snapshot
    pending: Pending | None
    conventions: Conventions


@dataclass(frozen=True)
class ModelFile:
    model: Model  # the champion, with the examples that it has learned
    probe: Rows
    expected: Floats  # its estimates for the probe
    sensor: SavedSensor | None  # None in a file of version 1


def save_model(path: Path, champion: Champion, sensor: SavedSensor | None) -> None:
    model = champion.with_examples()
    typical = model.profile.typical
    times = model.window[1] + model.period * np.arange(PROBE_ROWS)
    wobble = np.sin(np.outer(np.arange(PROBE_ROWS), 1 + np.arange(len(typical))))
    probe = Rows(times, typical * (1 + 0.01 * wobble))
    with replacing(path, private=True) as file:
        file.write(pack(ModelFile(model, probe, champion.estimate(times, probe), sensor)))


def load_model(path: Path) -> tuple[Champion, SavedSensor | None]:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise SoftSensorError(f"is over {MAX_BYTES // 2**30} GiB, so it is not a model")
        stored = unpack(path.read_bytes(), ModelFile)
        model = stored.model
        champion = Champion(model, Blend(model.tuned, model.examples))
        difference = np.abs(champion.estimate(stored.probe.times, stored.probe) - stored.expected)
        allowed = 1e-3 * (model.examples.y.std() + np.abs(stored.expected) * 1e-3)
        if not (difference <= allowed).all():
            raise SoftSensorError("no longer gives the estimates stored in it; train it again")
    except OSError as error:
        raise SoftSensorError(f"cannot read {path}: {error.strerror or error}") from error
    except SoftSensorError as error:
        raise SoftSensorError(f"the model file {path} {error}") from error
    return champion, stored.sensor
