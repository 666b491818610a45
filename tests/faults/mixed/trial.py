"""One simulated plant's run through the scorer, and its marks."""

import tempfile
import time
import traceback
from collections import Counter, deque
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from tests.faults.mixed.faults import add_faults
from tests.faults.mixed.plant import Plant
from tests.faults.mixed.scorer import LABS, READINGS, Crashed, Scorer

MOST_WRONG = 1 / 10_000
"""The share of all estimates that may be `good` and off by over the target's standard deviation."""
MOST_RESULTS = 60
"""After the last fault, by when the sensor must be `good` again."""
GOOD_AGAIN, OVER_RESULTS = 0.8, 10
"""It is `good` again once this share of the rows is, over so many lab results."""
LEAST_GOOD = 0.5
"""The share of all rows that must get a `good` estimate, so that doubting everything fails."""
ROWS_PER_STEP = 4


@dataclass
class Run:
    seed: int
    plant: Plant
    faults: list
    end: int = 0  # the row after its last
    published: list = field(default_factory=list)
    crash: str | None = None
    notes: list = field(default_factory=list)  # (time, text)
    lab_states: dict = field(default_factory=dict)  # for each sampling time, its states in turn
    seconds: float = 0.0

    @property
    def calm_results(self):
        """The rows of the lab results that are sent after the last fault."""
        plant = self.plant
        calm = max((fault.end for fault in self.faults), default=plant.row_of(30))
        return np.append(calm, plant.samples[(plant.samples > calm) & plant.lab_sent])


@dataclass(frozen=True)
class Marks:
    seed: int
    plant: str
    faults: list
    rows: int
    good_rows: int
    estimates: int
    good: int
    wrong: int
    unknowable: int  # wrong too, but before any sensor could have known
    blamed: Counter  # the wrong ones, by the kind of the fault that began last before each
    worst: float  # the largest error of a `good` estimate, in standard deviations
    rmse: float  # of all estimates, likewise
    recovery: float  # lab results until it is `good` again, or infinity
    crash: str | None
    seconds: float


def play(seed, only=None, follow_labs=False):
    began, plant = time.process_time(), Plant(seed)
    run = Run(seed, plant, add_faults(plant, seed, only))
    run.end = int(run.calm_results[MOST_RESULTS + OVER_RESULTS])
    with tempfile.TemporaryDirectory() as folder, threadpool_limits(1):
        scorer = Scorer(Path(folder), plant.settings(), plant.history())
        try:
            _drive(run, scorer, follow_labs)
            scorer.stop()
            run.notes += scorer.decisions()
        except Crashed as error:
            run.crash = str(error)
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            run.crash = f"{error!r} at {Path(place.filename).name}:{place.lineno}"
    run.published = [each for each in scorer.topics.estimates if each["kind"] == "estimate"]
    run.seconds = time.process_time() - began
    return run


def _drive(run, scorer, follow_labs):
    plant, last = run.plant, run.end + 2 * ROWS_PER_STEP
    coming = {READINGS: deque(plant.reading_messages(last)), LABS: deque(plant.lab_messages())}
    actions = deque([(0, "start", None), *sorted(plant.actions, key=lambda action: action[0])])
    withdrawals = []
    for now in plant.times[plant.first_live : last : ROWS_PER_STEP] + 2:
        while actions and actions[0][0] <= now:
            _, action, argument = actions.popleft()
            if action == "withdraw":
                withdrawals.append(argument)
            else:
                _act(run, scorer, action, argument, now)
        for source, messages in coming.items():
            while messages and messages[0][0] <= now:
                arrival, message = messages.popleft()
                scorer.topics.append(source, message, arrival + plant.age)
        if scorer.up:
            scorer.step(float(now + plant.age))
            while withdrawals:
                scorer.withdraw(withdrawals.pop())
        for sampled, state in scorer.lab_states().items() if follow_labs else ():
            if (states := run.lab_states.setdefault(sampled, []))[-1:] != [state]:
                states.append(state)


def _act(run, scorer, action, inputs, now):
    """A start with wrong `inputs` may be refused. The scorer then stays down until the next."""
    run.notes.append((now, f"scorer: {action}"))
    if action == "kill":
        scorer.kill()
    elif action in ("stop", "reconfigure"):
        scorer.stop()
    if action == "reconfigure":
        scorer.settings = scorer.settings | {"inputs": inputs}
    if action in ("start", "reconfigure") and not scorer.up and (refusal := scorer.start()):
        if scorer.settings == run.plant.settings():
            raise Crashed(f"it would not start: {refusal}")
        run.notes.append((now, f"refused: {refusal}"))


def judged(run):
    """Every estimate that was published, with its row and its error in standard deviations.

    A kill may publish a row twice, and both count. An estimate at a false stamp is held against
    the row that carried the stamp, if that is nearer, and is not `on_time`.
    """
    plant, (truth, sd) = run.plant, run.plant.in_lab_units()
    columns = ["time", "estimate", "lower", "upper", "quality", "reasons", "model"]
    table = pd.DataFrame(run.published, columns=columns)
    stamps = pd.to_datetime(table["time"], utc=True, format="ISO8601")
    times = np.array([stamp.timestamp() for stamp in stamps])
    estimate = table["estimate"].to_numpy(float)
    rows = np.minimum(plant.times.searchsorted(times), len(plant.times) - 1)
    on_time = times <= plant.times[run.end + 2 * ROWS_PER_STEP]
    error = np.abs(estimate - truth[rows]) / sd[rows]
    for row in np.flatnonzero((plant.stamps != plant.times[:, None]).any(axis=1)):
        own = np.abs(estimate - truth[row]) / sd[row]
        false = (times == plant.stamps[row].max()) & (~on_time | (own < error))
        rows[false], error[false], on_time[false] = row, own[false], False
    good = (table["quality"] == "good").to_numpy()
    off, hidden = good & ~(error <= 1), _unknowable(plant)[rows]
    table = table.assign(row=rows, on_time=on_time, error=error, good=good, hidden=hidden)
    return table.assign(wrong=off & ~hidden, unknowable=off & hidden)[rows < run.end]


def _unknowable(plant):
    """The rows from a change that no reading shows, until a result sampled after it is known."""
    hidden = np.zeros(len(plant.times), bool)
    for row in plant.hidden_changes:
        known = plant.lab_known[(plant.samples >= row) & plant.lab_sent].min()
        hidden[row : plant.times.searchsorted(known)] = True
    return hidden


def mark(run):
    table, plant, calm = judged(run), run.plant, run.calm_results
    good = np.zeros(run.end, bool)  # a row with no estimate is not good
    good[table.row[table.good & table.on_time]] = True
    shares = [good[calm[at] : calm[at + OVER_RESULTS]].mean() for at in range(MOST_RESULTS + 1)]
    recovered = np.flatnonzero(np.array(shares) >= GOOD_AGAIN)
    kinds = ["none"] + [fault.kind for fault in run.faults]
    latest = np.searchsorted([fault.start for fault in run.faults], table.row[table.wrong], "right")
    return Marks(
        seed=run.seed,
        plant=str(plant),
        faults=run.faults,
        rows=run.end - plant.first_live,
        good_rows=int(good.sum()),
        estimates=len(table),
        good=int(table.good.sum()),
        wrong=int(table.wrong.sum()),
        unknowable=int(table.unknowable.sum()),
        blamed=Counter(kinds[at] for at in latest),
        worst=max(table.error[table.good & ~table.hidden], default=0.0),
        rmse=float(np.sqrt((table.error**2).mean())),
        recovery=float(recovered[0]) if len(recovered) else np.inf,
        crash=run.crash,
        seconds=run.seconds,
    )


def try_plant(seed, only=None):
    return mark(play(seed, only))


def total(marks, name):
    return sum(getattr(each, name) for each in marks)


def failures(marks):
    """What the trial fails on, in words. It passes if there is nothing."""
    found = [f"seed {each.seed} crashed: {each.crash}" for each in marks if each.crash]
    if slow := [each.seed for each in marks if each.recovery > MOST_RESULTS]:
        found.append(f"not good again within {MOST_RESULTS} lab results: seeds {slow}")
    if (wrong := total(marks, "wrong")) > MOST_WRONG * (estimates := total(marks, "estimates")):
        found.append(f"{wrong} of {estimates} estimates are good and off by over one sd")
    if (share := total(marks, "good_rows") / total(marks, "rows")) < LEAST_GOOD:
        found.append(f"only {share:.0%} of the rows have a good estimate")
    return found
