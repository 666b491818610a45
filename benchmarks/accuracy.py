"""Measures the sensor's accuracy on public plant records, and what each of its parts adds.

    python -m benchmarks.accuracy DATA_FOLDER [--only table|parts] [--case NAME ...] [--model kelm]

docs/evidence/accuracy.md names the folder's files, and credits them. Prints Markdown.
"""

import argparse
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd

from benchmarks.records import CASES, Record
from softsensor.models.comparison import rms
from softsensor.models.dynamic.blend import Blend
from softsensor.models.dynamic.data import Examples, KnownLag, TrainingData, TuningOptions
from softsensor.models.dynamic.members import GENERATIONS, POPULATION, evolve_team
from softsensor.models.dynamic.searches import EVALUATIONS, REACH, minimise
from softsensor.models.dynamic.tuning import tune
from softsensor.offline.baselines import last_lab, pls
from softsensor.search.workers import InProcess, one_blas_thread
from softsensor.sensor import replay as replaying
from softsensor.sensor.lifecycle.training import retrain
from softsensor.sensor.records import LabResult, Quality
from softsensor.sensor.settings import DEFAULT_WINDOW
from softsensor.sensor.starting import train_first, with_history

SEEDS = 3


def replay(record: Record, model: str) -> dict[str, float]:
    """The whole sensor with default settings, as `softsensor backtest` runs it."""
    times, samples, workers = record.rows.times, record.samples, InProcess(1)
    labs = [
        LabResult(time, time + record.delay, value)
        for time, value in zip(times[record.given], record.truth[record.given], strict=True)
    ]
    first, settings = times.searchsorted(record.start), record.settings
    engine = with_history(settings.model_copy(update={"model": model}), record.rows[:first], labs)
    train_first(engine, workers)
    events, _ = replaying.replay(engine, record.rows[first:], partial(retrain, workers=workers))
    estimates, later = events.estimates, samples.sampled >= record.start
    truth, good = record.truth[first:], estimates.quality == Quality.GOOD
    errors = estimates.estimate - truth
    measured = record.measured[first:] & np.isfinite(errors)
    inside = (estimates.lower <= truth) & (truth <= estimates.upper)
    peer = pls(record.rows, samples, record.known_at_start, record.period)
    at_labs = rms(errors[measured & record.given[first:]])
    return {
        "RMSE": rms(errors[measured]),
        "Over the last lab value's": at_labs / rms((last_lab(samples) - samples.values)[later]),
        "Over PLS's": at_labs / rms((peer - samples.values)[later]),
        "Coverage": inside[measured].mean(),
        "Good": good[measured].mean(),
        "The rest's RMSE over the good ones'": rms(errors[measured & ~good])
        / rms(errors[measured & good]),
    }


def at_random(count: int):
    """A stand-in for AO, which scores its starting point and so many others."""

    def search(objective, size, rng, workers):
        tried = np.vstack([np.zeros(size), rng.uniform(-REACH, REACH, (count, size))])
        with workers.share(objective) as evaluate:
            fitness = evaluate(list(tried))
        return SimpleNamespace(best=tried[np.argmin(fitness)], history=[min(fitness)])

    return search


def parts(record: Record, seed: int) -> dict[str, float]:
    """Models tuned once, on the history, and judged on the later lab results."""
    sampled, values, start = record.samples.sampled, record.samples.values, record.known_at_start
    known, first = sampled + record.delay, max(start - DEFAULT_WINDOW, 0)
    window = TrainingData(
        record.held, sampled[:start], known[:start], values[:start], record.period, True
    )
    rivals = {}

    def evolve(*arguments):
        """Also picks members from as many random candidates as NSDE evaluates, and from a few."""
        team = evolve_team(*arguments)
        for name, count in ("80", POPULATION * (GENERATIONS + 1)), ("8", 8):
            rivals[name] = evolve_team(*arguments, population=count, generations=0).design
        return team

    def tuned_with(model="kelm", search=minimise, **lag):
        options = TuningOptions(model, [KnownLag(**lag)] * record.held.values.shape[1])
        return tune(window, options, seed, InProcess(1), None, None, search, evolve)

    def error(tuned, learning=True):
        examples = Examples(sampled, known, tuned.features.at(record.held, sampled), values)
        predictor, later = Blend(tuned, examples[first:start]), examples[start:]
        if not learning:
            return rms(predictor.predict(later.sampled, later.x) - later.y)
        estimates = []
        for begin in range(0, len(later), 200):
            predictor.learn(batch := later[begin : begin + 200])
            estimates.extend(predictor.unseen(len(batch)))
        return rms(estimates - later.y)

    with one_blas_thread():
        whole = tuned_with("auto")
        found = {"The default": error(whole), "No lab updates": error(whole, learning=False)}
        found["The ensemble alone, by NSDE"] = error(replace(whole, kelms=[]))
        for count, design in rivals.items():
            alone = replace(whole, kelms=[], ensemble=design)
            found[f"The ensemble alone, from {count} random members"] = error(alone)
        found["The blend, from 80 random members"] = error(replace(whole, ensemble=rivals["80"]))
        return found | {
            "KELMs alone, by AO": error(replace(whole, ensemble=None)),
            "KELMs alone, by random search": error(tuned_with(search=at_random(EVALUATIONS - 1))),
            "KELMs alone, with no search": error(tuned_with(search=at_random(0))),
            "KELMs alone, with no dynamics": error(tuned_with(dead_time=0, span=record.period)),
        }


def show(table: pd.DataFrame, digits: str) -> None:
    print("| |", " | ".join(table.columns), "|")
    print("|" + " --- |" * (table.shape[1] + 1))
    for name, row in table.iterrows():
        print(f"| {name} |", " | ".join(format(value, digits) for value in row), "|")
    print(flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", choices=["table", "parts"])
    parser.add_argument("--case", action="append", choices=CASES)
    parser.add_argument("--model", choices=["auto", "kelm", "ensemble"], default="auto")
    args = parser.parse_args()
    names = args.case or list(CASES)
    records = [Record(CASES[name], args.folder) for name in names]
    with ProcessPoolExecutor() as pool:
        if args.only != "parts":
            show(pd.DataFrame(pool.map(partial(replay, model=args.model), records), names), "#.3g")
        if args.only != "table":
            runs = [pool.map(partial(parts, seed=seed), records) for seed in range(SEEDS)]
            errors = pd.concat([pd.DataFrame(run, names) for run in runs], keys=range(SEEDS))
            logs = np.log(errors.div(errors.pop("The default"), axis=0))
            by_seed, by_case = (np.exp(logs.groupby(level=at).mean()) for at in (0, 1))
            print("RMSE over the default's, as geometric means:\n")
            summary = {
                "All": np.exp(logs.mean()),
                "Lowest seed": by_seed.min(),
                "Highest seed": by_seed.max(),
            }
            summary |= {"Lowest case": by_case.min(), "Highest case": by_case.max()}
            show(pd.DataFrame(summary), ".3f")
            show(by_case, ".3f")


if __name__ == "__main__":
    main()
