import numpy as np
import pytest
from sklearn import metrics as peer

from softsensor.models.metrics import hit_rates, mae, mape, r2, rmse


def test_metrics_match_scikit_learn():
    pair = np.random.default_rng(0).normal(2, 3, (2, 50))
    assert rmse(*pair) == pytest.approx(peer.root_mean_squared_error(*pair))
    assert mae(*pair) == pytest.approx(peer.mean_absolute_error(*pair))
    assert mape(*pair) == pytest.approx(100 * peer.mean_absolute_percentage_error(*pair))
    assert r2(*pair) == pytest.approx(peer.r2_score(*pair))


def test_what_is_undefined_is_left_out():
    assert mape([0, 10], [5, 11]) == pytest.approx(10)
    assert np.isnan(mape([0, 0], [1, 2]))
    assert np.isnan(r2([0.1] * 3, [1, 2, 3]))


def test_a_hit_includes_the_edge():
    assert hit_rates([0.3, 0.3], [0.4, 0.5], [0.05, 0.1, 0.2]) == {0.05: 0, 0.1: 0.5, 0.2: 1}


def test_a_column_is_not_broadcast_against_a_row():
    with pytest.raises(ValueError, match="shapes"):
        rmse(np.ones(3), np.ones((3, 1)))
