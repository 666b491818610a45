"""Simulated plants of different kinds, each drawn from a seed, and the messages that they send."""

import json
from dataclasses import dataclass
from datetime import UTC, datetime

import numpy as np
import pandas as pd
from scipy.signal import lfilter

KINDS = ("linear", "saturating", "grades", "skewed", "fouling")
TARGET, MOTOR = "quality", "motor"
START = datetime(2021, 3, 1, tzinfo=UTC).timestamp()
LIVE_RESULTS = 160
"""How many lab results are simulated after the history. A run uses as many as its faults need."""
REPLAY_AGE = 400 * 86400.0
BAD_STATUS = np.inf


def log_uniform(rng, low, high):
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def standardised(series):
    return (series - series.mean()) / series.std()


def smoothed(series, rows):
    """A first-order lag with this time constant."""
    keep = np.exp(-1 / rows)
    return series[0] + lfilter([1 - keep], [1, -keep], series - series[0])


def wander(rng, count, rows):
    """A smooth random series with a standard deviation of 1, which forgets itself in `rows`."""
    noise = np.append(0, rng.standard_normal(count + 500))
    return standardised(smoothed(smoothed(noise, rows), 2)[-count:])


def steps(rng, count, rows, levels):
    """A series that moves to another of its levels about every `rows`."""
    lengths = (rows * rng.uniform(0.5, 1.5, 2 * count // rows + 2)).astype(int)
    level = np.cumsum(rng.integers(1, levels, len(lengths))) % levels
    return np.repeat(level, lengths)[:count].astype(float)


@dataclass
class Tag:
    name: str
    kind: str  # measured, setpoint, switch or quiet
    level: float
    spread: float
    noise: float = 0.0


class Plant:
    """A healthy plant. Faults then change its arrays in place.

    Arrays of (rows, tags): `values`, which is NaN where nothing is sent, the `stamps` that the
    readings carry, and their `arrivals` at Kafka. Arrays of rows: `times`, `truth`, `running`, and
    the lab's `unit_factor` and `unit_offset`. Arrays of lab results: their rows in `samples`, and
    all that start with `lab_`.
    """

    def __init__(self, seed):
        rng = np.random.default_rng([seed, 0])
        self.kind = KINDS[seed % len(KINDS)]
        self.step = float(rng.choice([10, 60, 120, 300, 600, 1800]))
        self.rows_per_result = int(rng.integers(8, 21))
        self.by_tag, self.has_running = rng.random(2) < 0.5
        self.clock = str(rng.choice(["live", "zoneless", "replay"]))
        self.history_results = int(rng.integers(100, 141))
        self._plan_samples(rng)
        count = self.samples[-1] + 1
        self.times, self.running = START + self.step * np.arange(count), np.ones(count, bool)
        signals = self._make_tags(rng, count)
        self._make_truth(rng, signals)
        self.stamps = np.repeat(self.times[:, None], len(self.tags), axis=1)
        self.arrivals = self.stamps + 1
        self.unit_factor, self.unit_offset = np.ones(count), np.zeros(count)
        results = len(self.samples)
        self.lab_noise = self.sd * rng.uniform(0.03, 0.1) * rng.standard_normal(results)
        self.lab_factor, self.lab_offset = np.ones(results), np.zeros(results)
        self.lab_sent = np.ones(results, bool)
        self.lab_known = self.times[self.samples] + self.lab_delay
        self.later_words = []  # (time, result, "repeat" or "correct" or "withdraw")
        self.actions = []  # (time, what is done to the scorer, its argument)
        self.hidden_changes = []  # the rows at which the truth changed and no reading showed it

    def __str__(self):
        return (
            f"{self.kind}, {len(self.tags)} tags {'by tag' if self.by_tag else 'in rows'} every "
            f"{self.step:g} s, {self.clock}, a result every {self.rows_per_result} rows"
            f"{', with `running`' * bool(self.has_running)}"
        )

    def _plan_samples(self, rng):
        count = self.history_results + LIVE_RESULTS
        gaps = self.rows_per_result * (1 + rng.choice([0, 0.5]) * rng.uniform(-1, 1, count))
        self.samples = 3 * self.rows_per_result + np.cumsum(gaps.round().astype(int))
        self.lab_delay = round(rng.uniform(0.1, 1.5) * self.rows_per_result) * self.step
        self.first_live = int(self.samples[self.history_results])

    def _make_tags(self, rng, count):
        """Returns each tag's true movement, in its standard deviations."""
        kinds = ["measured"] * 2 + ["setpoint"] * (self.kind == "grades")
        total = rng.integers(3, 13)
        others = ["measured", "setpoint", "switch", "quiet"]
        kinds += rng.choice(others, total - len(kinds), p=[0.6, 0.12, 0.1, 0.18]).tolist()
        rows, shared = self.rows_per_result, rng.choice([0, 0.5, 0.8])
        load, signals, self.tags = wander(rng, count, 3 * rows), [], []
        for number, kind in enumerate(kinds):
            spread = log_uniform(rng, 1e-3, 1e4)
            level = spread * log_uniform(rng, 4, 300) * (rng.random() < 0.9)
            tag = Tag(f"{kind}_{number}", kind, level, spread)
            if kind == "measured":
                own = wander(rng, count, rows * rng.uniform(1.5, 4))
                signal = standardised(shared * load + np.sqrt(1 - shared**2) * own)
                tag.noise = spread * rng.uniform(0.01, 0.05)
            elif kind == "setpoint":
                signal = standardised(steps(rng, count, rows * int(rng.integers(4, 10)), 3))
            elif kind == "switch":
                signal = steps(rng, count, rows * int(rng.integers(3, 10)), 2)
                tag.level, tag.spread = 0.0, 1.0
            else:  # only its last digit ever moves
                signal = 1e-4 * (rng.random(count) < rng.choice([0.02, 0.1, 0.4]))
                tag.level *= rng.random() < 0.5
            signals.append(signal)
            self.tags.append(tag)
        self.values = np.column_stack(
            [
                tag.level + tag.spread * signal + tag.noise * rng.standard_normal(count)
                for tag, signal in zip(self.tags, signals, strict=True)
            ]
        )
        return signals

    def _make_truth(self, rng, signals):
        acting = [at for at, tag in enumerate(self.tags) if tag.kind != "quiet"][:4]
        self.acting = acting[: rng.integers(3 if self.kind == "grades" else 2, 5)]
        causes = []
        for at in self.acting:
            dead_time = int(rng.integers(0, self.rows_per_result))
            delayed = np.append(np.full(dead_time, signals[at][0]), signals[at])[: len(self.times)]
            causes.append(standardised(smoothed(delayed, rng.uniform(1, 4))))
        self.causes = np.column_stack(causes)
        weights = rng.uniform(0.4, 1, len(causes))
        weights[2:] *= rng.choice([-0.6, 0.6], len(causes) - 2)
        if self.kind == "grades":
            weights[2] = 2
        response = standardised(self.causes @ weights)
        if self.kind == "saturating":
            response = np.tanh(0.7 * response) + 0.1 * np.tanh(causes[0]) * causes[1]
        elif self.kind == "skewed":
            response = np.exp(0.4 * response)
        elif self.kind == "fouling":
            age = np.linspace(0, 1, len(response))
            response = response * (1 - 0.2 * age) + rng.uniform(-1.5, 1.5) * age
        self.sd = log_uniform(rng, 0.01, 300)
        level = 0 if self.kind == "skewed" else log_uniform(rng, 5, 60)
        self.truth = self.sd * (level + response / response.std())

    def columns(self, *kinds):
        return [at for at, tag in enumerate(self.tags) if tag.kind in kinds]

    def row_of(self, result):
        """The row at so many lab results, whole or not, after the history."""
        numbers = np.arange(len(self.samples)) - self.history_results
        return int(np.interp(result, numbers, self.samples))

    def results_in(self, rows):
        return np.flatnonzero((rows.start <= self.samples) & (self.samples < rows.stop))

    def in_lab_units(self):
        """The truth and its standard deviation at each row, as the lab would give them then."""
        return self.truth * self.unit_factor + self.unit_offset, self.sd * self.unit_factor

    def lab_values(self):
        """Each result as it should be, and as it is first reported."""
        rows = self.samples
        right = (self.truth[rows] + self.lab_noise) * self.unit_factor[rows]
        right += self.unit_offset[rows]
        return right, right * self.lab_factor + self.lab_offset * self.unit_factor[rows]

    # What the scorer is given

    @property
    def age(self):
        """How far the wall clock is ahead of the plant's."""
        return REPLAY_AGE * (self.clock == "replay")

    def text(self, seconds):
        stamp = datetime.fromtimestamp(seconds, UTC).isoformat()
        return stamp.removesuffix("+00:00") if self.clock == "zoneless" else stamp

    def settings(self):
        """What describes the plant. All else is left at its default."""
        settings = {
            "target": TARGET,
            "inputs": [tag.name for tag in self.tags],
            "lab_delay": f"{self.lab_delay:g}s",
            "format": "ignition" if self.by_tag else "rows",
        }
        return settings | ({"running": {"tag": MOTOR, "above": 0.5}} if self.has_running else {})

    def history(self):
        rows, results = slice(self.first_live), slice(self.history_results)
        table = pd.DataFrame(self.values[rows], columns=[tag.name for tag in self.tags])
        table.insert(0, "time", [self.text(time) for time in self.times[rows]])
        if self.has_running:
            table[MOTOR] = 1.0
        table.loc[self.samples[results], TARGET] = self.lab_values()[1][results]
        return table

    def reading_messages(self, end):
        """(arrival, message) for the live rows before `end`, in order of arrival."""
        messages, names = [], [tag.name for tag in self.tags] + [MOTOR] * bool(self.has_running)
        for row in range(self.first_live, end):
            if np.isnan(self.values[row]).all():
                continue
            values = [*self.values[row].tolist(), float(self.running[row])]
            said = {
                at: None if values[at] == BAD_STATUS else values[at]
                for at in range(len(names))
                if not np.isnan(values[at])
            }
            if not self.by_tag:
                message = {names[at]: value for at, value in said.items()}
                message["time"] = self.text(self.stamps[row, 0])
                messages.append((self.arrivals[row, 0], message))
                continue
            for at, value in said.items():
                gateway = min(at, len(self.tags) - 1)  # the motor shares the last tag's
                message = {
                    "tagPath": names[at],
                    "value": value or 0.0,
                    "quality": "Bad" if value is None else "Good",
                    "timestamp": self.text(self.stamps[row, gateway]),
                }
                messages.append((self.arrivals[row, gateway], message))
        return _in_order(messages)

    def lab_messages(self):
        right, first = self.lab_values()
        live = range(self.history_results, len(self.samples))
        words = [(self.lab_known[result], result, "repeat") for result in live] + self.later_words
        messages = []
        for time, result, word in words:
            if self.lab_sent[result]:
                known = max(time, self.lab_known[result] + (word != "repeat"))
                value = {"repeat": first[result], "correct": right[result], "withdraw": None}[word]
                sampled = self.text(self.times[self.samples[result]])
                message = {"time": sampled, "reported": self.text(known), TARGET: value}
                messages.append((known, message))
        return _in_order(messages)


def _in_order(messages):
    messages.sort(key=lambda pair: pair[0])
    return [(float(arrival), json.dumps(message).encode()) for arrival, message in messages]
