import numpy as np
import pytest

from softsensor.sensor.history.buffer import CleanedRows, RowBuffer, thin


def random_history(seed, count):
    rng = np.random.default_rng(seed)
    times = np.cumsum(rng.choice([60.0, 60.0, 60.0, 180.0], count))
    faults = (rng.random((count, 2)) < 0.001).astype(np.uint8)
    return CleanedRows.unscored(times, rng.normal(5, 1, (count, 2)), faults, np.ones(count, bool))


def integral(history):
    return np.cumsum(history.values[1:] * np.diff(history.times)[:, None], axis=0)


@pytest.mark.parametrize("seed", range(3))
def test_thinning_keeps_integrals_samples_and_recent_rows(seed):
    full = random_history(seed, 100_000)
    samples = full.times[250::500] + 10
    thinned = thin(full, samples, 60.0, 10_000, np.zeros(full.values.shape[1], bool))
    assert len(thinned) <= 10_000
    assert thinned.merged.sum() == len(full)
    kept = np.isin(full.times, thinned.times)
    np.testing.assert_allclose(integral(thinned), integral(full)[kept[1:]], rtol=1e-6)
    assert kept[-500:].all()
    assert kept[250::500].all() and kept[249::500].all()
    assert thinned.faults[thinned.times.searchsorted(full.times[full.faults[:, 0] > 0]), 0].all()


def test_a_buffer_leaves_what_it_has_given_out_as_it_was():
    full = random_history(0, 5000)
    buffer, given = RowBuffer(full[:10]), []
    for start in range(10, 5000, 499):
        given.append(buffer.rows)
        buffer.append(full[start : start + 499])
    np.testing.assert_array_equal(buffer.rows.values, full.values)
    for earlier in given:
        np.testing.assert_array_equal(earlier.values, full.values[: len(earlier)])
