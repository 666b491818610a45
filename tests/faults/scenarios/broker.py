"""Kafka goes away, in whole and in part, moves its leaders, and refuses writes."""

import time
from collections.abc import Iterator
from pathlib import Path

from confluent_kafka import KafkaError

from tests.faults.scenarios.findings import Finding, every_lab, every_row
from tests.faults.scenarios.plant import STEADY, furnace
from tests.faults.scenarios.rig import SENSOR, Rig
from tests.faults.scenarios.scorer import Scorer
from tests.states import open_sensor

GROWTH_MB = 50
PARTITIONS = 4
ERRORS = (
    KafkaError.NOT_ENOUGH_REPLICAS,
    KafkaError.NOT_LEADER_FOR_PARTITION,
    KafkaError.REQUEST_TIMED_OUT,
    KafkaError.TOPIC_AUTHORIZATION_FAILED,  # the client does not retry this and the next
    KafkaError.UNKNOWN,
)


def run(folder: Path, quick: bool) -> Iterator[Finding]:
    seconds, rate, errors = (1, 200, 1) if quick else (60, 2000, 4)
    plant = furnace(30_000 if quick else 250_000, quick)
    # Few lab results, so that the model stays small and any growth is the faults' doing.
    plant.labs = plant.labs[:: 5 if quick else 200]
    with Rig(folder, plant, nodes=3, partitions=PARTITIONS) as rig:
        rig.add(retrain=STEADY)
        rig.lead(estimates=2, others=1)
        with rig.serve() as scorer:
            rig.feed(5 * rate)
            rig.scored(scorer)
            before = scorer.peak_memory(reset=True)
            with rig.flowing(rate / 10):
                with rig.down(-1):
                    time.sleep(seconds)
                    reported = scorer.metric("broker_up") == [0]
                yield _resumes(rig, scorer, f"All brokers down for {seconds} s")
            # Readings keep coming fast while no estimate can leave, which tempts a buffer to grow.
            with rig.flowing(rate), rig.down(2):
                time.sleep(seconds)
                reported &= scorer.metric("broker_up") == [0]
            yield _resumes(rig, scorer, f"The estimates' leader down for {seconds} s")
            for node in (3,) if quick else (3, 1, 2):
                rig.feed(rate)  # these are on their way as the leaders move
                rig.lead(estimates=node, others=node % 3 + 1)
                rig.feed(rate)
                yield _resumes(rig, scorer, "A new leader for every partition")
            if not quick:
                yield from _side_topics(rig, scorer)
            for error in ERRORS:
                with scorer.suspended():  # or the plant's producer would get the errors
                    rig.feed(100)
                    rig.flush()
                    rig.broker.fail_produce(errors, error)
                yield _resumes(rig, scorer, f"{errors} writes get {KafkaError(error).name()}")
            growth = scorer.peak_memory() - before
            scorer.shows("broker_up", 1)
        if not quick:
            yield Finding("`broker_up` is 0 in both outages", str(reported), reported)
        yield every_row(plant.rows.times[: len(rig.fed)], rig.estimates[SENSOR])
        yield every_lab(plant.known_by(len(rig.fed)), open_sensor(rig.config, SENSOR))
        yield Finding(
            f"Memory grows by under {GROWTH_MB} MB",
            f"{growth:.0f} MB at its peak, from {before:.0f} MB",
            growth < GROWTH_MB,
        )


def _side_topics(rig: Rig, scorer: Scorer) -> Iterator[Finding]:
    """Estimates need neither the lab's partition nor the dead letters'."""
    rig.lead(estimates=1, others=1)
    for topic in ("labs", "dead"):
        rig.broker.move_leader(topic, 0, 3)
    with rig.down(3):
        rig.send("readings", b"not JSON")
        rig.feed(1000)
        yield _resumes(rig, scorer, "The lab results' and dead letters' leader stays down")
        rig.stored(scorer, SENSOR, "readings")
    rig.flush()


def _resumes(rig: Rig, scorer: Scorer, fault: str) -> Finding:
    """Fails by raising, if the scorer ends or never catches up."""
    began, rows = time.monotonic(), len(rig.fed)
    behind = rows - len({estimate.time for estimate in rig.estimates[SENSOR]})
    rig.scored(scorer, rows)
    return Finding(fault, f"{behind:,} rows caught up in {time.monotonic() - began:.0f} s", True)
