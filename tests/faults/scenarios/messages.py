"""Floods of bad messages among good ones, for each decoder.

Most are spoiled copies of messages from the history: cut short, with a stray byte, with a field
gone or replaced by junk. The others are noise, or good but for an impossible time.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from random import Random

import numpy as np

from softsensor.arrays import Rows
from softsensor.demo.furnace import TAGS, TARGET
from softsensor.formats.messages.encode import lab_message, reading_messages
from softsensor.formats.messages.presets import PRESETS, MessageFormat
from tests.faults.scenarios.findings import Finding, every_row, undisturbed
from tests.faults.scenarios.garbage import spoil
from tests.faults.scenarios.plant import STEADY, Plant, furnace
from tests.faults.scenarios.rig import TOPICS, Rig
from tests.faults.scenarios.scorer import Scorer
from tests.states import store_in

LAB = "lab"
BURST = 5000
"""Bad messages for each decoder, before waiting: a partition of this broker keeps only 5 MiB."""
YEAR = 365 * 86400


def run(folder: Path, quick: bool) -> Iterator[Finding]:
    rows, each = (50, 40) if quick else (1000, 100)
    plant, random = furnace(rows, quick), Random(0)
    sent, sure = Counter[str](), Counter[str]()
    with Rig(folder, plant) as rig:
        for name in (*PRESETS, LAB):
            topics = TOPICS | {"readings": f"{name}.in", "dead_letters": f"{name}.dead"}
            topics |= {"labs": "lab.labs"} if name == LAB else {}
            for topic in set(topics.values()) - set(TOPICS.values()):
                rig.broker.create_topic(topic)
            rig.add(name, topics=topics, format=_layout(name).preset, retrain=STEADY)
        rig.feed_labs(rows)
        for lab in plant.labs:
            rig.send("lab.labs", lab_message(lab, TARGET))
        with rig.serve() as scorer:
            for row in range(rows):
                for name in rig.sensors:
                    good = _messages(plant.rows[row : row + 1], name)
                    bad = list(_bad(plant, name, each, random, jump=0 < row < rows - 3))
                    for key, value, certain in bad:
                        sent[name], sure[name] = sent[name] + 1, sure[name] + certain
                        if name == LAB:
                            rig.send("lab.labs", value)
                        else:
                            good.insert(random.randrange(len(good)), (key, value))
                    for key, value in good:
                        rig.send(f"{name}.in", value, key)
                if (row + 1) * each % BURST == 0:
                    _read_all(rig, scorer)
            rig.scored(scorer, rows)
            _read_all(rig, scorer)
            memory = scorer.peak_memory()
        for name in rig.sensors:
            estimates, rejected = (
                rig.estimates[name],
                store_in(rig.state, name).load().stream.rejected,
            )
            same, refused = undisturbed(estimates, plant), sum(rejected.values())
            refused, letters = refused - rejected.get("late", 0), rig.end(f"{name}.dead")
            yield Finding(
                f"`{name}`: the good ones' estimates are unchanged",
                f"{sent[name]:,} bad: {refused:,} rejected, {letters:,} dead letters; {same.found}",
                every_row(plant.rows.times, estimates).met
                and same.met
                and sure[name] <= refused == letters <= sent[name],
            )
        yield Finding(
            "No crash, and a short log",
            f"exit status {scorer.process.returncode}, {len(scorer.log.splitlines())} lines, "
            f"{memory:.0f} MB of memory at most",
            scorer.process.returncode == 0 and len(scorer.log.splitlines()) < sent.total() / 100,
        )


def _layout(name: str) -> MessageFormat:
    return MessageFormat.model_validate("rows" if name == LAB else name)


def _messages(rows: Rows, name: str) -> list[tuple[bytes | None, bytes]]:
    return [(key, value) for _, key, value in reading_messages(rows, TAGS, _layout(name))]


def _bad(
    plant: Plant, name: str, count: int, random: Random, jump: bool
) -> Iterator[tuple[bytes | None, bytes | None, bool]]:
    """Each with its key, and whether it must be rejected. What a decoder can read of the others
    is from the history, and so is passed over."""
    lab, values = random.choice(plant.past_labs[:-1]), plant.rows.values[:1]

    def stamped(time: float) -> tuple[bytes | None, bytes]:
        if name == LAB:
            return None, lab_message(replace(lab, sampled=time), TARGET)
        return random.choice(_messages(Rows(np.array([time]), values), name))

    times = [0.0, 129.0 * YEAR]  # 1970 and 2099
    if jump and name != LAB:
        times.append(plant.rows.times[-1] + 86400)
    for time in times:
        yield *stamped(time), True
    key, good = stamped(lab.sampled)
    for _ in range(count - len(times)):
        yield key, *spoil(good, random)


def _read_all(rig: Rig, scorer: Scorer) -> None:
    rig.flush()
    for name, settings in rig.sensors.items():
        topic = settings["topics"]["labs" if name == LAB else "readings"]
        rig.stored(scorer, name, topic)
