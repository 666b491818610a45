"""Measures the sensor's accuracy on public plant records, and what each of its parts adds.

    python -m benchmarks.accuracy DATA_FOLDER [--only table|parts] [--case NAME ...]

The folder holds debutanizer.csv, sru.csv, blast_furnace.csv, gas_turbine.csv and air_quality.csv.
docs/evidence/accuracy.md says where they come from. Prints Markdown.
"""

import argparse
import itertools
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from softsensor.arrays import Rows
from softsensor.durations import parse_duration
from softsensor.models.dynamic.blend import Blend
from softsensor.models.dynamic.data import Examples, TrainingData, count_seen
from softsensor.models.dynamic.searches import ITERATIONS, POPULATION, REACH, minimise
from softsensor.models.dynamic.tuning import tune
from softsensor.models.elm import random_layer
from softsensor.offline.baselines import Samples, last_lab, pls
from softsensor.search.workers import InProcess
from softsensor.sensor import replay as replaying
from softsensor.sensor.lifecycle.training import retrain, tuning_options
from softsensor.sensor.records import LabResult
from softsensor.sensor.settings import DEFAULT_WINDOW, SensorSettings
from softsensor.sensor.starting import train_first, with_history

CREDITS = """Data: the debutanizer and the sulfur unit are from Fortuna, Graziani, Rizzo and Xibilia
(2007); the blast furnace from Yan, Kong and Li (Zhejiang University); the gas turbine from Kaya,
Tüfekci and Uzun (2019); the air quality from De Vito and others (2008)."""


@dataclass(frozen=True)
class Case:
    file: str
    target: str
    history: int  # rows learned from before the replay
    every: int  # the sensor is given the target in one row of this many
    delay: str
    period: str | None = None  # for a file without times
    unused: str = "^$"  # matches columns that are no process inputs
    length: int | None = None


CASES = {
    "debutanizer, analyser": Case("debutanizer.csv", "y", 1000, 1, "48min", "6min"),
    "debutanizer, lab": Case("debutanizer.csv", "y", 1000, 5, "48min", "6min"),
    "sulfur unit, H2S": Case("sru.csv", "H2S", 4000, 5, "30min", "1min", "SO2"),
    "sulfur unit, SO2": Case("sru.csv", "SO2", 4000, 5, "30min", "1min", "H2S"),
    "furnace, silicon": Case("blast_furnace.csv", "SI", 2000, 1, "1h", unused="former_SI"),
    "turbine, NOx": Case("gas_turbine.csv", "NOX", 7411, 7, "4h", "1h", "year|CO", 15_039),
    "air, CO": Case("air_quality.csv", "CO(GT)", 2000, 7, "24h", unused=r"\(GT\)"),
}


class Record:
    """A case's rows and lab results."""

    def __init__(self, case: Case, folder: Path) -> None:
        table = pd.read_csv(folder / case.file, nrows=case.length)
        if case.period:
            times = 1_577_836_800 + parse_duration(case.period) * np.arange(len(table))
        else:
            stamps = pd.to_datetime(table.pop("timestamp"))
            times = (stamps - pd.Timestamp(0)).dt.total_seconds().to_numpy()
        self.truth = table.pop(case.target).to_numpy()
        table = table.drop(columns=table.filter(regex=case.unused).columns)
        self.settings = SensorSettings(target=case.target, inputs=tuple(table.columns))
        self.rows = Rows(times, table.to_numpy(float))
        self.held = Rows(times, table.ffill().bfill().to_numpy(float))
        self.period, self.start = float(np.median(np.diff(times))), times[case.history]
        self.delay = parse_duration(case.delay)
        self.measured = np.isfinite(self.truth) & (table.notna().mean(axis=1).to_numpy() >= 0.5)
        self.given = np.isfinite(self.truth) & (np.arange(len(table)) % case.every == 0)

    @cached_property
    def samples(self) -> Samples:
        """The lab results that have inputs."""
        sampled, values = (a[self.given & self.measured] for a in (self.rows.times, self.truth))
        return Samples(sampled, count_seen(sampled, sampled + self.delay), values)

    @property
    def known_at_start(self) -> int:
        return int(np.sum(self.samples.sampled + self.delay <= self.start))


def rmse(errors: np.ndarray) -> float:
    return float(np.sqrt(np.mean(errors**2)))


def replay(record: Record) -> dict[str, float]:
    """The whole sensor with default settings, as `softsensor backtest` runs it."""
    times, samples = record.rows.times, record.samples
    labs = [
        LabResult(time, time + record.delay, value)
        for time, value in zip(times[record.given], record.truth[record.given], strict=True)
    ]
    first = int(times.searchsorted(record.start))
    engine = with_history(record.settings, record.rows[:first], labs)
    train_first(engine, InProcess())
    events, _ = replaying.replay(engine, record.rows[first:], partial(retrain, workers=InProcess()))
    estimates = events.estimates
    replayed, later = times >= record.start, samples.sampled >= record.start
    truth, measured = record.truth[replayed], record.measured[replayed]
    errors = estimates.estimate - truth
    inside = (estimates.lower <= truth) & (truth <= estimates.upper)
    peer = pls(record.rows, samples, record.known_at_start, record.period)
    return {
        "Last lab value": rmse((last_lab(samples) - samples.values)[later]),
        "PLS with bias update": rmse((peer - samples.values)[later]),
        "Sensor": rmse(errors[measured & record.given[replayed]]),
        "Sensor, all rows": rmse(errors[measured]),
        "Coverage": inside[measured].mean(),
    }


def among(points):
    """A stand-in for AO that scores a fixed set of points, given the budget and a generator."""

    def search(objective, size, rng, workers):
        tried = np.vstack([np.zeros(size), points(POPULATION * (ITERATIONS + 1) - 1, size, rng)])
        with workers.share(objective) as evaluate:
            fitness = evaluate(list(tried))
        return SimpleNamespace(best=tried[np.argmin(fitness)], history=[min(fitness)])

    return search


def grid(count, size, rng):
    """A full grid is beyond the budget, so this is an even share of one with three levels."""
    points = np.array(list(itertools.product([-REACH / 2, 0, REACH / 2], repeat=size)))
    return points[np.linspace(0, len(points) - 1, count).astype(int)]


SEARCHES = {
    "AO": minimise,
    "grid search": among(grid),
    "random search": among(lambda count, size, rng: rng.uniform(-REACH, REACH, (count, size))),
    "no search": among(lambda count, size, rng: np.empty((0, size))),
}


def parts(record: Record) -> dict[str, float]:
    """Models tuned once, on the history, and judged on the later lab results."""
    sampled, values, start = record.samples.sampled, record.samples.values, record.known_at_start
    known, first = sampled + record.delay, max(start - DEFAULT_WINDOW, 0)
    window = TrainingData(
        record.held, sampled[:start], known[:start], values[:start], record.period, True
    )

    def tuned_with(search=minimise, **settings):
        changed = SensorSettings(**{**dict(record.settings), **settings})
        return tune(window, tuning_options(changed), 0, InProcess(), None, search=search)

    def error(tuned, learning=True):
        examples = Examples(sampled, known, tuned.features.at(record.held, sampled), values)
        predictor, later = Blend(tuned, examples[first:start]), examples[start:]
        if not learning:
            return rmse(predictor.predict(later.sampled, later.x) - later.y)
        estimates = []
        for begin in range(0, len(later), 200):
            predictor.learn(batch := later[begin : begin + 200])
            estimates.extend(predictor.unseen(len(batch)))
        return rmse(estimates - later.y)

    whole = tuned_with()
    static = {"dead_time": 0, "span": f"{record.period}s"}
    members = whole.ensemble
    inputs, nodes = members.layer.weights.shape
    single = random_layer(
        inputs, nodes // len(members.c), members.layer.activation, np.random.default_rng(0)
    )
    plain = replace(members, layer=single, c=np.median(members.c, keepdims=True))
    found = {
        "the default": error(whole),
        "no dynamics": error(tuned_with(tags=dict.fromkeys(record.settings.inputs, static))),
        "no lab updates": error(whole, learning=False),
        "the ensemble alone": error(replace(whole, kelms=[])),
        "one random ELM alone": error(replace(whole, kelms=[], ensemble=plain)),
    }
    for name, search in SEARCHES.items():
        tuned = tuned_with(search, model="kelm")
        found[f"KELMs alone, {name}"] = error(tuned)
        found[f"fitness, {name}"] = tuned.convergence[-1]
    return found


def show(table: pd.DataFrame, digits: str) -> None:
    print("| |", " | ".join(table.columns), "|")
    print("|" + " --- |" * (table.shape[1] + 1))
    for name, row in table.iterrows():
        print(f"| {name} |", " | ".join(format(value, digits) for value in row), "|")
    print(flush=True)


def with_mean(ratios: pd.DataFrame) -> pd.DataFrame:
    return ratios.assign(**{"geometric mean": np.exp(np.log(ratios).mean(axis=1))})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", choices=["table", "parts"])
    parser.add_argument("--case", action="append", choices=CASES)
    args = parser.parse_args()
    records = {name: Record(CASES[name], args.folder) for name in args.case or CASES}
    if args.only != "parts":
        print("RMSE at the replayed lab results, in each target's units:\n")
        show(pd.DataFrame({name: replay(record) for name, record in records.items()}).T, "#.3g")
    if args.only != "table":
        with threadpool_limits(1, "blas"):
            table = pd.DataFrame({name: parts(record) for name, record in records.items()})
        fitness = table.filter(like="fitness", axis=0)
        print("RMSE over the default's:\n")
        show(with_mean(table.drop(fitness.index) / table.loc["the default"]), ".3f")
        print("The fitness that each search reached, over that of no search:\n")
        show(with_mean(fitness / fitness.loc["fitness, no search"]), ".3f")
    print(CREDITS)


if __name__ == "__main__":
    main()
