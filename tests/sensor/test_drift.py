import numpy as np
import pytest

from benchmarks.wandering_plant import PERIOD, wander
from softsensor.arrays import Rows
from softsensor.sensor.inputs.drift import correlation_times
from softsensor.sensor.inputs.profile import learn_profile
from softsensor.sensor.inputs.validation import input_drift, screen, start_inputs
from softsensor.sensor.monitoring.performance import residual_drift
from softsensor.sensor.records import BAD
from softsensor.sensor.settings import SensorSettings

SETTINGS = SensorSettings(target="y", inputs=tuple("abcdefgh"))


def scores(values, history=4000):
    """Each tag's drift, every hundred rows after the history."""
    rows, state = Rows(PERIOD * np.arange(len(values)), values), start_inputs(SETTINGS)
    profile = learn_profile(rows[:history], None, None, SETTINGS, PERIOD, True)
    screen(rows[:history], profile, state, SETTINGS)
    found = []
    for start in range(history, len(rows), 100):
        screen(rows[start : start + 100], profile, state, SETTINGS)
        found.append(input_drift(profile, state))
    return np.array(found)


@pytest.mark.parametrize("phi", [0, 0.9, 0.99])
def test_unchanged_inputs_seldom_alarm(phi):
    plants = (wander(np.random.default_rng(seed), 10_000, 8, phi) for seed in range(20))
    assert np.mean([scores(values).max(axis=1) >= 1 for values in plants]) < 0.01


@pytest.mark.parametrize(("phi", "over", "within"), [(0, 1, 2), (0.99, 1, 5), (0.9, 200, 7)])
def test_a_two_sigma_shift_names_its_tag_and_stands(phi, over, within):
    plants = np.array([wander(np.random.default_rng(seed), 6000, 8, phi) for seed in range(10)])
    plants[:, 4000:, 3] -= 2 * np.minimum(np.arange(1, 2001) / over, 1)
    alarms = np.array([scores(values) for values in plants]) >= 1
    assert alarms[:, :within, 3].any(axis=1).all()
    assert alarms[:, within:, 3].mean() > 0.9
    assert np.delete(alarms, 3, axis=2).mean() < 0.01


def test_spikes_and_a_step_that_is_undone_leave_no_alarm():
    values = wander(np.random.default_rng(0), 9000, 8, 0.99)
    values[4000::150, 0] += 5
    values[4000:4500, 1] += 3
    found = scores(values)
    assert found[4, 1] >= 1
    assert found[:, 0].max() < 1 and found[15:, 1].max() < 1


def test_a_step_that_the_history_has_absorbed_is_no_drift():
    values = wander(np.random.default_rng(0), 12_000, 8, 0.99)
    values[4000:, 0] += 6
    rows, state = Rows(PERIOD * np.arange(12_000), values), start_inputs(SETTINGS)
    old = learn_profile(rows[:4000], None, None, SETTINGS, PERIOD, True)
    new = learn_profile(rows[4100:8000], rows[4100:8000], old, SETTINGS, PERIOD, True)
    screen(rows[:8000], old, state, SETTINGS)
    assert input_drift(old, state)[0] >= 1
    for start in range(8000, 12_000, 100):
        screen(rows[start : start + 100], new, state, SETTINGS)
        assert input_drift(new, state)[0] < 1


def test_the_drift_of_a_lost_tag_is_unknown():
    values = wander(np.random.default_rng(0), 4500, 8, 0.9)
    values[4000:, 2] = BAD
    assert np.isnan(scores(values)[-1]).tolist() == [tag == 2 for tag in range(8)]


@pytest.mark.parametrize("phi", [0.8, 0.99])
def test_correlation_times_err_on_the_long_side(phi):
    values = wander(np.random.default_rng(0), 20_000, 20, phi)
    ratio = correlation_times(np.arange(20_000.0), values) * -np.log(phi)
    assert 1 < np.median(ratio) < 2


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng: rng.normal(size=230),
        lambda rng: rng.standard_t(4, 230),
        lambda rng: wander(rng, 230, 1, 0.8)[:, 0],
        lambda rng: wander(rng, 230, 1, 0.99)[:, 0],
    ],
)
def test_unchanged_errors_seldom_alarm(draw):
    rng = np.random.default_rng(0)
    series = (draw(rng) for _ in range(1000))
    assert np.mean([residual_drift(e[200:], e[:200])[0] >= 1 for e in series]) < 0.01


def test_larger_errors_alarm_within_ten_results_and_are_dated():
    rng, starts = np.random.default_rng(0), []
    for errors in rng.normal(size=(100, 130)):
        errors[120:] += 3
        score, start = residual_drift(errors[100:], errors[:100])
        assert score >= 1
        starts.append(start)
    assert np.median(starts) == 20


def test_one_wild_error_is_no_alarm_and_an_alarm_clears():
    reference, errors = np.random.default_rng(0).normal(size=(2, 100))
    errors[-1] = 1e6
    assert residual_drift(errors, reference)[0] < 1
    errors[:50] = 1e6
    assert residual_drift(errors[:50], reference)[0] >= 1
    assert residual_drift(errors[:80], reference)[0] < 1


def test_too_few_reference_errors_give_no_alarm():
    assert residual_drift(np.full(30, 9.0), np.ones(3)) == (0.0, 0)
