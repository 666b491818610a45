"""Chooses the features that a kernel is fitted on: which stretches of which input's past."""

from dataclasses import dataclass, replace

import numpy as np

from softsensor.arrays import Floats
from softsensor.models.dynamic.data import KnownLag, TrainingData, TuningOptions
from softsensor.models.dynamic.dead_times import Scan, Stretch
from softsensor.models.dynamic.features import LaggedMeans
from softsensor.models.dynamic.kernel_fit import BLOCK, Fit, Sample, fit_kernel, misses
from softsensor.models.dynamic.searches import Search
from softsensor.models.dynamic.timing import Timing
from softsensor.search.workers import Workers

_STRETCHES = 12  # for each tag, or fewer if there are very many tags
_FEATURES = 1200
_WIDENING = 2.4  # the last stretch is about e to this power times as long as the first
_HORIZONS = (48, 200, 1000, 5000, 25_000)  # in rows
_MARGIN = 9.0  # of log likelihood, which each departure from the usual has to gain
_FEWEST, _SCANNED = 10, 1000  # lab results that a scan needs, and takes


@dataclass(frozen=True)
class FeatureSet:
    """Features, and their values at a window's lab results."""

    features: LaggedMeans
    centre: Floats  # (features,)
    spread: Floats  # (features,) infinite for one that never changes
    sample: Sample


def build_features(
    window: TrainingData,
    options: TuningOptions,
    changes: Floats,
    horizon: float,
    found: list[Stretch],
) -> FeatureSet:
    """For each tag, widening stretches back to `horizon` seconds, and any that a scan found."""
    count = int(np.clip(_FEATURES // len(options.lags), 2, _STRETCHES))
    table: list[tuple[float, ...]] = []
    order = _in_order(window)
    for tag in order:
        given = options.lags[tag] if window.timed else KnownLag()
        own = [one for one in found if one.tag == tag]
        start = given.dead_time or 0.0
        if given.span and given.dead_time is None and own:
            start = own[0].near
        edges = start + _edges(given.span or horizon, window.period, count)
        for lag in range(len(edges) - 1):
            table.append((tag, edges[lag], edges[lag + 1], lag, -np.sqrt(lag)))
        if not given.span:
            for lag, one in enumerate(one for one in own if one.near >= start):
                table.append((tag, one.near, one.far, count + 1 + lag, one.favour))
    tags, near, far, lags, favour = np.array(table).T.copy()
    features = LaggedMeans(tags.astype(np.int64), near, far)
    x = features.at(window.rows, window.sampled)
    centre, spread = x.mean(axis=0), x.std(axis=0)
    spread[spread <= 1e-7 * np.abs(centre) + 1e-100] = np.inf
    x = (x - centre) / spread
    rank, lags = np.argsort(order)[features.tag], lags.astype(np.int64)
    sample = Sample(window.sampled, x, window.values, rank, lags, favour, changes, window.timed)
    return FeatureSet(features, centre, spread, sample)


def select_features(
    window: TrainingData,
    options: TuningOptions,
    changes: Floats,
    workers: Workers,
    search: Search,
    rng: np.random.Generator,
) -> tuple[FeatureSet, Scan | None]:
    """The usual stretches, unless a longer horizon or a search makes the results likelier."""
    period = window.period
    if not window.timed:
        return build_features(window, options, changes, period, []), None
    recent, scanned = window.latest(BLOCK), window.latest(_SCANNED)
    longest = max((window.sampled.max() - window.rows.times[0]) / 8, period)
    longest = min(longest, _HORIZONS[-1] * period)
    usual = min(_HORIZONS[0] * period, longest)
    sample = build_features(recent, options, changes, usual, []).sample
    plain = _quick_fit(sample)
    scan = Scan(window.rows, scanned.sampled, period, longest, plain.scales)
    found = scan.explain(plain.warp(scanned.values), _in_order(window))
    horizons = [
        min(rows * period, longest) for rows in _HORIZONS[1:] if rows * period < 2 * longest
    ]
    choices: list[tuple[float, list[Stretch]]] = [(horizon, []) for horizon in horizons]
    distant = [one for one in found if one.far > usual]
    if found:
        choices.append((usual, found))
    if distant and distant != found:
        choices.append((usual, distant))
    with workers.share(_quick_fit) as fit:
        fits = fit([build_features(recent, options, changes, *choice).sample for choice in choices])
    losses = [
        one.loss + _MARGIN * max(len(stretches), 1)
        for one, (_, stretches) in zip(fits, choices, strict=True)
    ]
    best = int(np.argmin([plain.loss, *losses]))
    (horizon, found), its_fit = [(usual, []), *choices][best], [plain, *fits][best]
    features = build_features(recent, options, changes, horizon, found).features
    if timing := Timing.of(recent, features, its_fit, options, changes):
        sharper = found + timing.stretches(search(timing, timing.size, rng, workers).best)
        again = _quick_fit(build_features(recent, options, changes, horizon, sharper).sample)
        found = sharper if again.loss + timing.size < its_fit.loss else found
    found = found + _new_causes(window, sample, plain, horizon)
    return build_features(window, options, changes, horizon, found), scan


def _new_causes(window: TrainingData, sample: Sample, fit: Fit, horizon: float) -> list[Stretch]:
    """Stretches that explain what has been missed since a recent change of the plant.

    Among all the results, the few since then would not stand out.
    """
    later = sample.times >= sample.changes.max(initial=-np.inf)
    if not _FEWEST <= later.sum() <= len(later) / 2:
        return []
    steady = replace(fit.scales, short=0.0, long=0.0)
    scan = Scan(window.rows, sample.times[later], window.period, horizon, steady)
    found = scan.explain(misses(sample, fit, later), _in_order(window))
    return [replace(one, favour=1.5) for one in found]


def _in_order(window: TrainingData) -> list[int]:
    """The tags, in an order set by their data, so that the order of a file's columns is moot."""
    latest = window.rows.values[-1000:]
    order: list[int] = np.lexsort([latest.min(axis=0), latest.max(axis=0), latest[-1]]).tolist()
    return order


def _quick_fit(sample: Sample) -> Fit:
    return fit_kernel(sample, warped=True, rounds=(10,))


def _edges(span: float, period: float, count: int) -> Floats:
    """From 0 to `span`, in whole rows. The latest row has a stretch to itself."""
    shares = np.expm1(np.linspace(0, _WIDENING, count + 1)) / np.expm1(_WIDENING)
    rows = np.append(np.rint(shares[:-1] * span / period), 1)
    return np.unique([0, *(period * rows[rows < span / period - 0.5]), span])
