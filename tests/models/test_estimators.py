import doctest
import pickle
import re
import subprocess
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from scipy.signal import lfilter
from sklearn.base import clone
from sklearn.preprocessing import scale
from sklearn.utils.estimator_checks import parametrize_with_checks

from benchmarks.tasks import task_a, task_b
from softsensor import ELM, KELM, AquilaKELM, NSDEEnsemble
from softsensor.models.metrics import rmse
from softsensor.models.static import holdout
from softsensor.models.static.kelm_search import tune_kelm
from softsensor.search.workers import InProcess

TUNED = [AquilaKELM(random_state=0), NSDEEnsemble(generations=10, random_state=0)]
SEARCH = {"population": 15, "iterations": 25, "feature_weights": True}


@parametrize_with_checks([KELM(), ELM(), AquilaKELM(), NSDEEnsemble()])
def test_scikit_learn_s_checks(estimator, check, monkeypatch):
    monkeypatch.setenv("SCIPY_ARRAY_API", "1")  # without it, one check skips itself
    check(estimator)


@pytest.mark.parametrize("seed", range(100, 103))
@pytest.mark.parametrize(("feature_weights", "goal"), [(False, 0.075), (True, 0.058)])
def test_task_a(seed, feature_weights, goal):
    rng = np.random.default_rng(seed)
    model = AquilaKELM(feature_weights=feature_weights, random_state=seed)
    model.fit(*task_a(720, rng), *task_a(240, rng))
    fresh, truth = task_a(5000, rng)
    error = rmse(truth, model.predict(fresh))
    assert error <= goal
    assert model.cv_rmse_ == pytest.approx(error, rel=0.2)
    assert model.C_ > 2**10  # beyond the first box
    assert len(model.history_) == 26 and (np.diff(model.history_) <= 0).all()
    if feature_weights:
        assert model.feature_weights_.argmin() == 9  # the input that does not matter


@pytest.mark.parametrize("seed", range(100, 105))
def test_task_b(seed):
    rng = np.random.default_rng(seed)
    model = NSDEEnsemble(random_state=seed).fit(*task_b(800, rng))
    fresh, truth = task_b(20_000, rng)
    assert rmse(truth, model.predict(fresh)) ** 2 <= 0.012
    assert len(model.weights_) == 5 and model.weights_.sum() == pytest.approx(1)
    assert model.pareto_front_[0, 0] == pytest.approx(0.01, rel=0.3)


class Remote:
    """Workers like a cluster's: a copy with read-only arrays, tasks in any order, no cloning."""

    def __init__(self):
        self.lock = threading.Lock()

    @contextmanager
    def share(self, objective):
        buffers = []
        data = pickle.dumps(objective, 5, buffer_callback=buffers.append)
        copy = pickle.loads(data, buffers=[bytes(buffer.raw()) for buffer in buffers])
        with InProcess(1).share(copy) as evaluate:
            yield lambda tasks: evaluate(tasks[::-1])[::-1]


@pytest.mark.parametrize(
    ("model", "rows"),
    # The ensemble's table is so long that each generation is cut into six tasks.
    [(TUNED[0], 200), (TUNED[1], 4200)],
    ids=repr,
)
def test_a_seed_gives_one_model_whatever_the_workers(model, rows):
    x, y = task_a(rows, np.random.default_rng(0))
    first, *others = (
        clone(clone(model).set_params(workers=workers)).fit(x, y).predict(x)
        for workers in (InProcess(1), InProcess(5), Remote())
    )
    for other in others:
        np.testing.assert_array_equal(other, first)


def test_so_it_does_when_aquila_takes_a_sample_and_the_likelihood_is_cut_into_blocks():
    x, y = map(scale, task_a(500, np.random.default_rng(0)))

    def estimates(workers):
        rng = np.random.default_rng(0)
        split = holdout.hold_out(500, 0, 0.25, False, rng)
        tuned = tune_kelm(x, y, split, rng, workers, **SEARCH, sample_rows=200, block_rows=200)
        return tuned.model.predict(x * tuned.best.weights)

    first, *others = map(estimates, (InProcess(1), InProcess(5), Remote()))
    for other in others:
        np.testing.assert_array_equal(other, first)


@pytest.mark.parametrize("model", TUNED, ids=repr)
def test_units_do_not_matter(model):
    x, y = task_b(200, np.random.default_rng(0))
    other = x * np.logspace(-3, 4, 8) + 500
    plain, scaled = clone(model).fit(x, y), clone(model).fit(other, 1e3 * y + 95)
    np.testing.assert_allclose((scaled.predict(other) - 95) / 1e3, plain.predict(x), atol=0.02)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("model", [KELM(C=np.inf), ELM(C=1e300, random_state=0), *TUNED], ids=repr)
def test_repeated_rows_constant_columns_and_constant_targets(model):
    x = np.column_stack([np.tile(np.linspace(0, 1, 12), 10), np.full(120, 0.1)])
    y = 95 + np.sin(3 * x[:, 0])
    np.testing.assert_allclose(clone(model).fit(x, y).predict(x), y, atol=0.02)
    np.testing.assert_allclose(clone(model).fit(x, np.full(120, 7.0)).predict(x), 7)
    np.testing.assert_allclose(clone(model).fit(x[:, 1:], y).predict(x[:, 1:]), y.mean(), atol=0.05)


def test_far_from_its_data_a_kelm_gives_the_mean():
    x, y = task_b(50, np.random.default_rng(0))
    np.testing.assert_allclose(KELM().fit(x, y + 95).predict(x + 100), y.mean() + 95)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (KELM(C=0), "C must be above 0"),
        (KELM(gamma=np.nan), "gamma must be above 0"),
        (KELM(kernel="rbf+cubic"), "unknown kernel"),
        (KELM(rank=0), "rank"),
        (ELM(activation="step"), "unknown activation"),
        (AquilaKELM(population=0), "population"),
        (NSDEEnsemble(members=31), "population"),
        (NSDEEnsemble(accuracy_share=2), "accuracy_share"),
    ],
)
def test_a_wrong_setting_is_named(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(*task_b(20, np.random.default_rng(0)))


def test_validation_rows_need_their_targets():
    x, y = task_b(20, np.random.default_rng(0))
    with pytest.raises(ValueError, match="both X_val and y_val"):
        AquilaKELM().fit(x, y, x)


def test_a_series_is_told_from_a_shuffled_or_sorted_table():
    rng = np.random.default_rng(0)
    x = lfilter([1], [1, -0.95], rng.normal(size=(400, 3)), axis=0)
    assert holdout.is_series(x, x.sum(axis=1))
    grid = np.stack(np.meshgrid(np.arange(20.0), np.arange(20.0)), axis=-1).reshape(-1, 2)
    for table in (rng.permutation(x), np.sort(x[:, :1], axis=0), grid):
        assert not holdout.is_series(table, np.sin(table.sum(axis=1) / 3))


def test_a_series_holds_out_its_latest_rows_after_a_gap():
    split = holdout.hold_out(200, 0, 0.25, True, np.random.default_rng(0))
    assert list(split.fitted) == list(range(146))
    assert list(split.held_out) == list(range(150, 200))


@pytest.mark.parametrize("series", [False, True])
@pytest.mark.parametrize(("count", "given"), [(2, 0), (99, 5), (99, 90), (9000, 0), (9000, 8990)])
def test_fitted_and_held_out_rows_never_overlap(count, given, series):
    split = holdout.hold_out(count, given, 0.25, series, np.random.default_rng(0))
    assert len(split.fitted) and len(split.held_out)
    assert split.fitted.max() < count - given
    assert not set(split.fitted) & set(split.held_out)
    assert len(set(split.rows)) == min(count, holdout.SEARCH_ROWS)


def test_a_large_table_is_tuned_on_a_sample_and_fitted_whole():
    rng = np.random.default_rng(0)
    x, y = map(scale, task_a(2000, rng))
    split = holdout.hold_out(1000, 0, 0.25, False, rng, most=200)
    assert len(split.rows) == 200
    tuned = tune_kelm(x[:1000], y[:1000], split, rng, InProcess(), **SEARCH)
    assert len(tuned.model.centres) == 1000
    assert rmse(y[1000:], tuned.model.predict(x[1000:] * tuned.best.weights)) < tuned.error


@pytest.mark.parametrize("kind", [KELM, ELM, AquilaKELM, NSDEEnsemble])
def test_each_docstring_s_example_runs(kind):
    [example] = doctest.DocTestFinder(recurse=False).find(kind)
    failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted and not failed


def test_imports_load_only_what_is_used():
    script = """
import sys, softsensor
assert "numpy" not in sys.modules and "KELM" in dir(softsensor) and not hasattr(softsensor, "SVM")
import softsensor.models.static.kelm_search, softsensor.models.ensemble
assert "sklearn" not in sys.modules
softsensor.KELM
assert not {"ray", "kafka"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_the_manual_s_examples_run():
    page = (Path(__file__).parents[2] / "docs/reference/estimators.md").read_text(encoding="utf-8")
    local = [
        code for code in re.findall(r"```python\n(.*?)```", page, re.S) if "cluster" not in code
    ]
    names = {}
    exec("\n".join(local), names)
    assert names["model"].cv_rmse_ < 0.07
    np.testing.assert_allclose(names["search"].best, [3, -1], atol=0.01)
