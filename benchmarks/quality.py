"""Measures how a default sensor meets faults and drift, on simulated plants.

    python -m benchmarks.quality [--plants 20] [--history 4000] [--model auto]

Each trial plays rows through a copy of a trained sensor, which learns from each lab result but is
not retrained. Half of the plants have related tags, and half independent ones.
"""

import argparse
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from benchmarks.wandering_plant import GAINS, LAB_EVERY, TAGS, Plant, response, simulate
from softsensor.arrays import Floats
from softsensor.models.comparison import rms
from softsensor.search.workers import InProcess
from softsensor.sensor.engine import Engine
from softsensor.sensor.reconfigure import reconfigure
from softsensor.sensor.records import BAD, SILENT, Estimates, LabResult, Quality, Status
from softsensor.sensor.settings import SensorSettings
from softsensor.sensor.starting import train_first, with_history
from softsensor.sensor.state import Snapshot

LIVE_ROWS = 6000
FAULT_ROWS = 200
FAULTS: dict[str, tuple[int, Callable[[float], float]]] = {
    "bad status": (FAULT_ROWS, lambda now: BAD),
    "sentinel": (FAULT_ROWS, lambda now: -9999),
    "frozen": (FAULT_ROWS, lambda now: now),
    "silent": (FAULT_ROWS, lambda now: SILENT),
    "dead, 4 sigma off": (FAULT_ROWS, lambda now: now - 4),
    "spike of 3 sigma": (1, lambda now: now + 3),
    "three-row spike of 8 sigma": (3, lambda now: now + 8),
}
"""How many rows each lasts, and the reading that it makes of the last true one."""


@dataclass(frozen=True)
class Rig:
    """A plant, and a sensor trained on its first rows. Row numbers count from their end."""

    plant: Plant
    history: int
    stored: Snapshot

    @classmethod
    def build(cls, plant: Plant, history: int, **settings: object) -> "Rig":
        chosen = SensorSettings(target="purity", inputs=TAGS, **settings)
        known = [lab for lab in plant.labs() if lab.sampled < plant.times[history]]
        sensor = with_history(chosen, plant.rows[:history], known)
        train_first(sensor, InProcess())
        return cls(plant, history, sensor.snapshot())

    def start(self, **changes: object) -> tuple[Engine, Plant]:
        """A copy of the sensor, with any changed settings, and of the plant's remaining rows."""
        settings = self.stored.state.settings.model_copy(update=changes)
        sensor = Engine(reconfigure(self.stored, settings))
        return sensor, Plant(*(array[self.history :].copy() for array in vars(self.plant).values()))


def run(sensor: Engine, plant: Plant, rows: int, labs: list[LabResult] | None = None) -> Estimates:
    sensor.add_labs(plant.labs() if labs is None else labs)
    return sensor.score(plant.rows[:rows]).estimates


def watch(sensor: Engine, plant: Plant, rows: int) -> Iterator[Status]:
    """The sensor's status each time that one more lab result has come in."""
    sensor.add_labs(plant.labs())
    for start in range(0, rows, LAB_EVERY):
        sensor.score(plant.rows[start : start + LAB_EVERY])
        yield sensor.status()


def error(estimates: Estimates, plant: Plant, part: slice = slice(None)) -> float:
    """The RMSE against what the lab would have found in each row."""
    found = (plant.target + plant.lab_errors)[: len(estimates)]
    return rms((estimates.estimate - found)[part])


def unchanged(rig: Rig) -> tuple[float, float, float]:
    """The shares of time with an input drift alarm, with an error drift alarm, and `good`."""
    seen = list(watch(*rig.start(), LIVE_ROWS))
    return (
        float(np.mean([max(status.drift.values()) >= 1 for status in seen])),
        float(np.mean([(status.residual_drift or 0) >= 1 for status in seen])),
        seen[-1].estimates["good"] / LIVE_ROWS,
    )


def rows_to_name_shift(rig: Rig, tag: int, over: int = 1) -> float:
    """From the start of a two-sigma shift, until its tag has the highest alarm."""
    sensor, plant = rig.start()
    before = response(plant.readings)
    plant.readings[100:, tag] += 2 * np.minimum(np.arange(1, LIVE_ROWS - 99) / over, 1)
    plant.target += response(plant.readings) - before
    for count, status in enumerate(watch(sensor, plant, LIVE_ROWS), 1):
        named = status.drift.get(TAGS[tag], 0) >= max(1, *status.drift.values())
        if named and count * LAB_EVERY > 100:
            return count * LAB_EVERY - 100
    return np.inf


def results_to_report_change(rig: Rig, gains: Floats, offset: float = 0.0) -> float:
    """Lab results from a change in how the target responds, until drift of the errors is raised."""
    sensor, plant = rig.start()
    change = response(plant.readings, gains) - response(plant.readings) + offset
    plant.target[20 * LAB_EVERY :] += change[20 * LAB_EVERY :]
    for count, status in enumerate(watch(sensor, plant, 120 * LAB_EVERY), -19):
        if count > 0 and (status.residual_drift or 0) >= 1:
            return count
    return np.inf


def cost_of_typo(rig: Rig, typo: Callable[[float], float]) -> float:
    """How much one wrong result raises the RMSE over the next 20 results' time, as a share."""
    sensor, plant = rig.start()
    labs, after = plant.labs(), slice(10 * LAB_EVERY, 30 * LAB_EVERY)
    labs[10] = replace(labs[10], value=typo(labs[10].value))
    wrong, right = run(sensor, plant, after.stop, labs), run(*rig.start(), after.stop)
    return error(wrong, plant, after) / error(right, plant, after) - 1


def without(rig: Rig, tag: int) -> tuple[float, float]:
    """With a tag lost for good: the RMSE over that of the last lab value, and the share `bad`."""
    sensor, plant = rig.start()
    plant.readings[:, tag] = BAD
    estimates = run(sensor, plant, 2000)
    _, known, values = np.array([(r.sampled, r.known, r.value) for r in rig.plant.labs()]).T
    held = replace(estimates, estimate=values[known.searchsorted(estimates.times, "right") - 1])
    return error(estimates, plant) / error(held, plant), np.mean(estimates.quality == Quality.BAD)


def misleading_rows(rig: Rig, fault: str, tag: int) -> tuple[float, int]:
    """The rows until a fault is named, and the later rows that it moves by more than the
    interval's half-width and that are `good` all the same."""
    (sensor, plant), (rows, reading) = rig.start(), FAULTS[fault]
    right = run(*rig.start(), 2 * FAULT_ROWS)
    plant.readings[50 : 50 + rows, tag] = reading(plant.readings[49, tag])
    wrong = run(sensor, plant, 2 * FAULT_ROWS)
    amiss = map(tuple.__add__, wrong.reasons[50:], wrong.notes[50:])
    named = [any(word.endswith(f":{TAGS[tag]}") for word in words) for words in amiss]
    moved = np.abs(wrong.estimate - right.estimate) > (wrong.upper - wrong.lower) / 2
    delay = named.index(True) if any(named) else np.inf
    return delay, int((moved & (wrong.quality == Quality.GOOD))[50 + min(delay, 10) :].sum())


def measure(rig: Rig) -> Iterator[tuple[str, float]]:
    names = "input drift alarm, % of time", "error drift alarm, % of time", "good, % of rows"
    for name, share in zip(names, unchanged(rig), strict=True):
        yield f"unchanged: {name}", 100 * share
    for tag in (0, 4):
        yield "two-sigma step: rows until named", rows_to_name_shift(rig, tag)
        yield "two sigma over 200 rows: rows until named", rows_to_name_shift(rig, tag, 200)
    for name, factor in (("reversed", -1), ("doubled", 2)):
        gains = GAINS * np.where(np.arange(len(TAGS)) == 0, factor, 1)
        yield f"main gain {name}: results until raised", results_to_report_change(rig, gains)
    yield "target offset by 0.3: results until raised", results_to_report_change(rig, GAINS, 0.3)
    yield "result times ten: % more RMSE", 100 * cost_of_typo(rig, lambda value: 10 * value)
    yield "result off by 0.5: % more RMSE", 100 * cost_of_typo(rig, lambda value: value + 0.5)
    for tag in range(len(TAGS)):
        ratio, bad = without(rig, tag)
        yield "one tag lost: RMSE over last lab value's", ratio
        yield "one tag lost: bad, % of rows", 100 * bad
    for fault in FAULTS:
        for tag in range(3):
            delay, rows = misleading_rows(rig, fault, tag)
            yield f"{fault}: rows until named", delay
            yield "any fault: rows moved yet good", rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plants", type=int, default=20)
    parser.add_argument("--history", type=int, default=4000, help=f"a multiple of {LAB_EVERY}")
    parser.add_argument("--model", default="auto")
    options = parser.parse_args()
    figures: dict[str, list[float]] = {}
    for seed in range(options.plants):
        plant = simulate(seed, options.history + LIVE_ROWS, related=seed % 2 == 0)
        for name, figure in measure(Rig.build(plant, options.history, model=options.model)):
            figures.setdefault(name, []).append(figure)
    print(f"{'':50}", *(f"{word:>8}" for word in ("mean", "least", "median", "90%", "most")))
    for name, found in figures.items():
        spread = np.quantile(found, [0, 0.5, 0.9, 1], method="inverted_cdf")
        print(f"{name:50}", *(f"{figure:8.2f}" for figure in (np.mean(found), *spread)))


if __name__ == "__main__":
    main()
