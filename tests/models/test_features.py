import numpy as np
import pytest

from softsensor.arrays import Rows
from softsensor.models.dynamic.features import LaggedMeans


def irregular(seed):
    rng = np.random.default_rng(seed)
    times = 1.7e9 + np.cumsum(rng.integers(1, 9, 300)).astype(float)
    near = rng.integers(0, 60, 10).astype(float)
    dynamics = LaggedMeans(rng.integers(0, 3, 10), near, near + rng.integers(1, 40, 10))
    return Rows(times, 1000 + rng.normal(size=(300, 3))), dynamics


@pytest.mark.parametrize("seed", range(5))
def test_features_are_time_weighted_means(seed):
    rows, dynamics = irregular(seed)
    found = dynamics.at(rows, rows.times)
    for row in (0, 3, 150, 299):
        for j, tag in enumerate(dynamics.tag):
            seconds = rows.times[row] - np.arange(dynamics.near[j], dynamics.far[j])
            mean = rows.values[rows.times.searchsorted(seconds), tag].mean()
            assert found[row, j] == pytest.approx(mean, abs=1e-9)


@pytest.mark.parametrize("seed", range(5))
def test_features_need_only_their_reach_and_never_a_later_row(seed):
    rows, dynamics = irregular(seed)
    first = rows.times.searchsorted(rows.times[200] - dynamics.reach) - 1
    alone = dynamics.at(rows[first:201], rows.times[200:201])
    np.testing.assert_allclose(alone[0], dynamics.at(rows, rows.times + 0.5)[200], atol=1e-9)


def test_features_leave_the_rows_alone_and_take_no_times():
    rows, dynamics = irregular(0)
    rows.values.flags.writeable = False
    assert dynamics.at(rows, rows.times[::-1]).shape == (300, 10)
    assert dynamics.at(rows, np.empty(0)).shape == (0, 10)
