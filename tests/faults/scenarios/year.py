"""A year of one-minute rows, played a day at a time, with a turnaround in it.

A lab result comes every two hours. In the turnaround the instruments read a cold furnace and the
lab rests. Afterwards two of the instruments that matter have been recalibrated.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from softsensor.arrays import Rows
from softsensor.demo.furnace import TAGS, TAP_ROWS, TARGET, blast_furnace
from softsensor.models.comparison import rms
from softsensor.sensor.records import Outcome, Reason
from softsensor.sensor.settings import DEFAULT_WINDOW
from softsensor.service.state.store import open_store
from tests.faults.scenarios.findings import Finding, errors_at, numbers_of, times_of
from tests.faults.scenarios.plant import START, Plant
from tests.faults.scenarios.rig import SENSOR, Rig
from tests.sensors import furnace_events

DAY, LAB_ROWS, SETTLE_ROWS = 1440, 120, 240
FURNACE = {"period": 60.0, "start": START}
RECALIBRATED = {"blast_temp": 18.0, "coal_rate": 2.5}
LEVEL = 1.1
"""By this factor at most, the last quarter's peak may exceed the peak before it."""


@dataclass(frozen=True)
class Calendar:
    """In days."""

    history: int
    stop: int
    start: int
    end: int


def run(folder: Path, quick: bool) -> Iterator[Finding]:
    days = Calendar(5, 2, 4, 6) if quick else Calendar(30, 190, 235, 365)
    plant = _plant(folder, days, quick)
    memory, disk, alarms = [], [], 0
    with Rig(folder, plant) as rig:
        rig.add()
        with rig.serve() as scorer:
            for day in range(days.end):
                rig.play(scorer, DAY, step=DAY)
                memory.append(scorer.peak_memory())
                scorer.peak_memory(reset=True)
                disk.append(sum(file.stat().st_size for file in rig.state.glob("*.sqlite")) / 1e6)
                if days.stop <= day < days.start:
                    scores = scorer.metric("drift_score") + scorer.metric("residual_drift_score")
                    alarms += max(scores + scorer.metric("lab_overdue")) >= 1
        made = open_store(rig.config, SENSOR).decisions()
    estimates = rig.estimates[SENSOR]
    assert np.array_equal(times_of(estimates), plant.rows.times), "a row has no estimate, or two"
    failed = sum(decision.outcome is Outcome.FAILED for decision in made)
    yield Finding(
        "Each row has one estimate, and no retraining fails",
        f"{len(estimates):,} rows, {len(made) - 1} decisions, {failed} failed",
        not failed,
    )
    if not quick:
        full = next(d.time for d in made if d.lab_results >= DEFAULT_WINDOW)
        day = int(plant.rows.times.searchsorted(full)) // DAY
        yield Finding("The window is full before the stop", f"by day {day}", day < days.stop)
        yield levels_off("Memory", memory)
        yield levels_off("Disk", disk)

    stop, up = days.stop * DAY, days.start * DAY + SETTLE_ROWS
    down = sum(
        (e.quality, e.estimate) == ("bad", None) and Reason.PLANT_DOWN in e.reasons
        for e in estimates[stop:up]
    )
    first, last = plant.rows.times[[stop + DAY, up - 1]]
    retrained = sum(first <= decision.time <= last for decision in made)
    yield Finding(
        "In the stop: `bad` with no number, no retraining and no alarm",
        f"{down:,} of {up - stop:,} rows; {retrained} retrainings, {alarms} days with an alarm",
        down == up - stop and not retrained and not alarms,
    )
    yield from _comeback(rig, stop, up, quick)


def levels_off(what: str, daily: Sequence[float]) -> Finding:
    quarters = [max(part) for part in np.array_split(daily, 4)]
    return Finding(
        f"{what} levels off",
        "peaks by quarter: " + ", ".join(f"{peak:.0f}" for peak in quarters) + " MB",
        quarters[-1] <= LEVEL * max(quarters[:-1]),
    )


def _comeback(rig: Rig, stop: int, up: int, quick: bool) -> Iterator[Finding]:
    plant, estimates = rig.plant, rig.estimates[SENSOR]
    labs = [lab for lab in plant.labs if lab.sampled >= plant.rows.times[up]]
    rows = plant.rows.times.searchsorted([lab.sampled for lab in labs])
    _, lower, upper = numbers_of([estimates[row] for row in rows]).T
    values = np.array([lab.value for lab in labs])
    agrees = (lower <= values) & (values <= upper)
    doubted = next(
        (at for at, e in enumerate(estimates[up:]) if Reason.RESTARTED not in e.reasons), -1
    )
    known = sum(lab.known <= plant.rows.times[up + doubted] for lab in labs)
    yield Finding(
        "After it: `uncertain` until lab results agree",
        f"for {doubted / 60:.0f} h and {known} lab results",
        doubted > 0
        and all(estimate.quality == "uncertain" for estimate in estimates[up : up + doubted])
        and known >= 2
        and bool(agrees[known - 2 : known].all()),
    )
    errors, week = errors_at(labs, estimates), 7 * DAY // LAB_ROWS
    earlier = [lab for lab in plant.labs if lab.sampled < plant.rows.times[stop]]
    before, first_week = rms(errors_at(earlier[-4 * week :], estimates)), rms(errors[1:week])
    yield Finding(
        "The lab correction starts afresh",
        f"RMSE {before:.3f} before the stop; the first result is {abs(errors[0]):.3f} off, and "
        f"the rest of that week's {first_week:.3f}",
        first_week < abs(errors[0]) / 2,
    )
    if not quick:
        good = np.array([estimates[row].quality == "good" for row in rows])
        month = slice(4 * week)
        honest, end = agrees[month][good[month]].mean(), rms(errors[-4 * week :])
        yield Finding(
            "`good` comes back, and the lab agrees with it",
            f"{good[month].mean():.0%} good in the first four weeks, {honest:.0%} of them inside "
            f"the interval; RMSE {end:.3f} in the year's last four",
            good[month].mean() > 0.5 and honest >= 0.85 and end < 1.5 * before,
        )


def _plant(folder: Path, days: Calendar, quick: bool) -> Plant:
    past = days.history * DAY
    history = blast_furnace(past, **FURNACE)
    history.loc[history.index % LAB_ROWS > 0, [TARGET, "reported"]] = None
    history.to_csv(folder / "history.csv", index=False)

    rows, labs = furnace_events(days.end * DAY, first=past, **FURNACE)
    rows = Rows(rows.times, rows.values.copy())
    stop = slice(days.stop * DAY, days.start * DAY)
    rows.values[stop] *= 0.02
    for tag, shift in RECALIBRATED.items():
        rows.values[stop.stop :, list(TAGS).index(tag)] += shift
    since, until = rows.times[[stop.start, stop.stop + SETTLE_ROWS]]
    labs = [lab for lab in labs[:: LAB_ROWS // TAP_ROWS] if not since <= lab.sampled < until]
    running = {"tag": "blast_flow", "above": 2000, "settle": f"{SETTLE_ROWS}min"}
    settings = {"target": TARGET, "history": "history.csv", "running": running}
    return Plant(settings | {"model": "kelm" if quick else "auto"}, None, [], rows, labs)
