"""Finds a sensor's hyperparameters from a window of rows and lab results."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from softsensor.arrays import Floats, Ints
from softsensor.durations import format_duration
from softsensor.models.dynamic.categories import Switches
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
from softsensor.models.dynamic.material import Material
from softsensor.models.dynamic.members import Team, evolve_team
from softsensor.models.dynamic.online_ensemble import EnsembleDesign
from softsensor.models.dynamic.online_kelm import KELMDesign
from softsensor.models.dynamic.searches import SEARCHED, DelayedError, Search, minimise
from softsensor.models.dynamic.warp import Warp
from softsensor.models.dynamic.weighing import Weighing
from softsensor.search.workers import Progress, Workers

_FEATURES = 128  # the most that a model keeps
_DROPPED = 0.002  # the share of the feature weights that may go with the rest
_DIMENSIONS, _STEEPEST = 32, 3  # principal and steepest directions in the radial term
_SEARCHED = 600  # lab results that AO judges by
_STEPS = 96  # nodes of that kind in each of the ensemble's members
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
    weighing: Weighing
    summary: dict[str, str]


def tune(
    window: TrainingData,
    options: TuningOptions,
    seed: int,
    workers: Workers,
    previous: Hyperparameters | None,
    progress: Progress | None = None,
    search: Search = minimise,
    evolve: Callable[..., Team] = evolve_team,
) -> Hyperparameters:
    """Find the dynamics, fit feature weights by gradient, then let AO and NSDE finish the models.

    Only the latest results are used, so the cost is bounded. `previous` lends the plant's changes.
    """
    report = progress or (lambda done: None)
    # A window longer than the KELM's is the ensemble's alone, and can feed more nodes.
    steps = _STEPS * (3 if len(window.values) > 2 * KELM_WINDOW else 1)
    switches = Switches(options)
    window, options = switches.window(window.latest(KELM_WINDOW)), switches.options
    changes = _changes(window, previous)
    kelm_rng, ensemble_rng, timing_rng = np.random.default_rng(seed).spawn(3)
    selected, scan = select_features(window, options, changes, workers, search, timing_rng)
    report(0.25)
    with workers.share(partial(_fit_with_sensitivity, selected.sample)) as read:
        fitted = read([False, True])
    plain, warped = (_allowing_new_causes(one, selected.sample) for one in fitted)
    report(0.7)
    parts = _Parts(window, selected, [plain, warped], workers)
    features, kelms, ensemble, rivals = parts.features, [], None, np.empty((0, len(window.values)))
    convergence, front, chosen = np.empty(0), np.empty((0, 2)), np.empty(0, np.int64)
    if options.model != "ensemble":
        # Directions found from few results are mostly noise.
        steep = 0.45 * len(window.values) / (len(window.values) + 100)
        first, curve, errors = parts.kelm(plain, warped.fit.warp, steep / 2, search, kelm_rng)
        second, other, _ = parts.kelm(warped, plain.fit.warp, steep, search, kelm_rng)
        kelms, convergence = [first, second], (curve + other) / 2
        rivals = errors[None] * plain.fit.warp.width * plain.fit.warp.scale
    report(0.85)
    if options.model != "kelm":
        material = Material.of(window, selected, parts.weights, parts.kept, warped)
        team = evolve(material, steps, rivals, ensemble_rng, workers)
        features, ensemble, front, chosen = material.features, team.design, team.front, team.chosen
    features = switches.features(features.bounded(features.at(window.rows, window.sampled)))
    summary = {"features": f"{len(features.tag)}, of {len(np.unique(features.tag))} tags"}
    if window.timed:
        summary["looks back"] = format_duration(features.reach)
    if ensemble:
        summary["ensemble"] = (
            f"{len(ensemble.c)} ELMs of {ensemble.nodes(ensemble.centre[None]).shape[2]} nodes"
        )
    effects = switches.effects(describe_tags(selected, fitted[0], scan, options))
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
        Weighing(),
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
    """Builds the KELMs from the fits, on the features that those gave weight to."""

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
        self.weights = weights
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
    ) -> tuple[KELMDesign, Floats, Floats]:
        """With AO's curve, and its latest errors.

        `steep` stretches the metric along the fit's steepest directions.
        """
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
        errors = error.errors(found.best).astype(float)
        design = KELMDesign(kernel, [fit.warp, other], float(np.mean(errors**2)))
        return design, np.array(found.history), errors
