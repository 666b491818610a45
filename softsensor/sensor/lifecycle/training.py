"""Training a challenger: data in, model out, wherever it runs."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from threadpoolctl import threadpool_limits

from softsensor.arrays import Bools, Rows
from softsensor.errors import SoftSensorError
from softsensor.models.dynamic.blend import Blend
from softsensor.models.dynamic.data import TrainingData
from softsensor.models.dynamic.tuning import Hyperparameters, tune
from softsensor.search.workers import Progress, Workers
from softsensor.sensor.inputs.validation import InputProfile, learn_profile
from softsensor.sensor.lifecycle.model import Model, Trial, make_examples, pick
from softsensor.sensor.memory import MIN_LAB_RESULTS
from softsensor.sensor.records import Decision
from softsensor.sensor.settings import SensorSettings

if TYPE_CHECKING:
    from softsensor.sensor.engine import Engine


@dataclass(frozen=True)
class RetrainRequest:
    settings: SensorSettings
    seed: int
    window: TrainingData
    held_out: int  # the latest results, which tuning does not see
    previous: Hyperparameters | None
    profile: InputProfile
    raw: Rows | None  # the latest rows as they came, to bring the profile up to date
    usable: Bools  # which of the window's rows show the plant at work


@dataclass(frozen=True)
class Challenger:
    model: Model  # it gets its version when it is judged

    @cached_property
    def predictor(self) -> Blend:
        return Blend(self.model.tuned, self.model.examples)

    def prepare(self) -> None:
        """Factorise now, on any thread, so that the swap need not."""
        self.predictor  # noqa: B018


def retrain(
    request: RetrainRequest, workers: Workers, progress: Progress | None = None
) -> Challenger:
    """Tune on all but the latest lab results, then try the model on those."""
    window, settings, seed = request.window, request.settings, request.seed
    first = request.previous is None

    def stage(start: float, share: float) -> Progress | None:
        return None if progress is None else lambda done: progress(start + share * done)

    labs = window.sampled, window.known, window.values
    seen, unseen = slice(-request.held_out), slice(-request.held_out, None)
    earlier = replace(window, sampled=labs[0][seen], known=labs[1][seen], values=labs[2][seen])
    with threadpool_limits(1, "blas"):
        tuned = tune(earlier, settings, seed, workers, request.previous, stage(0, 1 - first / 2))
        examples = make_examples(tuned.dynamics, window.rows, *labs)
        predictor, latest = Blend(tuned, pick(examples, seen)), pick(examples, unseen)
        blind = estimates = predictor.predict(latest.sampled, latest.x)
        if window.timed:
            predictor.learn(latest)
            estimates = predictor.unseen(request.held_out)
        if first:
            # With no champion to beat, the trial only sizes the intervals.
            tuned = tune(window, settings, seed, workers, None, stage(0.5, 0.5))
            examples = make_examples(tuned.dynamics, window.rows, *labs)
        profile = request.profile
        if request.raw is not None:
            cleaned = Rows(window.rows.times[request.usable], window.rows.values[request.usable])
            profile = learn_profile(
                request.raw, cleaned, profile, settings, window.period, window.timed
            )
    return Challenger(
        Model(
            version=0,
            settings=settings,
            timed=window.timed,
            period=window.period,
            seed=seed,
            tuned=tuned,
            profile=profile,
            trial=Trial(latest.sampled, latest.y, estimates, blind),
            window=(float(np.min(window.sampled)), float(np.max(window.sampled))),
            lab_results=len(window.values),
            examples=examples,
        )
    )


def train_first(sensor: "Engine", workers: Workers, progress: Progress | None = None) -> Decision:
    """Give a sensor its first model, from the history that it has loaded."""
    request = sensor.request_retraining()
    if request is None:
        entries = sensor.lab_entries
        usable = sum(entry.state == "accepted" for entry in entries)
        unusable = f" (of {len(entries)}; the rest have no inputs, or fall in stops)"
        raise SoftSensorError(
            f"too few lab results of {sensor.settings.target!r} to train on: {usable} usable"
            f"{unusable if usable < len(entries) else ''}, and {MIN_LAB_RESULTS} are needed. "
            "Give it a longer history or, in a backtest, a later --start."
        )
    return sensor.deliver(retrain(request, workers, progress))
