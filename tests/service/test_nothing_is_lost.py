"""Random settings, commands, restarts and kills, against a plain record of what must be kept.

`SEQUENCES=100` tries more seeds. A failure lists the steps that led to it.
"""

import os
import random

import numpy as np
import pytest

from softsensor.formats.times import format_time
from softsensor.sensor.alignment.time_jumps import WITNESSES
from softsensor.sensor.engine import Engine
from softsensor.sensor.lifecycle.registry import KEPT_MODELS, RAMP_ROWS
from softsensor.sensor.records import LabResult, LabState
from softsensor.service.actions import Command
from tests.service.small_plant import HISTORY, INPUTS, PERIOD, START, Plant, excluded, time_of

STEPS = 25
LEFT_OUT = None
COMMANDS = ["freeze", "rollback", "add", "import", "accept", "off", "on"]
COMMANDS += ["unfreeze", "retrain", "promote", "withdraw"] * 2


EVERYTHING = excluded(-10, 9000)
IMPOSSIBLE = NO_READING, NEVER_UP, NO_RESULT = (
    {"flow": {"range": [0, 1]}},
    {"tag": "flow", "above": 1000},
    [100, 200],
)
CHOICES = {  # the first of each is the usual one
    "inputs": [
        INPUTS,
        INPUTS[::-1],
        INPUTS[1:],
        INPUTS[:2],
        [*INPUTS, "spare"],
        ["newcomer", *INPUTS],
        ["tmep", *INPUTS[1:]],
        LEFT_OUT,
    ],
    "target": ["Q", "QQ"],
    "model": ["kelm", "ensemble"],
    "tags": [LEFT_OUT, {"flow": {"dead_time": "20min"}}, NO_READING],
    "exclude": [LEFT_OUT, excluded(20, 40), excluded(HISTORY, HISTORY + 30), EVERYTHING],
    "running": [
        LEFT_OUT,
        {"tag": "motor", "above": 1},
        NEVER_UP,
        {"tag": "mtoor", "above": 1},
    ],
    "range": [LEFT_OUT, [0, 10], NO_RESULT],
    "period": [LEFT_OUT, "10min", "1min"],
    "timezone": [LEFT_OUT, "Europe/Berlin", "Asia/Tokyo"],
    "retrain.window": [LEFT_OUT, "16h", "90d"],
    "retrain.approval": ["auto", "manual"],
    "history": ["history.csv", LEFT_OUT, "moved-away.csv"],
}


class Examiner:
    """Acts on a sensor, keeps its own record, and compares the stored state with that."""

    def __init__(self, folder, seed):
        self.random, self.plant, self.steps = random.Random(seed), Plant(folder, seed), []
        self.scorer = self.plant.scorer
        self.settings = self.earlier = {}
        self.labs, self.withdrawn, self.off, self.frozen = {}, set(), set(), False
        self.models, self.champion, self.before_champion, self.audit = {}, 0, 0, []
        self.decisions = 0
        first = {name: values[0] for name, values in CHOICES.items()}
        first["retrain.approval"] = self.random.choice(["auto", "manual", "manual"])
        first["history"] = self.random.choice(["history.csv", "history.csv", LEFT_OUT])
        self.usual = first | {"history": "history.csv"}
        assert self.start(first)

    @property
    def stored(self):
        return self.plant.store.load().snapshot

    def start(self, settings):
        """Returns whether the start was taken."""
        self.stop()
        changed = {name for name in CHOICES if settings[name] != self.settings.get(name)}
        self.steps.append(f"start { ({name: settings[name] for name in sorted(changed)}) }")
        given = {name: value for name, value in settings.items() if value is not LEFT_OUT}
        retrain = {name[8:]: given.pop(name) for name in list(given) if name[:8] == "retrain."}
        self.scorer.settings = given | {"retrain": retrain | {"every": "300d"}}
        self.scorer.settings["history"] = settings["history"]
        before = self.plant.dump()
        if refusal := self.scorer.start():
            self.steps.append(f"refused: {refusal}")
            assert self.plant.dump() == before, "a refused start changed the state"
            assert changed, "it refuses the settings that it last ran with"
            assert self.may_refuse(settings), "it refuses what it could carry over"
            return False
        if self.settings:
            lines = self.plant.store.audit()[len(self.audit) :]
            told = {name for name in CHOICES for line in lines if line.subject.startswith(name)}
            assert told == changed, "the audit does not tell what changed"
        if settings["history"] == "history.csv" and not self.models:
            self.labs = {lab.sampled: lab.value for lab in self.plant.labs(0, HISTORY)} | self.labs
        self.earlier, self.settings = self.settings or settings, settings
        self.compare()
        return True

    def may_refuse(self, settings):
        invalid = settings["inputs"] is LEFT_OUT and settings["history"] is LEFT_OUT
        too_few = settings["exclude"] == EVERYTHING or (
            settings["exclude"] != self.settings["exclude"] and self.usable() < 45
        )
        untrainable = not self.models and settings["history"]
        return invalid or settings["target"] != self.settings["target"] or too_few or untrainable

    def usable(self):
        return sum(entry.state is LabState.ACCEPTED for entry in self.stored.labs)

    def stop(self):
        if self.scorer.up:
            self.scorer.stop()
            self.compare()

    def settle(self):
        """From now on, the sensor owes every lab result that came before its latest row."""
        self.plant.settle()
        reached = next_row(Engine(self.stored))
        assert reached >= self.plant.row - WITNESSES, "rows are lost"  # a short `period` holds some
        if self.settings["target"] == "Q":
            sent = self.plant.labs(HISTORY, reached - 1)
            self.labs = {lab.sampled: lab.value for lab in sent} | self.labs
        self.compare()

    def compare(self, by_hand=False):
        store, stored = self.plant.store, self.stored
        state = stored.state
        self.compare_models(stored, store.decisions(), by_hand)
        assert state.registry.frozen == self.frozen, "the freeze changed"
        assert set(state.inputs.off) >= self.off & set(state.wanted), "a tag came back into use"
        audit = store.audit()
        assert audit[: len(self.audit)] == self.audit, "the audit lost lines"
        self.audit = audit
        words = {entry.sampled: entry.result.value for entry in stored.labs}
        words |= {lab.sampled: lab.value for lab in state.waiting_labs}
        for sampled, value in self.labs.items():
            expected = None if sampled in self.withdrawn else value
            assert words.get(sampled, "lost") == expected, f"lab result {format_time(sampled)}"

    def compare_models(self, stored, decisions, by_hand):
        kept = {m.version: (m.seed, m.window, m.settings.recipe) for m in stored.models}
        for version, model in self.models.items():
            if version in kept or sum(later > version for later in kept) < KEPT_MODELS:
                assert kept.get(version) == model, f"model {version} is lost"
        assert len(decisions) >= self.decisions, "decisions are lost"
        for decision in decisions[self.decisions :]:
            if decision.champion != self.champion:
                watch = (decision.trigger, decision.champion) == ("watch", self.before_champion)
                free = self.settings["retrain.approval"] == "auto" or watch or not self.champion
                assert by_hand or (free and not self.frozen), f"by itself: {decision}"
                self.before_champion, self.champion = self.champion, decision.champion
        assert stored.state.registry.champion == self.champion, "no decision names this champion"
        self.models, self.decisions = kept, len(decisions)

    def other_settings(self):
        names = self.random.choices([*CHOICES, "inputs", "inputs"], k=self.random.choice([1, 1, 2]))
        return self.settings | {
            name: self.random.choice([x for x in CHOICES[name] if x != self.settings[name]])
            for name in names
        }

    # The steps

    def change(self):
        self.start(self.other_settings())

    def change_back(self):
        self.start(self.random.choice([self.earlier, self.usual]))

    def restart(self):
        self.start(self.settings)

    def halt(self):
        self.steps.append("stop")
        self.stop()

    def kill(self):
        self.steps.append("kill")
        self.scorer.kill()
        self.compare()

    def rows(self, count=None):
        count = self.random.choice([1, 4, 10, 30]) if count is None else count
        if not self.scorer.up and self.random.random() < 0.7:
            self.restart()
        settle = self.scorer.up and self.random.random() < 0.6
        self.steps.append(f"rows {count}{', settled' * settle}")
        self.plant.run(count)
        if settle:
            self.settle()
        self.compare()

    def command(self):
        if self.settings["target"] != "Q":
            return
        if self.scorer.up:  # so that only the command's own doing counts as by hand
            self.scorer.checkpoint()
            self.compare()
        pick, reason = self.random.choice, f"step {len(self.steps)}"
        kind = pick(COMMANDS)
        details, labs = {}, []
        if kind in ("add", "import"):
            for row in self.random.sample(range(self.plant.row + 3), 1 + 2 * (kind == "import")):
                value = float(self.plant.quality[row] + self.random.uniform(-0.05, 0.05))
                time = time_of(row) if time_of(row) in self.labs else time_of(row) + 7
                labs.append(LabResult(time, time, value * pick([1, 1, 1, 10])))
            details = {"labs": tuple(labs), "sampled": labs[0].sampled if kind == "add" else None}
        elif kind in ("accept", "withdraw"):
            among = self.withdrawn if kind == "accept" else self.labs
            details = {"sampled": pick(sorted(among or self.labs) or [0.0])}
        elif kind in ("off", "on"):
            details = {"tag": pick(sorted(self.off) if kind == "on" and self.off else INPUTS)}
        elif kind == "promote":
            details = {"version": pick([None, *self.models])}
        done = self.scorer.obey(Command(kind, reason=reason, **details))
        self.steps.append(f"{kind} {details}: {'done' if done else 'refused'}")
        lines = self.plant.store.audit()[len(self.audit) :]
        assert done == any(x.action.endswith(kind) and x.reason == reason for x in lines)
        if done:
            self.note(kind, details, labs)
        self.compare(by_hand=done and kind in ("promote", "rollback"))

    def note(self, kind, details, labs):
        for lab in labs:
            self.labs[lab.sampled] = lab.value
            self.withdrawn.discard(lab.sampled)
        match kind:
            case "freeze" | "unfreeze":
                self.frozen = kind == "freeze"
            case "withdraw":
                self.withdrawn.add(details["sampled"])
            case "accept":
                self.withdrawn.discard(details["sampled"])
            case "off":
                self.off.add(details["tag"])
            case "on":
                self.off.discard(details["tag"])

    def there_and_back(self):
        """The sensor must end as one does that had the same rows, and no change."""
        if not self.models or any(value in self.settings.values() for value in IMPOSSIBLE):
            return  # to leave such a setting mends the past, which is not to be undone
        self.restart()
        self.settle()
        self.stop()
        settings, decided, twin = self.settings, self.decisions, Engine(self.stored)
        approval = {"retrain.approval": settings["retrain.approval"]}
        for rows in self.random.choices([None, 0, 12], k=self.random.choice([1, 1, 2])):
            if self.start(self.other_settings() | approval) and rows is not None:
                self.steps.append(f"rows {rows}, settled")
                self.plant.run(rows)
                self.settle()
        assert self.start(settings), "it cannot be changed back"
        self.settle()
        sensor = Engine(self.stored)
        self.feed(twin, last := next_row(sensor))
        if twin.due or {d.trigger for d in self.plant.store.decisions()[decided:]} - {"settings"}:
            return  # the rows brought a retraining about, which the twin has not had
        self.steps.append("compare with a twin that had no change")
        assert sensor.status().model == twin.status().model
        ours, theirs = (self.feed(each, last + 2 * RAMP_ROWS) for each in (sensor, twin))
        assert ledger(sensor) == ledger(twin)
        np.testing.assert_allclose(ours[RAMP_ROWS:], theirs[RAMP_ROWS:], rtol=0, atol=1e-3)

    def feed(self, sensor, end):
        first = next_row(sensor)
        labs = self.plant.labs(max(first - 1, HISTORY), end)
        sensor.add_labs([lab for lab in labs if lab.sampled not in known(sensor)])
        rows = self.plant.rows(first, end, sensor.settings.columns)
        return sensor.score(rows).estimates.estimate


def known(sensor):
    return {lab.sampled for lab in (*sensor.lab_entries, *sensor.snapshot().state.waiting_labs)}


def next_row(sensor):
    return HISTORY if sensor.time is None else round((sensor.time - START) / PERIOD) + 1


def ledger(sensor):
    return {format_time(e.sampled): (e.value, str(e.state)) for e in sensor.lab_entries}


@pytest.mark.parametrize("seed", range(int(os.environ.get("SEQUENCES", "12"))))
def test_nothing_is_lost(tmp_path, seed):
    examiner = Examiner(tmp_path, seed)
    weights = {
        examiner.change: 4,
        examiner.change_back: 2,
        examiner.there_and_back: 2,
        examiner.rows: 6,
        examiner.command: 8,
        examiner.restart: 1,
        examiner.halt: 1,
        examiner.kill: 2,
    }
    try:
        for step in examiner.random.choices(list(weights), weights.values(), k=STEPS):
            step()
        examiner.restart()
        examiner.plant.run(2)
        examiner.settle()
    except Exception as error:
        error.add_note("\n".join(["The steps:", *examiner.steps]))
        raise
    finally:
        examiner.scorer.kill()
