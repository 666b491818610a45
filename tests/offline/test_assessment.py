from dataclasses import replace

import numpy as np
import pytest

from softsensor.arrays import Rows
from softsensor.errors import SoftSensorError
from softsensor.offline.assessment import NO_INPUTS, Assessment, compare
from softsensor.sensor.records import Estimates, LabEntry, LabState, Quality

LAST, PLS = "Last lab value", "PLS with a bias update"


def estimates_at(times, values):
    quality = np.where(np.isnan(values), Quality.BAD, Quality.GOOD).astype(np.uint8)
    version = np.ones(len(times), np.int64)
    numbers = values, values - 1, values + 1
    return Estimates(times, times + 30, *numbers, quality, *[[()] * len(times)] * 2, version)


@pytest.fixture
def record():
    """A row every 10 s, whose estimate is its time. A sample every 50 s, known 120 s later."""
    times = 10.0 * np.arange(400)
    entries = [LabEntry(t + 3, t + 123, t, LabState.ACCEPTED) for t in times[::5]]
    return estimates_at(times[200:], times[200:].copy()), Rows(times, times[:, None]), entries


def test_a_result_meets_the_estimate_that_stood_when_it_was_sampled(record):
    found = compare(*record, 10.0, [1.0])
    np.testing.assert_array_equal(found.sampled, np.arange(2003, 4000, 50))
    np.testing.assert_array_equal(found.estimate, found.actual)
    np.testing.assert_array_equal(found.baselines[LAST], found.actual - 150)
    assert set(found.baselines) == {LAST, PLS, NO_INPUTS}
    assert found.coverage == 1


def test_with_no_delay_a_baseline_still_cannot_see_its_own_sample(record):
    estimates, rows, entries = record
    entries = [replace(e, sampled=e.value, known=e.value) for e in entries]
    found = compare(estimates, rows, entries, 10.0, [1.0])
    np.testing.assert_array_equal(found.baselines[LAST], found.actual - 50)


def test_what_is_left_out_is_counted_and_suspect_results_are_not_left_out(record):
    estimates, rows, entries = record
    estimates.estimate[:10] = np.nan
    estimates.valid_until[10] = estimates.times[10] + 1
    entries[50] = replace(entries[50], state=LabState.SUSPECT, value=1e6)
    entries[51] = replace(entries[51], state=LabState.WITHDRAWN, value=None)
    entries[52] = replace(entries[52], state=LabState.UNUSABLE)
    found = compare(estimates, rows, entries, 10.0, [1.0])
    assert (len(found.actual), found.left_out, found.suspect.sum()) == (35, 4, 1)
    assert found.actual.max() == 1e6
    assert "Without them the sensor's RMSE is 0." in " ".join(found.remarks())
    assert "excluded period: 4." in " ".join(found.remarks())


def test_without_the_old_rows_only_pls_goes_and_is_said_to(record):
    estimates, rows, entries = record
    found = compare(estimates, rows[300:], entries, 10.0, [1.0])
    assert (list(found.baselines), len(found.actual)) == ([LAST, NO_INPUTS], 40)
    assert "PLS is missing" in " ".join(found.remarks())


def test_baselines_stop_learning_when_the_sensor_did(record):
    found = compare(*record, 10.0, [1.0], learned_until=1990.0)
    np.testing.assert_allclose(found.baselines["Training mean"], np.arange(0, 1851, 50).mean())


def test_with_nothing_to_compare_it_says_so(record):
    estimates, rows, entries = record
    with pytest.raises(SoftSensorError, match="no lab result"):
        compare(estimates, rows, entries[:30], 10.0, [1.0])


def with_errors(ours, theirs, name=PLS):
    zeros = np.zeros(len(ours))
    return Assessment(
        zeros, zeros, ours, ours - 1, ours + 1, {name: theirs}, 0, zeros > 0, "", [1.0]
    )


@pytest.mark.parametrize(
    ("count", "factor", "standing", "verdict"),
    [
        (200, 0.5, "ahead", f"The sensor beats {PLS}: its RMSE is 50% lower."),
        (200, 1.5, "behind", f"The sensor does not beat {PLS}: its RMSE is 50% higher."),
        (8, 0.5, "level", f"The sensor beats {PLS}: its RMSE is 50% lower, which may be chance."),
    ],
)
def test_the_verdict_is_plain(count, factor, standing, verdict):
    theirs = np.random.default_rng(0).normal(size=count)
    found = with_errors(factor * theirs, theirs)
    assert (found.standing, found.verdict()) == (standing, [verdict])


def test_luck_with_errors_that_go_together_is_seldom_called_a_win():
    rng = np.random.default_rng(0)
    runs = np.repeat(rng.normal(size=(300, 2, 40)), 10, axis=2)
    wins = sum(with_errors(*errors).standing == "ahead" for errors in runs)
    assert 0 < wins <= 15


def test_the_sensor_with_no_inputs_learns_nothing_that_the_sensor_could_not(record):
    estimates, rows, entries = record
    entries[30] = replace(entries[30], state=LabState.UNUSABLE)
    before = compare(estimates, rows, entries, 10.0, [1.0], learned_until=1990.0)
    for at in 30, *range(38, len(entries)):
        entries[at] = replace(entries[at], value=0.0)
    after = compare(estimates, rows, entries, 10.0, [1.0], learned_until=1990.0)
    np.testing.assert_allclose(after.baselines[NO_INPUTS], before.baselines[NO_INPUTS])


@pytest.mark.parametrize(
    ("count", "factor", "standing"),
    [(200, 0.9, "ahead"), (6, 0.5, "ahead"), (200, 0.99, "level"), (200, 1.1, "behind")],
)
def test_the_inputs_add_nothing_unless_the_sensor_clearly_beats_itself_without(
    count, factor, standing
):
    theirs = np.random.default_rng(0).normal(size=count)
    found = with_errors(factor * theirs, theirs, NO_INPUTS)
    assert found.standing == standing
    assert ("inputs add nothing" in found.verdict()[0]) == (standing != "ahead")
    assert "itself with no inputs" in found.verdict()[-1]


def test_a_lucky_level_or_one_lucky_result_does_not_credit_the_inputs():
    noise = np.random.default_rng(0).normal(size=200)
    assert not with_errors(noise, noise + 3, NO_INPUTS).inputs_help
    theirs = 0.99 * noise
    theirs[[50, 51]] = 30, -30
    assert not with_errors(noise, theirs, NO_INPUTS).inputs_help


def test_inputs_that_explain_a_far_new_level_are_credited():
    noise = np.random.default_rng(0).normal(size=200)
    assert with_errors(noise, noise + 10, NO_INPUTS).inputs_help


def test_a_mistyped_result_does_not_hide_that_the_inputs_help():
    theirs = np.random.default_rng(0).normal(size=200)
    ours, slip = 0.5 * theirs, 1e4 * (np.arange(200) == 50)
    found = with_errors(ours + slip, theirs + slip, NO_INPUTS)
    assert replace(found, suspect=slip > 0).inputs_help


def test_inputs_are_seldom_credited_by_luck():
    runs = np.repeat(np.random.default_rng(0).normal(size=(300, 2, 40)), 10, axis=2)
    assert sum(with_errors(*errors, NO_INPUTS).inputs_help for errors in runs) <= 15
