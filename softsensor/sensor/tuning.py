"""Finds a sensor's hyperparameters from a window of rows and lab results."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from softsensor.arrays import Floats, Ints
from softsensor.models.directions import principal_directions, steepest_directions
from softsensor.models.ensemble import Ensemble
from softsensor.models.ensemble_design import BiasError, evolve_members, side_by_side
from softsensor.models.kernel_fit import Reading, Sample, fit_kernel, read_fit
from softsensor.models.kernel_search import SEARCHED, DelayedError, minimise
from softsensor.models.online_ensemble import EnsembleDesign
from softsensor.models.online_kelm import KELMDesign
from softsensor.models.plant_kernel import PlantKernel
from softsensor.models.warp import Warp
from softsensor.search.workers import Progress, Workers
from softsensor.sensor.dynamics import Dynamics
from softsensor.sensor.insights import describe_tags
from softsensor.sensor.layout import Layout, choose_layout
from softsensor.sensor.records import TagInsight
from softsensor.sensor.settings import DEFAULT_WINDOW, SensorSettings, format_duration
from softsensor.sensor.window import Window as Window
from softsensor.sensor.window import count_seen

_FEATURES = 128  # the most that a model keeps
_DROPPED = 0.002  # the share of the feature weights that may go with the rest
_DIMENSIONS, _STEEPEST = 32, 3  # principal and steepest directions in the radial term
_SEARCHED = 600  # lab results that AO judges by
_CHANGES = 3  # of the plant, that are remembered
_SAME_CHANGE = 40  # lab results within which two alarms are taken to be about one change


@dataclass(frozen=True)
class Tuned:
    """A model's hyperparameters, and what the searches found on the way."""

    dynamics: Dynamics
    kelms: list[KELMDesign]
    ensemble: EnsembleDesign | None
    changes: Floats  # times at which the plant changed
    until: float  # when the last lab result that it was tuned on was sampled
    lab_results: int
    insights: list[TagInsight]
    convergence: Floats  # AO's best fitness after each iteration
    front: Floats  # (n, 2) the error and diversity of NSDE's Pareto front
    chosen: Ints  # the ensemble's members, as positions in `front`
    summary: dict[str, str]


def tune(
    window: Window,
    settings: SensorSettings,
    seed: int,
    workers: Workers,
    previous: Tuned | None,
    progress: Progress | None = None,
) -> Tuned:
    """Find the dynamics, fit feature weights by gradient, then let AO and NSDE finish the models.

    Only the latest results are used, so the cost is bounded. `previous` lends the plant's changes.
    """
    report = progress or (lambda done: None)
    # A window longer than the KELM's is the ensemble's alone, and can feed more nodes.
    hidden = 128 if len(window.values) > 2 * DEFAULT_WINDOW else 48
    window = window.latest(DEFAULT_WINDOW)
    changes = _changes(window, previous)
    layout, scan = choose_layout(window, settings, changes, workers)
    report(0.25)
    with workers.share(partial(_read, layout.sample)) as read:
        fitted = read([False, True])
    plain, warped = (_open_minded(one, layout.sample) for one in fitted)
    report(0.7)
    parts = _Parts(window, layout, [plain, warped], workers)
    kelm_rng, ensemble_rng = np.random.default_rng(seed).spawn(2)
    kelms, ensemble = [], None
    convergence, front, chosen = np.empty(0), np.empty((0, 2)), np.empty(0, np.int64)
    if settings.model != "ensemble":
        # Directions found from few results are mostly noise.
        steep = 0.45 * len(window.values) / (len(window.values) + 100)
        first, curve = parts.kelm(plain, warped.fit.warp, steep / 2, kelm_rng)
        second, other = parts.kelm(warped, plain.fit.warp, steep, kelm_rng)
        kelms, convergence = [first, second], (curve + other) / 2
    report(0.9)
    if settings.model != "kelm":
        ensemble, evolved = parts.ensemble(warped, hidden, ensemble_rng)
        front, chosen = evolved.front, evolved.chosen
    dynamics = parts.dynamics
    summary = {"features": f"{len(dynamics.tag)}, of {len(np.unique(dynamics.tag))} tags"}
    if window.timed:
        summary["looks back"] = format_duration(dynamics.reach)
    if ensemble:
        summary["ensemble"] = f"{len(ensemble.c)} ELMs of {hidden} nodes"
    insights = describe_tags(layout, fitted[0], scan, settings)
    report(1.0)
    until, count = float(window.sampled.max()), len(window.values)
    return Tuned(
        dynamics,
        kelms,
        ensemble,
        changes,
        until,
        count,
        insights,
        convergence,
        front,
        chosen,
        summary,
    )


def _changes(window: Window, previous: Tuned | None) -> Floats:
    changes: Floats = previous.changes if previous else np.empty(0)
    if window.timed and window.changed_at is not None:
        before = np.sort(window.sampled)
        between = before.searchsorted(window.changed_at) - before.searchsorted(changes)
        changes = np.append(changes[between > _SAME_CHANGE], window.changed_at)
    return np.extract(changes > window.sampled.min(), changes)[-_CHANGES:]


def _read(sample: Sample, warped: bool) -> Reading:
    return read_fit(sample, fit_kernel(sample, warped=warped, rounds=(14, 10)))


def _open_minded(reading: Reading, sample: Sample) -> Reading:
    """Soon after a change, no feature is ruled out: what was irrelevant may matter now."""
    if not len(sample.changes):
        return reading
    fit, since = reading.fit, np.sum(sample.times >= sample.changes[-1])
    doubt = 0.5 * np.exp(-since / _SAME_CHANGE) / len(fit.linear)
    return replace(reading, fit=replace(fit, linear=fit.linear + doubt))


class _Parts:
    """Builds the blend's parts from the fits, on the features that those gave weight to."""

    def __init__(
        self, window: Window, layout: Layout, readings: list[Reading], workers: Workers
    ) -> None:
        self.workers, self.sample = workers, layout.sample
        weights = np.mean([[one.fit.radial, one.fit.linear] for one in readings], axis=(0, 1))
        weights *= np.isfinite(layout.spread)
        order = np.argsort(-weights, kind="stable")
        needed = 1 + int(np.sum(np.cumsum(weights[order]) < (1 - _DROPPED) * weights.sum()))
        self.kept = np.sort(order[: min(needed, _FEATURES)])
        self.dynamics, self.x = layout.dynamics[self.kept], layout.sample.x[:, self.kept]
        self.centre, self.spread = layout.centre[self.kept], layout.spread[self.kept]
        late = window.latest(_SEARCHED)
        x = self.dynamics.features(late.rows, late.sampled)
        self.examples = late.sampled, x, late.values, count_seen(late.sampled, late.known)

    def kelm(
        self, reading: Reading, other: Warp, steep: float, rng: np.random.Generator
    ) -> tuple[KELMDesign, Floats]:
        """With AO's curve. `steep` stretches the metric along the fit's steepest directions."""
        fit = reading.fit
        metric = principal_directions(self.x, fit.radial[self.kept], _DIMENSIONS, 3e-4)
        steepest = steepest_directions(self.x, reading.slopes[:, self.kept], _STEEPEST)
        metric = np.hstack([metric, steepest * steep / np.sqrt(fit.scales.sharpness)])
        weights, metric = fit.linear[self.kept] / self.spread**2, metric / self.spread[:, None]
        kernel = PlantKernel(self.centre, weights, metric, fit.scales, self.sample.changes)
        times, x, y, seen = self.examples
        error = DelayedError(kernel, times, x, fit.warp(y), seen, fit.excess[-len(y) :])
        search = minimise(error, len(SEARCHED), rng, self.workers)
        kernel = replace(kernel, scales=error.rescaled(search.best))
        variance = float(np.mean(error.errors(search.best) ** 2))
        return KELMDesign(kernel, [fit.warp, other], variance), np.array(search.history)

    def ensemble(
        self, reading: Reading, hidden: int, rng: np.random.Generator
    ) -> tuple[EnsembleDesign, Ensemble]:
        fit, x, sample = reading.fit, self.x, self.sample
        broad = principal_directions(x, (fit.radial + fit.linear)[self.kept], 12, 0.01)
        broad /= np.sqrt(np.sum((x @ broad).var(axis=0))) or 1
        steepest = steepest_directions(x, reading.slopes[:, self.kept], _STEEPEST)
        projection = np.hstack([steepest, broad])
        projection *= np.sqrt(projection.shape[1] / 2)
        target = fit.warp(sample.y) - reading.bias
        evolved = evolve_members(x @ projection, target, hidden, rng, self.workers)
        scales = fit.scales
        design = EnsembleDesign(
            centre=self.centre,
            projection=projection / self.spread[:, None],
            layer=side_by_side(evolved.layers),
            c=evolved.c,
            bias=float(sample.timed),
            bias_time=float(np.sqrt(scales.short_time * scales.long_time)),
            changes=sample.changes,
            step=scales.step,
            warp=fit.warp,
            variance=float(evolved.front[0, 0]),
        )
        return BiasError(design, evolved.layers[0], self.examples).best(rng, self.workers), evolved
