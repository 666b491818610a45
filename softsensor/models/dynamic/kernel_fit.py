"""Fits a plant kernel's scales and feature weights by gradient, on the marginal likelihood."""

from dataclasses import dataclass, fields, replace
from itertools import pairwise

import numpy as np
from scipy.optimize import minimize

from softsensor.arrays import Bools, Floats, Ints
from softsensor.models.dynamic.kernel import NOISE_FLOOR, Scales, Terms, radial, time_terms
from softsensor.models.dynamic.warp import Warp
from softsensor.models.likelihood import distance_gradient, evidence
from softsensor.models.linalg import Matrix, cholesky_solve, ridge_factor

BLOCK = 500
"""The likelihood is summed over runs of at most this many examples, which keeps it cheap."""

# The mean and deviation of each scale's logarithm. Times are in typical gaps between examples.
_PRIOR = {
    "noise": (-2.5, 3.0),
    "linear": (-1.0, 2.0),
    "radial": (-1.0, 2.0),
    "sharpness": (-1.5, 1.5),
    "short": (-3.0, 2.0),
    "short_time": (0.5, 1.5),
    "long": (-2.5, 2.0),
    "long_time": (3.5, 1.5),
    "linear_drift": (-2.5, 2.0),
    "radial_drift": (-2.5, 2.0),
    "drift_time": (4.5, 1.5),
    "step": (-2.0, 2.0),
}
_NAMES = [field.name for field in fields(Scales)]
_MEAN, _DEVIATION = np.array([_PRIOR[name] for name in _NAMES]).T
_IS_TIME = np.array([name.endswith("_time") for name in _NAMES])
_NEEDS_TIME = np.isin(_NAMES, ["short", "long", "linear_drift", "radial_drift"])
_GLOBALS = len(_NAMES) + 2  # and the warp's centre and width
_PACE = 0.3  # the likelihood is far steeper in these than in the weights

# Deviations of a log weight: for all of a tag, for one lag of all tags, and for the feature itself.
_TAG, _LAG, _OWN = 0.9, 1.3, 0.6
_FADING = 1.0  # of the factor on `favour`, which lets a plant turn out to have no memory
_NEIGHBOURS = 0.7  # the correlation between a tag's consecutive lags
_SHARING = np.array([[1, 0, 1], [0, 1, 1]]) / np.sqrt(2)  # between the radial and linear weights
_OUTLIER = 7.0  # squared leave-one-out error, in variances, that discounts a result


@dataclass(frozen=True)
class Sample:
    """Examples to fit on, with what is known of their features beforehand."""

    times: Floats  # (n,)
    x: Floats  # (n, features) standardised
    y: Floats  # (n,)
    tag: Ints  # (features,) those of one tag have related weights
    lag: Ints  # (features,) position among the tag's features
    favour: Floats  # (features,) prior log weight
    changes: Floats
    timed: bool

    @property
    def blocks(self) -> list[slice]:
        cuts = np.linspace(0, len(self.y), -(-len(self.y) // BLOCK) + 1).astype(int)
        return [slice(*ends) for ends in pairwise(cuts)]


@dataclass(frozen=True)
class Fit:
    loss: float  # negative log posterior
    scales: Scales
    radial: Floats  # (features,) weights that sum to 1
    linear: Floats  # (features,) likewise
    warp: Warp
    excess: Floats  # (n,) further noise variance of each example: zero except for outliers


def fit_kernel(sample: Sample, *, warped: bool, rounds: tuple[int, ...]) -> Fit:
    """Descend for so many steps in each round. Between rounds, outliers are weighted down."""
    posterior = Posterior(sample, warped)
    point = np.zeros(posterior.size)
    for done, steps in enumerate(rounds):
        if done:
            posterior.discount_outliers(point)
        options = {"maxfun": steps, "maxiter": steps, "maxcor": 20, "ftol": 1e-5}
        found = minimize(posterior, point, jac=True, method="L-BFGS-B", options=options)
        point = found.x
    return replace(posterior.decode(point), loss=float(found.fun))


@dataclass(frozen=True)
class Sensitivity:
    """A fit, and what it says at each example, in units of the mapped target."""

    fit: Fit
    slopes: Floats  # (n, features) of the lasting relation, as it is after the last change
    bias: Floats  # (n,) the part that depends on time alone


def sensitivity_of(sample: Sample, fit: Fit) -> Sensitivity:
    s, x = fit.scales, sample.x
    terms, alpha = _solve(sample, fit, np.ones(len(x), bool))
    short, long, _ = terms.in_time()
    lasting = alpha * (1 + s.step * sample.changes.searchsorted(sample.times, "right"))
    pull = terms.radial**2 * (2 * s.radial * s.sharpness * lasting).astype(np.float32)
    slopes = (pull @ x.astype(np.float32) - pull.sum(axis=1)[:, None] * x) * fit.radial
    slopes += s.linear * fit.linear * (lasting @ x)
    return Sensitivity(
        fit, slopes, (s.short * (short @ alpha) + s.long * (long @ alpha)).astype(float)
    )


def misses(sample: Sample, fit: Fit, later: Bools) -> Floats:
    """What the other examples leave unexplained of the `later` ones' mapped targets."""
    terms, alpha = _solve(sample, fit, ~later)
    estimates: Floats = terms.total()[later][:, ~later] @ alpha
    return fit.warp(sample.y[later]) - estimates


def _solve(sample: Sample, fit: Fit, used: Bools) -> tuple[Terms, Matrix]:
    """The kernel's terms, and the output weights from some of the examples."""
    terms = _terms(
        sample.x, fit, time_terms(sample.times, sample.times, sample.changes, np.float32)
    )
    kernel = terms.total()[used].compress(used, axis=1)
    kernel[np.diag_indices(len(kernel))] += fit.excess[used]
    factor = ridge_factor(kernel, fit.scales.noise + NOISE_FLOOR)
    return terms, cholesky_solve(factor, fit.warp(sample.y[used]))


def _terms(x: Floats, fit: Fit, in_time: tuple[Matrix, Matrix | float]) -> Terms:
    z, u = ((x * np.sqrt(w)).astype(in_time[0].dtype) for w in (fit.radial, fit.linear))
    return Terms(fit.scales, u @ u.T, radial(z, z, fit.scales.sharpness), *in_time)


class Posterior:
    """The negative log posterior and its gradient, in coordinates where the prior is N(0, I)."""

    def __init__(self, sample: Sample, warped: bool, dtype: type = np.float32) -> None:
        self.sample, self.warped = sample, warped
        self.excess = np.zeros(len(sample.y))
        self._precision, self._alpha = np.ones((2, len(sample.y)))
        tags, self._tag = np.unique(sample.tag, return_inverse=True)
        lags = np.arange(sample.lag.max() + 1)
        self._smooth = np.linalg.cholesky(_NEIGHBOURS ** np.abs(lags[:, None] - lags))
        self._shape = (3, len(tags) + 1, len(lags) + 1)  # the last row and column are shared
        self.size = _GLOBALS + int(np.prod(self._shape))
        self._pace = np.where(np.arange(self.size) < _GLOBALS, _PACE, 1.0)
        gap = np.ptp(sample.times) / len(sample.y) or 1.0
        self._units = np.where(_IS_TIME, gap, 1.0) * (sample.timed | ~_NEEDS_TIME)
        self._in_time = [
            time_terms(sample.times[block], sample.times[block], sample.changes, dtype)
            for block in sample.blocks
        ]

    def decode(self, point: Floats) -> Fit:
        point = np.clip(point * self._pace, -10, 10)
        scales = self._units * np.exp(_MEAN + _DEVIATION * point[: len(_NAMES)])
        table = np.tensordot(_SHARING, point[_GLOBALS:].reshape(self._shape), 1)
        logs = (_OWN * table[:, :-1, :-1] + _LAG * table[:, -1:, :-1]) @ self._smooth.T
        logs = (logs + _TAG * table[:, :-1, -1:])[:, self._tag, self.sample.lag]
        weights = np.exp(logs + self.sample.favour * (1 + _FADING * table[:, -1:, -1]))
        weights /= weights.sum(axis=1, keepdims=True)
        warp = self._warp(point[len(_NAMES) : _GLOBALS])
        return Fit(np.nan, Scales(*scales.tolist()), weights[0], weights[1], warp, self.excess)

    def __call__(self, point: Floats) -> tuple[float, Floats]:
        fit, y = self.decode(point), self.sample.y
        target = fit.warp(y)
        blocks = zip(self.sample.blocks, self._in_time, strict=True)
        try:
            parts = [self._block(block, in_time, fit, target[block]) for block, in_time in blocks]
        except np.linalg.LinAlgError:
            return 100.0 * len(y), point  # so that the line search backs off
        loss, by_scale, by_weight = (np.sum(part, axis=0) for part in zip(*parts, strict=True))
        point = point * self._pace

        def through_warp(shape: Floats) -> float:
            warp = self._warp(shape)
            return float(self._alpha @ warp(y)) - warp.stretch(y)

        shape = np.clip(point[len(_NAMES) : _GLOBALS], -10, 10)
        by_warp = [
            (through_warp(shape + h) - through_warp(shape - h)) / 2e-4 for h in 1e-4 * np.eye(2)
        ]

        by_weight -= np.array([fit.radial, fit.linear]) * by_weight.sum(axis=1, keepdims=True)
        by_log, table = np.zeros((2, 2, *self._shape[1:]))
        by_log[:, self._tag, self.sample.lag] = by_weight
        table[:, :-1, :-1] = _OWN * by_log[:, :-1, :-1] @ self._smooth
        table[:, -1, :-1] = _LAG * by_log[:, :-1, :-1].sum(axis=1) @ self._smooth
        table[:, :, -1] = _TAG * by_log.sum(axis=2)
        table[:, -1, -1] = _FADING * by_weight @ self.sample.favour
        by_table = np.tensordot(_SHARING.T, table, 1).ravel()
        gradient = np.concatenate([by_scale * _DEVIATION, by_warp, by_table]) + point
        stretch = fit.warp.stretch(y) - Warp.of(y).stretch(y)
        return float(loss - stretch + point @ point / 2), gradient * self._pace

    def discount_outliers(self, point: Floats) -> None:
        """Give each result enough noise to make its leave-one-out error unsurprising."""
        self(point)
        errors, variances = self._alpha / self._precision, 1 / self._precision - self.excess
        self.excess = np.maximum(errors**2 / _OUTLIER - variances, 0)

    def _warp(self, shape: Floats) -> Warp:
        if not self.warped:
            return Warp.of(self.sample.y)
        # A narrower map fits the bulk of the results better, but overshoots in excursions.
        return Warp.of(self.sample.y, 1.5 * shape[0], 1.0 + float(np.exp(1 + shape[1])))

    def _block(
        self, block: slice, in_time: tuple[Matrix, Matrix | float], fit: Fit, target: Floats
    ) -> tuple[float, Floats, Floats]:
        """One block's loss, and its gradients in the log scales and the log weights."""
        s, x = fit.scales, self.sample.x[block]
        terms = _terms(x, fit, in_time)
        short, long, drift = factors = terms.in_time()
        kernel = terms.total(factors)
        # Rounding grows with the kernel, and so must the floor.
        floor = max(NOISE_FLOOR, 1e-5 * float(kernel.diagonal().mean()))
        kernel[np.diag_indices(len(x))] += s.noise + floor + fit.excess[block]
        loss, g, alpha = evidence(kernel, target)
        self._alpha[block], self._precision[block] = alpha, 2 * g.diagonal() + alpha**2

        def dot(a: Matrix, b: Matrix) -> float:
            return float(np.vdot(a, b))

        gaps, lasting, drifting = terms.gaps, g * (1 + s.step * terms.steps), g * drift
        drift_linear = s.linear * s.linear_drift * dot(drifting, terms.linear)
        drift_radial = s.radial * s.radial_drift * dot(drifting, terms.radial)
        on_linear = s.linear * (lasting + s.linear_drift * drifting)
        on_radial = s.radial * (lasting + s.radial_drift * drifting) * terms.radial
        z, u = ((x * np.sqrt(w)).astype(g.dtype) for w in (fit.radial, fit.linear))
        by_radial = -s.sharpness * distance_gradient(z, on_radial * terms.radial)
        by_linear = np.sum(u * (on_linear @ u), axis=0)
        drifting *= gaps
        short *= g
        long *= g
        step = 0.0
        if isinstance(terms.steps, np.ndarray):
            step = dot(g * terms.steps, 1 + s.linear * terms.linear + s.radial * terms.radial)
        by_scale = Scales(
            noise=s.noise * float(g.trace()),
            linear=float(by_linear.sum()),
            radial=float(on_radial.sum()),
            sharpness=float(by_radial.sum()),
            short=s.short * float(short.sum()),
            short_time=s.short / s.short_time * dot(short * gaps, gaps / (gaps + s.short_time)),
            long=s.long * float(long.sum()),
            long_time=s.long / s.long_time * dot(long, gaps),
            linear_drift=drift_linear,
            radial_drift=drift_radial,
            drift_time=(
                s.linear * s.linear_drift * dot(drifting, terms.linear)
                + s.radial * s.radial_drift * dot(drifting, terms.radial)
            )
            / s.drift_time,
            step=s.step * step,
        )
        return (
            float(loss),
            np.array(list(vars(by_scale).values())),
            np.array([by_radial, by_linear]),
        )
