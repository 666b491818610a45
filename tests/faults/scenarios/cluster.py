"""Parts of a two-node Ray cluster are killed while it retrains, and then all of it."""

import json
import os
import secrets
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from unittest import mock

import numpy as np
import psutil

from softsensor.sensor.records import Outcome
from softsensor.service.state.store import open_store
from tests.clusters import descendants, ray_node
from tests.faults.scenarios.findings import Finding, every_row, times_of
from tests.faults.scenarios.plant import furnace
from tests.faults.scenarios.rig import SENSOR, Rig
from tests.faults.scenarios.scorer import Scorer

LONGEST_WAIT = 5.0
"""Seconds from a row to its estimate. Ray takes longer than this to notice a death, or to start."""


def run(folder: Path, quick: bool) -> Iterator[Finding]:
    seconds, plant = 2 if quick else 120, furnace(20_000, quick)
    # A killed node cannot remove its files, so they are put where the scenario's own are.
    environment = {"RAY_AUTH_TOKEN": secrets.token_hex(16), "TMPDIR": str(folder)}
    with mock.patch.dict(os.environ, environment), ExitStack() as stack:

        def start(*options: str) -> tuple[psutil.Process, str]:
            node = stack.enter_context(ray_node("--cpus=1", *options))
            return psutil.Process(node.pid), json.loads(node.stdout.readline())["address"]

        rig = stack.enter_context(Rig(folder, plant))
        head, rig.ray = start("--port=0")
        rig.add(retrain={"every": "1h"})  # so that one follows another
        with rig.serve() as scorer:
            scorer.shows("up", 1)
            with rig.flowing(rate=10):
                if not quick:
                    worker, _ = start(f"--address={rig.ray}")
                    for actor in ("Evaluator.evaluate", "RetrainerActor.retrain"):
                        scorer.busy(actor).kill()
                        yield _resumes(scorer, f"Killed in {actor}")
                    scorer.busy("Evaluator.evaluate", worker.pid)
                    _kill(worker)
                    yield _resumes(scorer, "A worker node killed while it evaluates")
                    worker, _ = start(f"--address={rig.ray}")
                scorer.busy("RetrainerActor.retrain")
                _kill(head, *([] if quick else [worker]))
                before = len(rig.estimates[SENSOR])
                time.sleep(seconds)
                rig.scored(scorer)
                scored, up = len(rig.estimates[SENSOR]) - before, scorer.metric("ray_up")
                yield Finding(
                    f"All of Ray is gone for {seconds} s",
                    f"{scored:,} estimates meanwhile; `ray_up` is {up[0]:g}",
                    scored > 0 and (quick or up == [0]),
                )
                start(f"--port={rig.ray.rpartition(':')[2]}")
                yield _resumes(scorer, "A new head at the same address", 1 if quick else 2)
            rig.scored(scorer)
        yield every_row(plant.rows.times[: len(rig.fed)], rig.estimates[SENSOR])
        if not quick:
            yield _never_stops(rig)
            yield from _hung(rig)


def _kill(*nodes: psutil.Process) -> None:
    """Like a power cut: no process gets to say goodbye."""
    processes = [process for node in nodes for process in (node, *descendants(pid=node.pid))]
    for act in (psutil.Process.suspend, psutil.Process.kill):
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                act(process)


def _resumes(scorer: Scorer, fault: str, count: int = 2) -> Finding:
    """Of two retrainings that end after a fault, one began after it. Fails by raising."""
    began, before = time.monotonic(), scorer.retrainings()
    scorer.until(lambda: scorer.retrainings() >= before + count, "retraining had resumed")
    return Finding(fault, f"{count} more retrainings in {time.monotonic() - began:.0f} s", True)


def _never_stops(rig: Rig) -> Finding:
    estimates = rig.estimates[SENSOR]
    fed = np.array(rig.fed)[rig.plant.rows.times.searchsorted(times_of(estimates))]
    longest = float(np.max([estimate.read for estimate in estimates] - fed))
    return Finding(
        f"Scoring never stops: no row waits {LONGEST_WAIT:g} s",
        f"{longest:.1f} s at most",
        longest < LONGEST_WAIT,
    )


def _hung(rig: Rig) -> Iterator[Finding]:
    rig.sensors[SENSOR]["retrain"] = {"every": "1h", "timeout": "60s"}
    with rig.serve() as scorer, rig.flowing(rate=10):
        scorer.busy("RetrainerActor.retrain").suspend()
        scorer.shows("retrain_failing", 1)
        yield _resumes(scorer, "The retrainer actor hangs", 1)
    made = open_store(rig.config, SENSOR).decisions()
    at = max(at for at, decision in enumerate(made) if decision.outcome is Outcome.FAILED)
    kept = made[at].champion == made[at - 1].champion
    yield Finding(
        "A hung retraining times out, and the champion stays",
        f"{made[at].reason}; model {made[at - 1].champion}, then {made[at].champion}",
        kept and "timed out" in made[at].reason,
    )
