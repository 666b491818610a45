"""Training a challenger: data in, model out, wherever it runs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from softsensor.arrays import Bools, Floats, Rows
from softsensor.errors import describe
from softsensor.models.comparison import FEWEST, beats, rms
from softsensor.models.dynamic.blend import Blend
from softsensor.models.dynamic.data import Examples, KnownLag, TrainingData, TuningOptions
from softsensor.models.dynamic.tuning import Hyperparameters, tune
from softsensor.search.workers import Progress, Workers, one_blas_thread, stage
from softsensor.sensor.history.outliers import up_to_last_sound
from softsensor.sensor.history.scope import Scope, find_conversion
from softsensor.sensor.inputs.faults import possible_range
from softsensor.sensor.inputs.limits import commonest, find_categories
from softsensor.sensor.inputs.profile import InputProfile, learn_profile
from softsensor.sensor.inputs.rescaling import Rescaling, converted, in_force, with_known_ranges
from softsensor.sensor.lifecycle.model import Model, Trial
from softsensor.sensor.records import BAD
from softsensor.sensor.settings import MIN_LAB_RESULTS, SensorSettings, TagSettings
from softsensor.sensor.words import is_word

_FEW = 100  # lab results, below which a model since a change is tuned on its trial too
_FAMILIAR = 3  # lab results, from which a category's level is learned
_OTHER_UNITS = 1.5  # the least factor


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
    scopes: Sequence[Scope] = (Scope(),)  # train on the first, unless another is clearly better
    leap: tuple[Scope, float] | None = None  # the lab's units may have left a scope's at a time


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
    category = _categories(request)
    request = replace(request, window=_without_statuses(request.window, category))
    whole = request.window
    seen, held_out = whole[: -request.held_out], whole.latest(request.held_out)

    def tuned_on(window: TrainingData, report: Progress | None) -> Hyperparameters:
        levels = _levels(window, category)
        known = {tag: own[np.isfinite(own)] for tag, own in enumerate(levels.T) if category[tag]}
        options = replace(tuning_options(settings), levels=known)
        return tune(window, options, seed, workers, request.previous, report)

    def blend_of(window: TrainingData, report: Progress | None = None) -> Blend:
        tuned = tuned_on(window, report)
        return Blend(tuned, _examples(tuned, window))

    def tried(scope: Scope, report: Progress | None = None) -> tuple[Hyperparameters, Trial]:
        blend = blend_of(_within(seen, scope), report)
        latest = _examples(blend.tuned, _within(held_out, scope))
        blind = estimates = blend.predict(latest.sampled, latest.x)
        if whole.timed:
            blend.learn(latest)
            estimates = blend.unseen(len(latest))
        return blend.tuned, Trial(latest.sampled, latest.y, estimates, blind)

    scope, *others = request.scopes
    if request.leap and (in_new_units := _in_new_units(seen, *request.leap, blend_of)):
        others.insert(0, in_new_units)
    tuned, trial = tried(scope, stage(progress, 0, 0.5 if first else 1))
    for other in (other for other in others if len(_within(held_out, other).values) >= FEWEST):
        its_tuned, its_trial = tried(other)
        ours = its_trial.errors[np.isin(its_trial.sampled, trial.sampled)]
        theirs = trial.errors[np.isin(trial.sampled, its_trial.sampled)]
        # A first conversion loses nothing, so it needs no margin.
        free = other.earlier and not scope.earlier and rms(ours) < rms(theirs)
        if free or beats(ours, theirs, margin=0.25, standard_errors=1):
            scope, tuned, trial = other, its_tuned, its_trial
    window = _within(whole, scope)
    if first or (scope.start > -np.inf and len(window.values) < _FEW):
        # There is no champion to beat, or too few results to do without those that were held out.
        tuned = tuned_on(window, stage(progress, 0.5, 1))
    scales = [in_force(request.rescalings, tag, np.inf).scale for tag in settings.inputs]
    gains = zip(tuned.effects, scales, strict=True)
    profile = _profile(request, scope.start, trial)
    levels = _levels(window[window.sampled <= tuned.until], category)
    return Model(
        version=0,
        settings=settings,
        timed=window.timed,
        period=window.period,
        seed=seed,
        tuned=replace(tuned, effects=[replace(one, gain=one.gain / by) for one, by in gains]),
        profile=replace(profile, limits=replace(profile.limits, category=category, levels=levels)),
        trial=trial,
        window=(float(np.min(window.sampled)), float(np.max(window.sampled))),
        lab_results=len(window.values),
        examples=_examples(tuned, window),
        scope=scope,
    )


def _categories(request: RetrainRequest) -> Bools:
    """Which inputs are categories, now that the settings or the latest rows may have changed."""
    if request.raw is None:
        return request.profile.limits.category
    return find_categories(request.raw.values, request.profile.limits, request.settings)


def _without_statuses(window: TrainingData, category: Bools) -> TrainingData:
    """A tag that gave only words before its first numbers was dead then, and has no past there."""
    values = window.rows.values
    if not (status := is_word(values) & ~category).any():
        return window
    typical = np.where(status, 0, values).sum(axis=0) / np.maximum((~status).sum(axis=0), 1)
    return replace(window, rows=Rows(window.rows.times, np.where(status, typical, values)))


def _levels(window: TrainingData, category: Bools) -> Floats:
    """(MOST_LEVELS, inputs) each category's readings that enough lab results have gone with."""
    readings = np.where(category, window.at_samples(), np.nan)
    return np.column_stack([commonest(column, _FAMILIAR) for column in readings.T])


def _examples(tuned: Hyperparameters, window: TrainingData) -> Examples:
    x = tuned.features.at(window.rows, window.sampled)
    return Examples(window.sampled, window.known, x, window.values)


def _within(window: TrainingData, scope: Scope) -> TrainingData:
    values = scope.values(window.sampled, window.values)
    return replace(window, values=values)[np.isfinite(values)]


def _in_new_units(
    window: TrainingData, scope: Scope, since: float, blend_of: Callable[[TrainingData], Blend]
) -> Scope | None:
    """The scope with its results converted, by how a model of them misses the later ones."""
    window = _within(window[np.argsort(window.sampled)], scope)
    before, after = window[window.sampled < since], window[window.sampled >= since]
    if len(before.values) < MIN_LAB_RESULTS or len(after.values) < FEWEST:
        return None
    before = before[: up_to_last_sound(before.values)]
    if before.sampled[-1] < scope.since:
        return None
    blend = blend_of(replace(before[np.argsort(before.known)], changed_at=None))
    expected = blend.predict(after.sampled, _examples(blend.tuned, after).x)
    latest = blend.examples[len(blend.examples) // 2 :]
    noise = rms(blend.unseen(len(latest)) - latest.y) * np.sqrt(2)
    scale, offset = find_conversion(before.values[-100:], expected, after.values, noise)
    # A smaller move is the plant's, which may come back, and the model can learn it as it is.
    level, span = np.median(before.values), np.ptp(before.values)
    if max(scale, 1 / scale) < _OTHER_UNITS and abs(scale * level + offset - level) < span:
        return None
    return scope.converted(float(before.sampled[-1]), since, scale, offset)


def _profile(request: RetrainRequest, since: float, trial: Trial) -> InputProfile:
    """What is normal for the inputs, brought up to date."""
    window, profile, lately = request.window, request.profile, np.inf
    if request.raw is None:
        return profile
    # No lab result has borne out the rows since the last one, in which a tag may have moved.
    until = window.sampled.max() if request.previous else np.inf
    usable = request.usable & (window.rows.times >= since) & (window.rows.times <= until)
    cleaned = Rows(window.rows.times[usable], window.rows.values[usable])
    settings = with_known_ranges(request.settings, request.rescalings)
    raw = converted(request.raw, request.rescalings, settings.inputs).after(since)
    if request.previous:
        raw = _before_any_move(raw[: raw.times.searchsorted(until, "right")], profile, settings)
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
