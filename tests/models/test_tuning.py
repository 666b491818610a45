"""What tuning finds on simulated plants."""

from contextlib import contextmanager
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from softsensor.arrays import Rows
from softsensor.formats.storage.codec import pack
from softsensor.models.dynamic.blend import Blend
from softsensor.models.dynamic.data import count_seen
from softsensor.models.dynamic.searches import minimise
from softsensor.offline.baselines import Samples, pls
from softsensor.search.workers import InProcess
from tests.made_plants import START, Fitted, response, wander, window_of

NOISE = 0.1


def small_plant(seed=0, rows=1500, tags=4):
    rng = np.random.default_rng(seed)
    x = wander(rng, rows, tags)
    y = np.tanh(response(x[:, 0], 5, 3)) - 0.5 * x[:, 1] + NOISE * rng.normal(size=rows)
    return x, y


@pytest.mark.parametrize(("period", "kept"), [(1.0, 1.0), (86400.0, 1.0), (60.0, 0.7)])
def test_it_finds_dead_times_and_irrelevant_tags(period, kept):
    rng = np.random.default_rng(1)
    x = wander(rng, 4000, 7)
    y = response(x[:, 0], 130, 5) - 0.8 * response(x[:, 1], 12, 6) + 0.5 * x[:, 2]
    y += np.tanh(1.5 * response(x[:, 3], 40, 20)) + NOISE * rng.normal(size=4000)
    y += 0.2 * wander(rng, 4000, 1, 0.999)[:, 0]
    rows = np.flatnonzero(rng.random(4000) < kept)
    window = window_of(x[rows], y[rows], 10, period, delay=20, times=START + period * rows)
    fitted = Fitted(window, 220, {"model": "kelm"})
    found = fitted.tuned.effects
    assert [one.dead_time / period for one in found[:4]] == pytest.approx([130, 12, 0, 40], abs=3)
    assert [one.span / period for one in found[:4]] == pytest.approx([5, 6, 1, 20], abs=5)
    assert [one.gain for one in found[:3]] == pytest.approx([1, -0.8, 0.5], abs=0.2)
    assert sum(one.importance for one in found[4:]) < 0.01
    assert sum(one.importance for one in found) == pytest.approx(1)
    assert fitted.rmse() < 0.2 * y.std()


def test_it_finds_a_slow_response_in_fast_rows():
    rng = np.random.default_rng(2)
    x = wander(rng, 100_000, 3, 0.99)
    y = 3 * response(x[:, 0], 900, 1500) + np.abs(3 * response(x[:, 1], 0, 600))
    fitted = Fitted(window_of(x, y + NOISE * rng.normal(size=len(y)), 300, 1.0, delay=900), 280)
    assert fitted.tuned.effects[0].dead_time == pytest.approx(900, abs=150)
    assert fitted.rmse() < 0.4 * y.std()


def test_set_dead_times_and_spans_are_obeyed():
    tags = {"tag0": {"dead_time": "20min", "span": "10min"}, "tag1": {"dead_time": "3min"}}
    tuned = Fitted(window_of(*small_plant(), 10), 100, {"tags": tags}).tuned
    first, second = (tuned.features[tuned.features.tag == tag] for tag in (0, 1))
    assert first.near.min() >= 1200 and first.far.max() <= 1800
    assert second.near.min() == 180
    assert (tuned.effects[0].dead_time, tuned.effects[0].span) == (1200, 600)
    assert tuned.effects[1].dead_time == 180


def test_a_set_span_starts_at_the_dead_time_found():
    tuned = Fitted(window_of(*small_plant(), 10), 100, {"tags": {"tag0": {"span": "3min"}}}).tuned
    own = tuned.features[tuned.features.tag == 0]
    assert own.near.min() == pytest.approx(300, abs=60)
    assert own.far.max() - own.near.min() <= 180


@pytest.mark.parametrize("model", ["auto", "kelm", "ensemble"])
def test_each_model_learns_the_plant(model):
    fitted = Fitted(window_of(*small_plant(), 10), 100, {"model": model})
    tuned = fitted.tuned
    assert fitted.rmse() < 1.6 * NOISE
    assert bool(tuned.kelms) == bool(len(tuned.convergence)) == (model != "ensemble")
    assert bool(tuned.ensemble) == bool(len(tuned.chosen)) == (model != "kelm")
    if model == "auto":
        assert tuned.convergence[-1] < tuned.convergence[0]
        weights = Blend(tuned, fitted.examples).weights
        assert weights.sum() == pytest.approx(1)
        assert 0.02 < weights[-len(tuned.ensemble.c) :].sum() < 0.98


def test_one_seed_gives_one_model_on_any_workers_with_any_names():
    class Backwards:
        @contextmanager
        def share(self, objective):
            with InProcess(1).share(objective) as evaluate:
                yield lambda tasks: evaluate(tasks[::-1])[::-1]

    window = window_of(*small_plant(), 20)
    first = Fitted(window, 60, workers=InProcess(3))
    again = Fitted(window, 60, {"inputs": list("dcba")}, workers=Backwards())
    assert pack(first.tuned) == pack(again.tuned) != pack(Fitted(window, 60, seed=1).tuned)
    turned = Rows(window.rows.times, window.rows.values[:, ::-1])
    estimates = Fitted(replace(window, rows=turned), 60).estimates()
    np.testing.assert_allclose(estimates, first.estimates(), atol=1e-6)


def daily_plant(kind, seed, results):
    rng, rows = np.random.default_rng(seed), 24 * results
    if kind == "collinear":
        causes = wander(rng, rows, 5, 0.97)
        x = causes @ rng.normal(size=(5, 100)) + 0.3 * wander(rng, rows, 100, 0.5)
        y = response(causes[:, 0], 2, 4) - 0.7 * response(causes[:, 1], 0, 6) + 0.4 * causes[:, 2]
    elif kind == "linear":
        x = wander(rng, rows, 10) @ (np.eye(10) + 0.3 * rng.normal(size=(10, 10)))
        y = x @ rng.normal(size=10) / 4
    else:
        x = wander(rng, rows, 10)
        y = np.tanh(response(x[:, 0], 5, 4)) + 0.6 * response(x[:, 1], 10, 3)
        y += 0.3 * x[:, 2] * x[:, 3]
    y += 0.3 * wander(rng, rows, 1, 0.998)[:, 0] + 0.2 * rng.normal(size=rows)
    return window_of(x, y, 24, 3600.0, delay=8)


@pytest.mark.parametrize(
    ("kind", "count"), [("collinear", 60), ("linear", 60), ("curved", 60), ("collinear", 30)]
)
def test_with_few_daily_results_it_is_no_worse_than_pls(kind, count):
    ratios = []
    for seed in range(4):
        w = daily_plant(kind, seed, count + 40)
        samples = Samples(w.sampled, count_seen(w.sampled, w.known), w.values)
        errors = (pls(w.rows, samples, count, w.period) - w.values)[count:]
        ratios.append(Fitted(w, count).rmse() / np.sqrt(np.mean(errors**2)))
    assert np.exp(np.mean(np.log(ratios))) <= 1


def test_five_hundred_tags():
    x, y = small_plant(rows=1200, tags=500)
    fitted = Fitted(window_of(x, y, 10), 90)
    importance = np.array([one.importance for one in fitted.tuned.effects])
    assert importance[:2].sum() > 0.9
    assert fitted.rmse() < 0.4 * y.std()


@pytest.mark.parametrize("level", [0.0, 95.3])
def test_a_constant_target(level):
    x, y = small_plant(rows=500)
    fitted = Fitted(window_of(x, np.full_like(y, level), 10), 30)
    np.testing.assert_allclose(fitted.estimates(), level, atol=1e-6)


@pytest.mark.parametrize("constant", [[2], [0, 1, 2, 3]])
def test_constant_tags_are_ignored_even_once_they_move(constant):
    x, y = small_plant(rows=800)
    x[:600, constant] = 1234.5
    fitted = Fitted(window_of(x, y, 10), 60)
    assert fitted.rmse() < (2 * NOISE if len(constant) == 1 else 1.5 * y.std())
    assert sum(one.importance for one in fitted.tuned.effects) == pytest.approx(1)


def test_units_do_not_matter():
    x, y = small_plant(rows=800)
    plain = Fitted(window_of(x, y, 10), 60).rmse()
    scaled = Fitted(window_of(x * [1e-9, 1e9, 1, 1] + [0, 0, 1e5, 0], 1e-8 * (y + 1e3), 10), 60)
    assert scaled.rmse() * 1e8 == pytest.approx(plain, rel=0.1)


def test_spikes_that_the_inputs_explain_are_estimated_and_others_do_no_harm():
    rng = np.random.default_rng(3)
    x = wander(rng, 3000, 3)
    truth = np.exp(1.2 * response(x[:, 0], 2, 2))
    y = truth * (1 + 0.05 * rng.normal(size=3000)) + 15 * (rng.random(3000) < 0.02)
    errors = Fitted(window_of(x, y, 10), 200).estimates() - truth[2000::10]
    assert np.sqrt(np.mean(errors**2)) < 0.3 * truth.std()


def test_outside_the_training_range_it_follows_the_trend():
    rng = np.random.default_rng(4)
    x = wander(rng, 1000, 3)
    fitted = Fitted(window_of(x, 95 + 2 * x[:, 0] + NOISE * rng.normal(size=1000), 10), 100)
    predictor, later = Blend(fitted.tuned, fitted.examples), np.array([START + 1e6])
    for value in (-8.0, 8.0):
        features = fitted.tuned.features.at(Rows(later, np.array([[value, 0, 0]])), later)
        assert predictor.predict(later, features)[0] - 95 == pytest.approx(2 * value, rel=0.15)


def test_independent_rows_get_no_dynamics_and_no_bias_update():
    rng = np.random.default_rng(5)
    x = rng.uniform(-1, 1, (400, 5))
    y = np.sin(2 * x[:, 0]) + x[:, 1] * x[:, 2] + 0.05 * rng.normal(size=400)
    fitted = Fitted(window_of(x, y, 1, 1.0, times=np.arange(400.0), timed=False), 300)
    assert fitted.tuned.features.reach == 1
    predictor, rest = Blend(fitted.tuned, fitted.examples[:300]), fitted.examples[300:]
    estimates = predictor.predict(rest.sampled, rest.x)
    np.testing.assert_allclose(predictor.predict(rest.sampled - 300, rest.x), estimates, atol=1e-9)
    assert np.sqrt(np.mean((estimates - rest.y) ** 2)) < 0.075


def test_after_a_change_what_came_before_is_discounted():
    x, y = small_plant(rows=2600)
    y[2000:] += x[2000:, 1] + response(x[:, 2], 8, 3)[2000:]
    window = window_of(x, y, 10, delay=15)
    told = Fitted(replace(window, changed_at=START + 60 * 2000), 225)
    assert told.rmse() < min(2.5 * NOISE, 0.8 * Fitted(window, 225).rmse())
    assert Fitted(window, 240, previous=told.tuned).tuned.changes == told.tuned.changes


def curved_with_dead_times(seed):
    rng = np.random.default_rng(seed)
    x = wander(rng, 2720, 5, 0.9)
    a, b = (response(x[:, tag], rng.integers(15, 45), 3) for tag in (0, 1))
    return window_of(x, np.abs(a) + 0.7 * np.tanh(2 * b) + 0.2 * rng.normal(size=2720), 16, delay=8)


def test_ao_finds_dead_times_that_no_straight_line_shows():
    def stay(objective, size, rng, workers):
        return SimpleNamespace(best=np.zeros(size), history=[0.0])

    windows = [curved_with_dead_times(seed) for seed in range(4)]
    errors = [
        [Fitted(window, 110, {"model": "kelm"}, search=search).rmse() for window in windows]
        for search in (minimise, stay)
    ]
    assert np.mean(errors[0]) < 0.9 * np.mean(errors[1])


def test_a_garbled_row_cannot_carry_the_blend_far():
    rng = np.random.default_rng(6)
    x = wander(rng, 4000, 4)
    y = x @ [1, -1, 0.5, 0.5] + NOISE * rng.normal(size=4000)
    x[500] = 60  # so that no feature's bound is tight, and too rare to be learned from
    window, later = window_of(x, y, 10), np.array([START + 1e6])
    fitted = Fitted(window, 400)
    features = fitted.tuned.features.at(Rows(later, np.array([[50.0, -50, 0, 0]])), later)
    blend, kelms = (
        Blend(one, fitted.examples) for one in (fitted.tuned, replace(fitted.tuned, ensemble=None))
    )
    assert (
        abs(blend.predict(later, features))
        < 1.5 * np.abs(y).max()
        < abs(kelms.predict(later, features))
    )
