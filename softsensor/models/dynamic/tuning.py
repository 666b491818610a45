"""Finds a sensor's hyperparameters from a window of rows and lab results."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from softsensor.arrays import Floats, Ints
from softsensor.durations import format_duration
from softsensor.models.dynamic.data import (
    KELM_WINDOW,
    TrainingData,
    TuningOptions,
    count_seen,
)
from softsensor.models.dynamic.feature_selection import FeatureSet, select_features
from softsensor.models.dynamic.features import (
    LaggedMeans,
    principal_directions,
    steepest_directions,
)
from softsensor.models.dynamic.importance import TagEffect, describe_tags
from softsensor.models.dynamic.kernel import PlantKernel
from softsensor.models.dynamic.kernel_fit import Sample, Sensitivity, fit_kernel, sensitivity_of
from softsensor.models.dynamic.online_ensemble import EnsembleDesign
from softsensor.models.dynamic.online_kelm import KELMDesign
from softsensor.models.dynamic.searches import SEARCHED, BiasError, DelayedError, Search, minimise
from softsensor.models.dynamic.warp import Warp
from softsensor.models.elm import Layer
from softsensor.models.ensemble import Ensemble, evolve
from softsensor.search.workers import Progress, Workers

_FEATURES = 128  # the most that a model keeps
_DROPPED = 0.002  # the share of the feature weights that may go with the rest
_DIMENSIONS, _STEEPEST = 32, 3  # principal and steepest directions in the radial term
_SEARCHED = 600  # lab results that AO judges by
_RUNS = 12  # of consecutive lab results, of which NSDE holds out every third
_CHANGES = 3  # of the plant, that are remembered
_SAME_CHANGE = 40  # lab results within which two alarms are taken to be about one change


@dataclass(frozen=True)
class Hyperparameters:
    """A model's hyperparameters, and what the searches found on the way."""

    features: LaggedMeans
    kelms: list[KELMDesign]
    ensemble: EnsembleDesign | None
    changes: Floats  # times at which the plant changed
    until: float  # when the last lab result that it was tuned on was sampled
    lab_results: int
    effects: list[TagEffect]
    convergence: Floats  # AO's best fitness after each iteration
    front: Floats  # (n, 2) the error and diversity of NSDE's Pareto front
    chosen: Ints  # the ensemble's members, as positions in `front`
    summary: dict[str, str]


def tune(
    window: TrainingData,
    options: TuningOptions,
    seed: int,
    workers: Workers,
    previous: Hyperparameters | None,
    progress: Progress | None = None,
    search: Search = minimise,
) -> Hyperparameters:
    """Find the dynamics, fit feature weights by gradient, then let AO and NSDE finish the models.

    Only the latest results are used, so the cost is bounded. `previous` lends the plant's changes.
    """
    report = progress or (lambda done: None)
    # A window longer than the KELM's is the ensemble's alone, and can feed more nodes.
    hidden = 128 if len(window.values) > 2 * KELM_WINDOW else 48
    window = window.latest(KELM_WINDOW)
    changes = _changes(window, previous)
    selected, scan = select_features(window, options, changes, workers)
    report(0.25)
    with workers.share(partial(_fit_with_sensitivity, selected.sample)) as read:
        fitted = read([False, True])
    plain, warped = (_allowing_new_causes(one, selected.sample) for one in fitted)
    report(0.7)
    parts = _Parts(window, selected, [plain, warped], workers)
    kelm_rng, ensemble_rng = np.random.default_rng(seed).spawn(2)
    kelms, ensemble = [], None
    convergence, front, chosen = np.empty(0), np.empty((0, 2)), np.empty(0, np.int64)
    if options.model != "ensemble":
        # Directions found from few results are mostly noise.
        steep = 0.45 * len(window.values) / (len(window.values) + 100)
        first, curve = parts.kelm(plain, warped.fit.warp, steep / 2, search, kelm_rng)
        second, other = parts.kelm(warped, plain.fit.warp, steep, search, kelm_rng)
        kelms, convergence = [first, second], (curve + other) / 2
    report(0.9)
    if options.model != "kelm":
        ensemble, evolved = parts.ensemble(warped, hidden, ensemble_rng)
        front, chosen = evolved.front, evolved.chosen
    features = parts.features.bounded(parts.features.at(window.rows, window.sampled))
    summary = {"features": f"{len(features.tag)}, of {len(np.unique(features.tag))} tags"}
    if window.timed:
        summary["looks back"] = format_duration(features.reach)
    if ensemble:
        summary["ensemble"] = f"{len(ensemble.c)} ELMs of {hidden} nodes"
    effects = describe_tags(selected, fitted[0], scan, options)
    report(1.0)
    until, count = float(window.sampled.max()), len(window.values)
    return Hyperparameters(
        features,
        kelms,
        ensemble,
        changes,
        until,
        count,
        effects,
        convergence,
        front,
        chosen,
        summary,
    )


def _changes(window: TrainingData, previous: Hyperparameters | None) -> Floats:
    changes: Floats = previous.changes if previous else np.empty(0)
    if window.timed and window.changed_at is not None:
        before = np.sort(window.sampled)
        between = before.searchsorted(window.changed_at) - before.searchsorted(changes)
        changes = np.append(changes[between > _SAME_CHANGE], window.changed_at)
    return np.extract(changes > window.sampled.min(), changes)[-_CHANGES:]


def _fit_with_sensitivity(sample: Sample, warped: bool) -> Sensitivity:
    return sensitivity_of(sample, fit_kernel(sample, warped=warped, rounds=(14, 10)))


def _allowing_new_causes(sensitivity: Sensitivity, sample: Sample) -> Sensitivity:
    """Soon after a change, no feature is ruled out: what was irrelevant may matter now."""
    if not len(sample.changes):
        return sensitivity
    fit, since = sensitivity.fit, np.sum(sample.times >= sample.changes[-1])
    doubt = 0.5 * np.exp(-since / _SAME_CHANGE) / len(fit.linear)
    return replace(sensitivity, fit=replace(fit, linear=fit.linear + doubt))


class _Parts:
    """Builds the blend's parts from the fits, on the features that those gave weight to."""

    def __init__(
        self,
        window: TrainingData,
        selected: FeatureSet,
        sensitivities: list[Sensitivity],
        workers: Workers,
    ) -> None:
        self.workers, self.sample = workers, selected.sample
        weights = np.mean([[one.fit.radial, one.fit.linear] for one in sensitivities], axis=(0, 1))
        weights *= np.isfinite(selected.spread)
        order = np.argsort(-weights, kind="stable")
        needed = 1 + int(np.sum(np.cumsum(weights[order]) < (1 - _DROPPED) * weights.sum()))
        self.kept = np.sort(order[: min(needed, _FEATURES)])
        self.features, self.x = selected.features[self.kept], selected.sample.x[:, self.kept]
        self.centre, self.spread = selected.centre[self.kept], selected.spread[self.kept]
        late = window.latest(_SEARCHED)
        x = self.features.at(late.rows, late.sampled)
        self.examples = late.sampled, x, late.values, count_seen(late.sampled, late.known)

    def kelm(
        self,
        sensitivity: Sensitivity,
        other: Warp,
        steep: float,
        search: Search,
        rng: np.random.Generator,
    ) -> tuple[KELMDesign, Floats]:
        """With AO's curve. `steep` stretches the metric along the fit's steepest directions."""
        fit = sensitivity.fit
        metric = principal_directions(self.x, fit.radial[self.kept], _DIMENSIONS, 3e-4)
        steepest = steepest_directions(self.x, sensitivity.slopes[:, self.kept], _STEEPEST)
        metric = np.hstack([metric, steepest * steep / np.sqrt(fit.scales.sharpness)])
        weights, metric = fit.linear[self.kept] / self.spread**2, metric / self.spread[:, None]
        kernel = PlantKernel(self.centre, weights, metric, fit.scales, self.sample.changes)
        times, x, y, seen = self.examples
        error = DelayedError(kernel, times, x, fit.warp(y), seen, fit.excess[-len(y) :])
        found = search(error, len(SEARCHED), rng, self.workers)
        kernel = replace(kernel, scales=error.rescaled(found.best))
        variance = float(np.mean(error.errors(found.best) ** 2))
        return KELMDesign(kernel, [fit.warp, other], variance), np.array(found.history)

    def ensemble(
        self, sensitivity: Sensitivity, hidden: int, rng: np.random.Generator
    ) -> tuple[EnsembleDesign, Ensemble]:
        """ELMs that NSDE evolves on the few directions that a fitted kernel found to matter."""
        fit, x, sample = sensitivity.fit, self.x, self.sample
        broad = principal_directions(x, (fit.radial + fit.linear)[self.kept], 12, 0.01)
        broad /= np.sqrt(np.sum((x @ broad).var(axis=0))) or 1
        steepest = steepest_directions(x, sensitivity.slopes[:, self.kept], _STEEPEST)
        projection = np.hstack([steepest, broad])
        projection *= np.sqrt(projection.shape[1] / 2)
        inputs, target = x @ projection, fit.warp(sample.y) - sensitivity.bias
        held = np.arange(len(target)) * _RUNS // len(target) % 3 == 2
        evolved = evolve(
            *(inputs[~held], target[~held], inputs[held], target[held], rng, self.workers),
            hidden=hidden,
            population=16,
            generations=20,
            activation="leaky_relu",
        )
        scales, layers = fit.scales, evolved.layers
        weights, biases = [one.weights for one in layers], [one.biases for one in layers]
        design = EnsembleDesign(
            centre=self.centre,
            projection=projection / self.spread[:, None],
            layer=Layer(np.hstack(weights), np.concatenate(biases), layers[0].activation),
            c=evolved.c,
            bias=float(sample.timed),
            bias_time=float(np.sqrt(scales.short_time * scales.long_time)),
            changes=sample.changes,
            step=scales.step,
            warp=fit.warp,
            variance=float(evolved.front[0, 0]),
        )
        error = BiasError(design, layers[0], self.examples)
        found = minimise(error, 3, rng, self.workers, reach=4.0, iterations=4)
        return error.rescaled(found.best), evolved
