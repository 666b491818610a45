"""Training a challenger: data in, model out, wherever it runs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from softsensor.arrays import Bools, Rows
from softsensor.errors import describe
from softsensor.models.dynamic.blend import Blend
from softsensor.models.dynamic.data import Examples, KnownLag, TrainingData, TuningOptions
from softsensor.models.dynamic.tuning import Hyperparameters, tune
from softsensor.search.workers import Progress, Workers, one_blas_thread, stage
from softsensor.sensor.inputs.faults import possible_range
from softsensor.sensor.inputs.profile import InputProfile, learn_profile
from softsensor.sensor.inputs.rescaling import Rescaling, converted, in_force, with_known_ranges
from softsensor.sensor.lifecycle.model import Model, Trial
from softsensor.sensor.records import BAD
from softsensor.sensor.settings import SensorSettings, TagSettings


@dataclass(frozen=True)
class RetrainRequest:
    """All that a retraining needs, so that it can run on another machine."""

    settings: SensorSettings
    seed: int
    window: TrainingData
    held_out: int  # the latest results, which tuning does not see
    previous: Hyperparameters | None  # the champion's
    profile: InputProfile
    raw: Rows | None  # the latest rows as they came, to bring the profile up to date
    usable: Bools  # which of the window's rows show the plant at work
    rescalings: Sequence[Rescaling] = ()


@dataclass(frozen=True)
class Retrained:
    """What came of a request: a challenger, or why there is none."""

    model: Model | None = None  # it gets its version when it is judged
    error: str | None = None

    @cached_property
    def blend(self) -> Blend | None:
        """Any thread may ask for it early, so that the swap need not wait for a factorisation."""
        return Blend(self.model.tuned, self.model.examples) if self.model else None


def tuning_options(settings: SensorSettings) -> TuningOptions:
    tags = [settings.tags.get(name, TagSettings()) for name in settings.inputs]
    return TuningOptions(settings.model, [KnownLag(tag.dead_time, tag.span) for tag in tags])


def retrain(
    request: RetrainRequest, workers: Workers, progress: Progress | None = None
) -> Retrained:
    """Train a challenger. A failure, whatever its cause, is an outcome and is not raised."""
    try:
        with one_blas_thread():
            return Retrained(_train(request, workers, progress))
    except Exception as error:
        return Retrained(error=describe(error))


def _train(request: RetrainRequest, workers: Workers, progress: Progress | None) -> Model:
    """Tune on all but the latest lab results, then try the model on those."""
    window, settings, seed = request.window, request.settings, request.seed
    options, first = tuning_options(settings), request.previous is None

    def examples_for(tuned: Hyperparameters) -> Examples:
        x = tuned.features.at(window.rows, window.sampled)
        return Examples(window.sampled, window.known, x, window.values)

    seen, unseen = slice(-request.held_out), slice(-request.held_out, None)
    report = stage(progress, 0, 0.5 if first else 1)
    tuned = tune(window[seen], options, seed, workers, request.previous, report)
    examples = examples_for(tuned)
    blend, latest = Blend(tuned, examples[seen].copy()), examples[unseen].copy()
    blind = estimates = blend.predict(latest.sampled, latest.x)
    if window.timed:
        blend.learn(latest)
        estimates = blend.unseen(request.held_out)
    if first:
        # With no champion to beat, the trial only sizes the intervals.
        tuned = tune(window, options, seed, workers, None, stage(progress, 0.5, 1))
        examples = examples_for(tuned)
    profile = request.profile
    if request.raw is not None:
        cleaned = Rows(window.rows.times[request.usable], window.rows.values[request.usable])
        known = with_known_ranges(settings, request.rescalings)
        raw = converted(request.raw, request.rescalings, settings.inputs)
        raw = raw if first else _before_any_move(raw, profile, known)
        lately = latest.sampled.min() if window.timed and not first else np.inf
        profile = learn_profile(raw, cleaned, profile, known, window.period, window.timed, lately)
    scales = [in_force(request.rescalings, tag, np.inf).scale for tag in settings.inputs]
    effects = [
        replace(one, gain=one.gain / by) for one, by in zip(tuned.effects, scales, strict=True)
    ]
    return Model(
        version=0,
        settings=settings,
        timed=window.timed,
        period=window.period,
        seed=seed,
        tuned=replace(tuned, effects=effects),
        profile=profile,
        trial=Trial(latest.sampled, latest.y, estimates, blind),
        window=(float(np.min(window.sampled)), float(np.max(window.sampled))),
        lab_results=len(window.values),
        examples=examples,
    )


def _before_any_move(raw: Rows, profile: InputProfile, settings: SensorSettings) -> Rows:
    """A tag that is out of range now must not widen its limits: the model has not seen it there."""
    low, high = possible_range(profile.limits, settings)
    values = raw.values.copy()
    inputs = values[:, : len(low)]
    comes_back = np.logical_or.accumulate(((inputs >= low) & (inputs <= high))[::-1])[::-1]
    inputs[~comes_back & np.isfinite(inputs)] = BAD
    return Rows(raw.times, values)
