import numpy as np
import pytest

from softsensor.sensor.history.rows import History, Tape, thin


def random_history(seed, count):
    rng = np.random.default_rng(seed)
    times = np.cumsum(rng.choice([60.0, 60.0, 60.0, 180.0], count))
    faults = (rng.random((count, 2)) < 0.001).astype(np.uint8)
    return History.unscored(times, rng.normal(5, 1, (count, 2)), faults, np.ones(count, bool))


def integral(history):
    return np.cumsum(history.values[1:] * np.diff(history.times)[:, None], axis=0)


@pytest.mark.parametrize("seed", range(3))
def test_thinning_keeps_integrals_samples_and_recent_rows(seed):
    full = random_history(seed, 100_000)
    samples = full.times[250::500] + 10
    thinned = thin(full, samples, 60.0, budget=10_000)
    assert len(thinned) <= 10_000
    assert thinned.merged.sum() == len(full)
    kept = np.isin(full.times, thinned.times)
    np.testing.assert_allclose(integral(thinned), integral(full)[kept[1:]], rtol=1e-6)
    assert kept[-500:].all()
    assert kept[250::500].all() and kept[249::500].all()
    assert thinned.faults[thinned.times.searchsorted(full.times[full.faults[:, 0] > 0]), 0].all()


def test_a_tape_reports_each_row_once():
    full = random_history(0, 5000)
    tape = Tape(full[:10])
    assert [len(tape.changes()[0]), tape.changes()] == [10, (None, False)]
    for start in range(10, 5000, 499):
        tape.append(full[start : start + 499])
    rows, replaces = tape.changes()
    assert not replaces
    np.testing.assert_array_equal(rows.values, full.values[10:])
