"""Training a challenger: data in, model out, wherever it runs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from softsensor.arrays import Bools, Rows
from softsensor.errors import describe
from softsensor.models.comparison import beats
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

_FEW = 100  # lab results, below which a model since a change is tuned on its trial too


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
    starts: Sequence[float] = (-np.inf,)  # train from the first, unless a second is clearly better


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
    settings, seed, first = request.settings, request.seed, request.previous is None
    options, whole = tuning_options(settings), request.window
    earlier = np.arange(len(whole.sampled)) < len(whole.sampled) - request.held_out

    def examples_for(tuned: Hyperparameters, window: TrainingData) -> Examples:
        x = tuned.features.at(window.rows, window.sampled)
        return Examples(window.sampled, window.known, x, window.values)

    def tried(since: float, report: Progress | None) -> tuple[Hyperparameters, Trial]:
        seen = whole[earlier & (whole.sampled >= since)]
        tuned = tune(seen, options, seed, workers, request.previous, report)
        blend, latest = (
            Blend(tuned, examples_for(tuned, seen)),
            examples_for(tuned, whole[~earlier]),
        )
        blind = estimates = blend.predict(latest.sampled, latest.x)
        if whole.timed:
            blend.learn(latest)
            estimates = blend.unseen(request.held_out)
        return tuned, Trial(latest.sampled, latest.y, estimates, blind)

    since, *later = request.starts
    tuned, trial = tried(since, stage(progress, 0, 0.5 if first else 1))
    for start in later:
        other, its_trial = tried(start, None)
        if beats(its_trial.errors, trial.errors, margin=0.25, standard_errors=1):
            since, tuned, trial = start, other, its_trial
    window = whole[whole.sampled >= since]
    if first or (since > -np.inf and len(window.values) < _FEW):
        # There is no champion to beat, or too few results to do without those that were held out.
        tuned = tune(window, options, seed, workers, request.previous, stage(progress, 0.5, 1))
    scales = [in_force(request.rescalings, tag, np.inf).scale for tag in settings.inputs]
    gains = zip(tuned.effects, scales, strict=True)
    return Model(
        version=0,
        settings=settings,
        timed=window.timed,
        period=window.period,
        seed=seed,
        tuned=replace(tuned, effects=[replace(one, gain=one.gain / by) for one, by in gains]),
        profile=_profile(request, since, trial),
        trial=trial,
        window=(float(np.min(window.sampled)), float(np.max(window.sampled))),
        lab_results=len(window.values),
        examples=examples_for(tuned, window),
        since=since,
    )


def _profile(request: RetrainRequest, since: float, trial: Trial) -> InputProfile:
    """What is normal for the inputs, brought up to date."""
    window, profile, lately = request.window, request.profile, np.inf
    if request.raw is None:
        return profile
    usable = request.usable & (window.rows.times >= since)
    cleaned = Rows(window.rows.times[usable], window.rows.values[usable])
    settings = with_known_ranges(request.settings, request.rescalings)
    raw = converted(request.raw, request.rescalings, settings.inputs).after(since)
    if request.previous:
        raw = _before_any_move(raw, profile, settings)
        lately = trial.sampled.min() if window.timed else lately
    return learn_profile(raw, cleaned, profile, settings, window.period, window.timed, lately)


def _before_any_move(raw: Rows, profile: InputProfile, settings: SensorSettings) -> Rows:
    """A tag that is out of range now must not widen its limits: the model has not seen it there."""
    low, high = possible_range(profile.limits, settings)
    values = raw.values.copy()
    inputs = values[:, : len(low)]
    comes_back = np.logical_or.accumulate(((inputs >= low) & (inputs <= high))[::-1])[::-1]
    inputs[~comes_back & np.isfinite(inputs)] = BAD
    return Rows(raw.times, values)
