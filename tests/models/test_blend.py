from dataclasses import replace

import numpy as np
import pytest

from softsensor.formats.storage.codec import pack, unpack
from softsensor.models.dynamic.blend import Blend
from softsensor.models.dynamic.data import Examples
from softsensor.models.dynamic.tuning import Hyperparameters
from tests.made_plants import START, Fitted, response, wander, window_of


@pytest.fixture(scope="module")
def fitted():
    """With spikes, a change of the plant, and results that arrive out of order."""
    rng = np.random.default_rng(0)
    x = wander(rng, 5400, 3)
    y = np.tanh(response(x[:, 0], 3, 2)) + x[:, 1] + 0.05 * rng.standard_t(2, 5400)
    window = window_of(x, y, every=2, delay=16, changed_at=START + 60 * 150)
    order = np.argsort(np.arange(2700) + 3 * rng.random(2700))
    window = replace(window, sampled=window.sampled[order], values=window.values[order])
    return Fitted(window, 120)


def test_it_does_not_matter_how_the_examples_came(fitted):
    examples = fitted.examples[:300]
    whole, stepwise = Blend(fitted.tuned, examples), Blend(fitted.tuned, examples[:1])
    rng = np.random.default_rng(1)
    while (count := len(stepwise.examples)) < 300:
        stepwise.learn(examples[count : count + rng.choice([1, 1, 1, 2, 70])])
        if rng.random() < 0.2:
            stepwise.release()
    later = fitted.examples[250:350]
    expected = whole.predict(later.sampled, later.x)
    np.testing.assert_allclose(stepwise.predict(later.sampled, later.x), expected, atol=1e-7)
    np.testing.assert_allclose(stepwise.unseen(300), whole.unseen(300), atol=1e-7)


def test_unseen_is_what_it_would_have_said_live(fitted):
    examples = fitted.examples[:260]
    unseen = Blend(fitted.tuned, examples).unseen(260)
    for i in (40, 130, 259):
        known = examples[: np.sum(examples.known <= examples.sampled[i])]
        row = examples[i : i + 1]
        assert len(known) < i
        live = Blend(fitted.tuned, known).predict(row.sampled, row.x)
        assert unseen[i] == pytest.approx(live[0], abs=1e-7)


def test_a_row_does_not_depend_on_its_batch(fitted):
    predictor, rows = Blend(fitted.tuned, fitted.examples[:200]), fitted.examples
    together = predictor.predict(rows.sampled, rows.x)
    for i in (0, 74, 76, 199, 201, 2699):
        alone = predictor.predict(rows.sampled[i : i + 1], rows.x[i : i + 1])
        assert alone[0] == pytest.approx(together[i], abs=1e-9)
    assert predictor.predict(rows.sampled[:0], rows.x[:0]).shape == (0,)


def test_released_or_stored_it_says_the_same(fitted):
    predictor, rows = Blend(fitted.tuned, fitted.examples[:200]), fitted.examples[200:220]
    before = predictor.predict(rows.sampled, rows.x)
    assert predictor.cache_bytes > 200**2 * 8
    predictor.release()
    assert predictor.cache_bytes == 0
    np.testing.assert_array_equal(predictor.predict(rows.sampled, rows.x), before)
    stored = unpack(pack(fitted.tuned), Hyperparameters), unpack(pack(predictor.examples), Examples)
    np.testing.assert_allclose(Blend(*stored).predict(rows.sampled, rows.x), before)


def test_beyond_its_window_the_cost_stops_growing(fitted):
    predictor = Blend(fitted.tuned, fitted.examples[:2249])
    most = predictor.cache_bytes
    predictor.learn(fitted.examples[2249:2600])
    assert predictor.cache_bytes < most
    whole, rows = Blend(fitted.tuned, fitted.examples[:2600]), fitted.examples[2600:]
    estimates = predictor.predict(rows.sampled, rows.x)
    np.testing.assert_allclose(estimates, whole.predict(rows.sampled, rows.x), atol=1e-6)
    assert np.median(np.abs(estimates - rows.y)) < 0.1
    assert np.isfinite(predictor.unseen(2600)).all()
