"""The models as scikit-learn estimators. Only this module imports scikit-learn.

Each is a dataclass, so its constructor only stores. Comparing and printing are scikit-learn's.
"""

from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.preprocessing import StandardScaler
from sklearn.utils import check_random_state, check_scalar
from sklearn.utils.validation import check_is_fitted, validate_data

from softsensor.arrays import Floats
from softsensor.models.elm import fit_network, random_layer
from softsensor.models.ensemble import ACCURACY_SHARE, MEMBERS, evolve
from softsensor.models.static.holdout import Holdout, hold_out, is_series
from softsensor.models.static.kelm import fit_kelm
from softsensor.models.static.kelm_search import tune_kelm
from softsensor.search.workers import InProcess, Workers

Seed = int | np.random.RandomState | None


class _Regressor(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    def predict(self, X: ArrayLike) -> Floats:
        """Estimates for X, (n, inputs), shaped like the y that was fitted."""
        check_is_fitted(self)
        return self._predict(validate_data(self, X, reset=False, dtype=float))

    def _predict(self, x: Floats) -> Floats:
        estimates: Floats = self.model_.predict(x)
        return estimates

    def _table(self, X: ArrayLike, y: ArrayLike, **options: Any) -> tuple[Floats, Floats]:
        several = isinstance(self, MultiOutputMixin)
        x, y = validate_data(self, X, y, dtype=float, multi_output=several, **options)
        return x, np.asarray(y, float)

    def _check_counts(self, **least: int) -> None:
        for name, value in least.items():
            check_scalar(getattr(self, name), name, Integral, min_val=value)

    def _check_positive(self, *names: str) -> None:
        for name in names:
            if not check_scalar(getattr(self, name), name, Real) > 0:
                raise ValueError(f"{name} must be above 0, not {getattr(self, name)}")

    def _generator(self) -> np.random.Generator:
        return np.random.default_rng(check_random_state(self.random_state).randint(2**31))


@dataclass(eq=False, repr=False)
class KELM(MultiOutputMixin, _Regressor):  # type: ignore[misc]
    """Kernel extreme learning machine, for a smooth fit when you know C and γ.

    It solves (K + I/C) β = y, on centred inputs and targets (Huang et al., 2012,
    doi:10.1109/TSMCB.2011.2168604).

    >>> KELM(C=100).fit([[0], [1], [2]], [0, 1, 4]).predict([[2]]).round(1)
    array([4.])
    """

    C: float = 1.0  # a larger one follows the data more closely
    gamma: float = 1.0  # in exp(-γ‖a - b‖²)
    kernel: str = "rbf"  # or matern32, matern52, linear, or a sum such as rbf+linear
    rank: int | None = None  # the most centres. None is all of up to 10,000 rows, and 4,000 of more

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Fit X, (n, inputs), to y, (n,) or (n, targets)."""
        self._check_positive("C", "gamma")
        if self.rank is not None:
            self._check_counts(rank=1)
        x, y = self._table(X, y)
        self.model_ = fit_kelm(x, y, self.C, self.gamma, self.kernel, self.rank, InProcess())
        return self


@dataclass(eq=False, repr=False)
class ELM(MultiOutputMixin, _Regressor):  # type: ignore[misc]
    """Extreme learning machine, for a quick fit to many rows of standardised inputs.

    A random hidden layer, with output weights by ridge regression (Huang et al., 2006,
    doi:10.1016/j.neucom.2005.12.126).

    >>> ELM(C=1e4, random_state=0).fit([[-1], [0], [1]], [1, 0, 1]).predict([[1]]).round(1)
    array([1.])
    """

    hidden: int = 32  # nodes
    activation: str = "sigmoid"  # or tanh, relu, leaky_relu
    C: float = 1.0  # the inverse of the ridge
    random_state: Seed = None

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Fit X, (n, inputs), to y, (n,) or (n, targets)."""
        self._check_counts(hidden=1)
        self._check_positive("C")
        x, y = self._table(X, y)
        layer = random_layer(x.shape[1], self.hidden, self.activation, self._generator())
        self.model_ = fit_network(layer, x, y, self.C)
        return self


class _Tuned(_Regressor):
    """Scales its own inputs and target, and tunes itself on held-out rows."""

    _held_out_share: float

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        X_val: ArrayLike | None = None,
        y_val: ArrayLike | None = None,
    ) -> Self:
        """Tune on X, (n, inputs), and y, (n,), then refit on them and the validation rows.

        If validation rows are few or absent, some of X joins them: the latest, in a time series.
        """
        x, y = self._table(X, y, ensure_min_samples=2)
        rows, rng = len(y), self._generator()
        series = is_series(x, y) if self.time_series is None else self.time_series
        if X_val is not None and y_val is not None:
            x_val, y_val = self._table(X_val, y_val, reset=False)
            x, y = np.concatenate([x, x_val]), np.concatenate([y, y_val])
        elif X_val is not None or y_val is not None:
            raise ValueError("give both X_val and y_val, or neither")
        split = hold_out(len(y), len(y) - rows, self._held_out_share, series, rng)
        training = np.setdiff1d(np.arange(rows), split.held_out)
        scaler = StandardScaler().fit(np.column_stack([x[training], y[training]]))
        self.x_mean_, self.y_mean_ = scaler.mean_[:-1], scaler.mean_[-1]
        self.x_scale_, self.y_scale_ = scaler.scale_[:-1], scaler.scale_[-1]
        x, target = (x - self.x_mean_) / self.x_scale_, (y - self.y_mean_) / self.y_scale_
        self._tune(x, target, split, rng, self.workers or InProcess())
        return self

    def _predict(self, x: Floats) -> Floats:
        scaled = self._predict_scaled((x - self.x_mean_) / self.x_scale_)
        estimates: Floats = scaled * self.y_scale_ + self.y_mean_
        return estimates

    def _tune(
        self, x: Floats, y: Floats, split: Holdout, rng: np.random.Generator, workers: Workers
    ) -> None:
        raise NotImplementedError

    def _predict_scaled(self, x: Floats) -> Floats:
        raise NotImplementedError

    def __sklearn_clone__(self) -> Self:
        """Clones share the workers, which stand for live processes and cannot be copied."""
        return type(self)(**self.get_params(deep=False))


@dataclass(eq=False, repr=False)
class AquilaKELM(_Tuned):
    """An RBF KELM that tunes itself, for an accurate fit with no settings to choose.

    The Aquila Optimizer (Abualigah et al., 2021) finds C and γ. After `fit`: `C_`, `gamma_` and
    `feature_weights_`, which apply to standardised inputs; `history_`, the best held-out RMSE
    after each generation; and `cv_rmse_`.

    >>> X = np.random.default_rng(0).uniform(-1, 1, (100, 2))
    >>> AquilaKELM(random_state=0).fit(X, np.sin(3 * X[:, 0])).feature_weights_.round(1)
    array([1.4, 0. ])
    """

    population: int = 15
    iterations: int = 25
    feature_weights: bool = True  # whether each input gets a length scale of its own
    time_series: bool | None = None  # None judges by the rows
    random_state: Seed = None
    workers: Workers | None = None  # None is this process's threads

    _held_out_share = 0.25

    def _tune(
        self, x: Floats, y: Floats, split: Holdout, rng: np.random.Generator, workers: Workers
    ) -> None:
        self._check_counts(population=1, iterations=0)
        tuned = tune_kelm(
            x, y, split, rng, workers,
            population=self.population,
            iterations=self.iterations,
            feature_weights=self.feature_weights,
        )  # fmt: skip
        self.model_, self.feature_weights_ = tuned.model, tuned.best.weights
        self.C_, self.gamma_ = tuned.best.c, tuned.best.gamma
        self.history_, self.cv_rmse_ = tuned.history * self.y_scale_, tuned.error * self.y_scale_

    def _predict_scaled(self, x: Floats) -> Floats:
        return self.model_.predict(x * self.feature_weights_)


@dataclass(eq=False, repr=False)
class NSDEEnsemble(_Tuned):
    """An average of ELMs that tunes itself, for a model whose size does not grow with the rows.

    NSDE (Iorio and Li, 2004) evolves them to be accurate and unlike each other. After `fit`:
    `members_`; their `weights_`; `pareto_front_`, (n, 2), held-out MSE and diversity in the
    target's units squared; and `chosen_`, the members' positions in the front.

    >>> X = np.random.default_rng(0).uniform(-1, 1, (100, 2))
    >>> NSDEEnsemble(random_state=0).fit(X, X[:, 0] ** 2).predict([[0.7, 0]]).round(1)
    array([0.5])
    """

    hidden: int = 32  # nodes in each member
    members: int = MEMBERS
    population: int = 30
    generations: int = 50
    activation: str = "sigmoid"
    accuracy_share: float = ACCURACY_SHARE  # of a member's weight; the rest is for diversity
    time_series: bool | None = None  # None judges by the rows
    random_state: Seed = None
    workers: Workers | None = None  # None is this process's threads

    # Choosing among so many candidates needs nearly as many rows as fitting one does.
    _held_out_share = 0.45

    def _tune(
        self, x: Floats, y: Floats, split: Holdout, rng: np.random.Generator, workers: Workers
    ) -> None:
        self._check_counts(hidden=1, members=1, population=self.members, generations=0)
        check_scalar(self.accuracy_share, "accuracy_share", Real, min_val=0, max_val=1)
        ensemble = evolve(
            x[split.fitted], y[split.fitted], x[split.held_out], y[split.held_out], rng, workers,
            hidden=self.hidden,
            members=self.members,
            population=self.population,
            generations=self.generations,
            activation=self.activation,
            accuracy_share=self.accuracy_share,
        )  # fmt: skip
        members = zip(ensemble.layers, ensemble.c, strict=True)
        self.members_ = [fit_network(layer, x, y, c) for layer, c in members]
        self.weights_, self.chosen_ = ensemble.weights, ensemble.chosen
        self.pareto_front_ = ensemble.front * self.y_scale_**2

    def _predict_scaled(self, x: Floats) -> Floats:
        estimates: Floats = self.weights_ @ [member.predict(x) for member in self.members_]
        return estimates
