"""Model files. Each holds inputs and the estimates made from them, and checks itself on load."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from softsensor.arrays import Floats, Rows
from softsensor.errors import SoftSensorError
from softsensor.formats.atomic import replacing
from softsensor.formats.storage.codec import pack, unpack
from softsensor.models.dynamic.blend import Blend
from softsensor.sensor.lifecycle.model import Model

MAX_BYTES = 2**31
PROBE_ROWS = 16


@dataclass(frozen=True)
class ModelFile:
    model: Model
    probe: Rows
    expected: Floats


def save_model(model: Model, path: Path) -> None:
    typical = model.profile.typical
    times = model.window[1] + model.period * np.arange(PROBE_ROWS)
    wobble = np.sin(np.outer(np.arange(PROBE_ROWS), 1 + np.arange(len(typical))))
    probe = Rows(times, typical * (1 + 0.01 * wobble))
    with replacing(path) as file:
        file.write(pack(ModelFile(model, probe, _estimate(model, probe))))


def load_model(path: Path) -> Model:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise SoftSensorError(f"is over {MAX_BYTES // 2**30} GiB, so it is not a model")
        stored = unpack(path.read_bytes(), ModelFile)
        difference = np.abs(_estimate(stored.model, stored.probe) - stored.expected)
        allowed = 1e-3 * (stored.model.examples.y.std() + np.abs(stored.expected) * 1e-3)
        if not (difference <= allowed).all():
            raise SoftSensorError("no longer gives the estimates stored in it; train it again")
    except SoftSensorError as error:
        raise SoftSensorError(f"the model file {path} {error}") from error
    return stored.model


def _estimate(model: Model, rows: Rows) -> Floats:
    features = model.tuned.dynamics.features(rows, rows.times)
    return Blend(model.tuned, model.examples).predict(rows.times, features)
