"""Ways in which a scorer must end, or refuse to start, and harm nothing."""

import resource
import time
from collections.abc import Iterator
from pathlib import Path

from softsensor.service.checkpointer import EVERY
from tests.faults.scenarios.findings import Finding, every_lab, every_row, refusal, undisturbed
from tests.faults.scenarios.plant import STEADY, furnace
from tests.faults.scenarios.rig import SENSOR, Rig
from tests.faults.scenarios.scorer import Scorer
from tests.states import open_sensor, store_in


def run(folder: Path, quick: bool) -> Iterator[Finding]:
    plant = furnace(20_000, quick)
    with Rig(folder, plant, nodes=2) as rig:
        rig.add(retrain=STEADY)
        rig.lead(estimates=2, others=1)
        estimates, file = rig.estimates[SENSOR], store_in(rig.state, SENSOR).database.path
        with rig.flowing(rate=50):
            with rig.serve() as scorer:
                scorer.shows("up", 1)
                with rig.serve() as second:
                    yield _refuses("A second scorer is refused", second, "another scorer")
                rig.scored(scorer)
            with rig.serve() as next_scorer:
                next_scorer.shows("up", 1)
                rig.scored(next_scorer)
                times = [estimate.time for estimate in estimates]
                repeats = len(times) - len(set(times))
                yield Finding(
                    "SIGTERM stores everything",
                    f"exit status {scorer.process.returncode}, {repeats} repeats after it",
                    scorer.process.returncode == 0 and not repeats,
                )
                next_scorer.process.rlimit(resource.RLIMIT_FSIZE, (file.stat().st_size,) * 2)
                yield _refuses("A state that cannot grow stops it", next_scorer, "free space")

        sound = file.read_bytes()
        file.write_bytes(damaged := sound[: len(sound) // 2] + bytes(len(sound) // 2))
        with rig.serve() as scorer:
            finding = _refuses("A damaged state is refused, and left alone", scorer, "damaged")
        yield finding._replace(met=finding.met and file.read_bytes() == damaged)
        file.write_bytes(sound)

        with rig.serve() as scorer:
            rig.play(scorer, 1, step=1)
            with rig.down(2):
                rig.feed(50)
                scorer.shows("row_timestamp_seconds", plant.rows.times[len(rig.fed) - 1])
                time.sleep(2 * EVERY)
                scorer.process.kill()
                scorer.wait()
        ahead = open_sensor(rig.config, SENSOR).time > estimates[-1].time.timestamp()
        yield Finding(
            "Killed while Kafka has not taken its estimates",
            f"the state is {'ahead of' if ahead else 'no further than'} what was published",
            not ahead,
        )

        with rig.serve() as scorer:
            rig.feed(1)
            rig.scored(scorer)
        rows = len(rig.fed)
        yield every_row(plant.rows.times[:rows], estimates)
        yield every_lab(plant.known_by(rows), open_sensor(rig.config, SENSOR))
        yield undisturbed(estimates, plant)


def _refuses(check: str, scorer: Scorer, words: str) -> Finding:
    return refusal(check, scorer.wait(), scorer.log, words)
