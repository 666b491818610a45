"""SIGKILL, again and again, while the plant goes on sending.

One sensor retrains and is promoted. A second keeps its first model, so that each of its estimates
can be compared with a run that was never interrupted.
"""

import shutil
import signal
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from math import inf
from pathlib import Path
from random import Random

import numpy as np
from confluent_kafka import TopicPartition

from softsensor.errors import SoftSensorError
from softsensor.sensor.records import Decision, Outcome
from softsensor.service.state.store import open_store
from tests.clusters import alive, descendants, until
from tests.faults.scenarios.findings import Finding, every_lab, every_row, times_of, undisturbed
from tests.faults.scenarios.plant import STEADY, furnace
from tests.faults.scenarios.rig import SENSOR, Estimate, Rig
from tests.faults.scenarios.scorer import Scorer
from tests.sensors import restarted
from tests.states import open_sensor, store_in

FULL = {"start": 6, "scoring": 22, "checkpoint": 8, "retraining": 8, "promotion": 6}
QUICK = {"checkpoint": 1, "promotion": 1}
OTHER = "steady"


@dataclass(frozen=True)
class Life:
    """One run of the scorer."""

    began: float
    resumed: dict[str, float]  # by sensor: the last row in the checkpoint that it started from


def run(folder: Path, quick: bool) -> Iterator[Finding]:
    random, plant = Random(0), furnace(20_000, quick)
    moments = list(Counter(QUICK if quick else FULL).elements())
    random.shuffle(moments)
    with Rig(folder, plant) as rig:
        rig.add()
        rig.add(OTHER, retrain=STEADY)
        resumed = dict.fromkeys(rig.sensors, -inf)
        lives, seen, children = [], Counter[str](), []
        with rig.flowing(rate=6):
            for number, moment in enumerate(moments):
                if moment in ("retraining", "promotion"):
                    _change_settings(rig, number)
                with rig.serve() as scorer:
                    lives.append(Life(scorer.began, resumed))
                    children += _kill(rig, scorer, moment, random, seen)
                seen["killed"] += scorer.process.returncode == -signal.SIGKILL
                resumed = _look_at_state(rig, scorer, seen)
        with rig.serve() as scorer:
            lives.append(Life(scorer.began, resumed))
            rig.feed(1)
            rig.scored(scorer)
        yield Finding(
            "Killed by SIGKILL",
            f"{seen['killed']} times: {seen['start']} while starting, {seen['journal']} inside a "
            f"checkpoint's transaction, {seen['retraining']} while the retrainer actor worked, "
            f"{seen['swap']} between a promotion and its checkpoint",
            seen["killed"] == len(moments)
            and all(seen[key] for key in ("journal", "swap", *("retraining",) * (not quick))),
        )
        yield Finding(
            "The state always opens",
            f"{seen['opened']} of {2 * len(moments)} times; Kafka's offsets were ahead of it "
            f"{seen['ahead']} times",
            seen["opened"] == 2 * len(moments) and not seen["ahead"],
        )
        yield from _audit(rig, lives)
        left = _outliving(children)
        yield Finding("No process outlives its scorer", f"{left} of {len(children)}", not left)


def _change_settings(rig: Rig, number: int) -> None:
    """A new excluded period, before all the data, causes a retraining and a sure promotion."""
    start = datetime(2000, 1, 1, tzinfo=UTC)
    rig.sensors[SENSOR]["exclude"] = [{"start": start, "end": start + timedelta(number + 1)}]


def _kill(rig: Rig, scorer: Scorer, moment: str, random: Random, seen: Counter[str]) -> list:
    """Returns the processes that the scorer had started."""
    process, journal = scorer.process, rig.state / f"{SENSOR}.sqlite-journal"
    if moment == "promotion":
        scorer.last_words = f"{SENSOR}: retraining. Promoted"
        scorer.wait()
        return []
    if moment == "start":
        time.sleep(random.uniform(0.5, 3))
    elif moment == "retraining":
        scorer.busy("RetrainerActor.retrain", process.pid)
        time.sleep(random.uniform(0, 1))
    else:
        scorer.shows("up", 1)
        time.sleep(random.uniform(0, 6 if moment == "scoring" else 1))
    children = descendants(pid=process.pid)
    if moment == "checkpoint":
        scorer.until(lambda: _frozen_with(journal, scorer), "it wrote a checkpoint")
    else:
        process.suspend()
    # It stands still from here to its death, so what is seen now is what the kill meets.
    seen["start"] += "Scoring" not in scorer.log
    seen["retraining"] += bool(descendants("ray::RetrainerActor.retrain", process.pid))
    process.kill()
    scorer.wait()
    return children


def _frozen_with(file: Path, scorer: Scorer) -> bool:
    """Try for a while to stop the scorer at a moment when a short-lived file is there."""
    for _ in range(2000):
        if file.exists():
            scorer.process.suspend()
            until(lambda: scorer.process.status() == "stopped")
            if file.exists():
                return True
            scorer.process.resume()
        time.sleep(0.0005)
    return False


def _look_at_state(rig: Rig, scorer: Scorer, seen: Counter[str]) -> dict[str, float]:
    """Opens a copy, so that the next scorer meets just what this one left."""
    copy = shutil.copytree(rig.state, rig.state.with_name("copy"), dirs_exist_ok=True)
    seen["journal"] += any(rig.state.glob("*-journal"))
    resumed = {}
    for name in rig.sensors:
        store = store_in(copy, name)
        try:
            stored = store.load()
            resumed[name] = restarted(stored.snapshot, rig.config.sensors[name].settings).time
        except SoftSensorError as error:
            raise AssertionError(str(error)) from error
        seen["opened"] += 1
        with rig.consumer(name) as consumer:
            for at in consumer.committed([TopicPartition(t, 0) for t in ("readings", "labs")], 60):
                seen["ahead"] += at.offset > stored.stream.offsets.get(f"{at.topic}:0", 0)
    logged = scorer.log.count(f"{SENSOR}: retraining. Promoted")
    promotions = _promotions(store_in(copy, SENSOR).decisions()) - 1
    seen["swap"] += promotions < seen["promotions"] + logged
    seen["promotions"] = promotions
    shutil.rmtree(copy)
    return resumed


def _promotions(made: list[Decision]) -> int:
    return sum(decision.outcome is Outcome.PROMOTED for decision in made)


def _audit(rig: Rig, lives: list[Life]) -> Iterator[Finding]:
    plant, rows = rig.plant, len(rig.fed)
    for name in rig.sensors:
        estimates, sensor = rig.estimates[name], open_sensor(rig.config, name)
        counted = sum(sensor.status().estimates.values())
        for finding in (
            every_row(plant.rows.times[:rows], estimates),
            only_since_checkpoint(estimates, lives),
            every_lab(plant.known_by(rows), sensor),
            Finding("The metrics count each row once", f"{counted:,}", counted == rows),
        ):
            yield finding._replace(check=f"{finding.check} (`{name}`)")
    yield undisturbed(rig.estimates[OTHER], plant)
    made = open_store(rig.config, SENSOR).decisions()
    versions = [decision.model for decision in made if decision.trigger != "watch"]
    versions = [version for version in versions if version]
    champion = open_sensor(rig.config, SENSOR).status().model
    yield Finding(
        "The log of decisions is whole, and names the champion",
        f"{len(versions)} models, {_promotions(made)} promoted",
        versions == list(range(1, len(versions) + 1)) and made[-1].champion == champion,
    )


def only_since_checkpoint(estimates: list[Estimate], lives: list[Life]) -> Finding:
    """Each run publishes its rows once, and none that the checkpoint before it held."""
    times, needless = times_of(estimates), 0
    life = np.searchsorted([life.began for life in lives], [e.sent for e in estimates]) - 1
    for number in np.unique(life):
        own, resumed = times[life == number], lives[number].resumed[estimates[0].sensor]
        needless += len(own) - len(np.unique(own[own > resumed]))
    return Finding(
        "Only work since the last checkpoint is repeated", f"{needless} other repeats", not needless
    )


def _outliving(processes: list) -> int:
    deadline = time.monotonic() + 60
    while (left := sum(map(alive, processes))) and time.monotonic() < deadline:
        time.sleep(0.1)
    return left
