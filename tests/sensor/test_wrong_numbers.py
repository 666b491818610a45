"""Faults that get a wrong number marked good, or leave a sensor dead. All are simulated."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.quality import Rig, run
from benchmarks.wandering_plant import LAB_EVERY, PERIOD, response, simulate
from softsensor.arrays import Rows
from softsensor.sensor.history.provisional import HELD
from softsensor.sensor.lifecycle.registry import RAMP_ROWS
from softsensor.sensor.lifecycle.training import Retrained
from softsensor.sensor.records import LATE, SILENT, Estimates, LabState, Outcome
from softsensor.sensor.starting import predict_only
from tests.sensor.faults import (
    MANUAL,
    ONSET,
    after,
    good,
    played,
    slipped,
    start,
    states,
    with_reason,
    wrong,
)
from tests.sensors import restarted, train

# Inputs


@pytest.mark.parametrize("level", [0.0003, 0.004, 20])
def test_a_tag_that_wakes_cannot_move_the_estimate(rig, level):
    sensor, plant = rig.start()
    plant.readings[ONSET:, 5] = level * (1 + 0.05 * np.sin(np.arange(len(plant.times) - ONSET)))
    estimates, _ = played(sensor, plant, after(45))
    assert np.abs(estimates.estimate - plant.target[: len(estimates)]).max() < plant.target.std()
    assert good(estimates[-100:]).mean() > 0.8


def test_an_estimate_stays_near_the_lab_results_and_is_not_good_beyond_them(rig):
    sensor, plant = rig.start()
    low, high = sensor.champion.examples.y.min(), sensor.champion.examples.y.max()
    plant.readings[:, :3] += np.minimum(np.arange(len(plant.times)) / 5, 9)[:, None] * [1, -1, 1]
    estimates = run(sensor, plant, 100, labs=[])
    assert estimates.estimate.max() == pytest.approx(high + (high - low) / 2, abs=0.02)
    named = with_reason(estimates, "beyond_lab_range")
    noted = [row for row, notes in enumerate(estimates.notes) if "beyond_lab_range" in notes]
    assert sorted(named + noted) == np.flatnonzero(estimates.estimate > high).tolist()
    assert estimates.estimate[noted].max() < min(estimates.estimate[named].min(), high + 0.2)


def test_a_step_unlike_any_before_is_not_good_until_the_lab_has_spoken(rig):
    sensor, plant = rig.start()
    plant.readings[ONSET + 1 :, 0] -= 4 * np.sign(plant.readings[ONSET, 0] - 50)
    assert not good(run(sensor, plant, after(1)))[ONSET + 1 :].any()


def test_a_far_reading_that_was_used_is_doubted_while_the_model_looks_back_on_it(rig):
    sensor, plant = rig.start()
    plant.readings[20:80, 0] += 12 * np.hanning(60)  # too smooth for a spike
    estimates = run(sensor, plant, 200)
    last = with_reason(estimates, "unfamiliar:feed")[-1]
    assert last + 5 < with_reason(estimates, "recovering:feed")[-1] < last + 50


@pytest.mark.parametrize("since", [0, 50])
def test_a_setpoint_that_came_in_every_row_is_named_when_it_stops(rig, since):
    sensor, plant = rig.start()
    plant.readings[since:200, 4] = SILENT
    noted = [
        row for row, notes in enumerate(run(sensor, plant, 300).notes) if "stale:level" in notes
    ]
    assert noted == [*range(since + 4, 200)]


def test_a_tag_whose_readings_come_late_is_stale(rig):
    sensor, plant = rig.start()
    plant.readings[50, 0], plant.readings[51:55, 0] = LATE, SILENT
    assert with_reason(run(sensor, plant, 100), "stale:feed") == [*range(50, 55)]


def test_rows_without_their_past_are_not_good(rig):
    sensor, plant = rig.start()
    rows = plant.rows[:200]
    with_past = predict_only(sensor.champion, sensor.snapshot(), follows=True).score(rows).estimates
    without = predict_only(sensor.champion).score(rows).estimates
    assert not with_reason(with_past, "no_past")
    assert with_reason(without, "no_past")[:12] == [*range(12)] and good(without[40:]).mean() > 0.9
    assert np.abs(without.estimate - with_past.estimate)[good(without)].max() < 0.03
    kept = np.r_[:50, 80:200]
    after_gap = sensor.score(Rows(rows.times[kept], rows.values[kept])).estimates
    assert with_reason(after_gap, "no_past")[0] == 50


# Lab results


@pytest.mark.parametrize(
    ("count", "factor", "offset"), [(2, 10, 0), (3, 0.1, 0), (2, 1, 0.8), (6, 1000, 0), (25, 10, 0)]
)
def test_a_run_of_wrong_results_is_undone(rig, healthy, count, factor, offset):
    sensor, plant = rig.start()
    estimates, _ = played(sensor, plant, after(count + 15), slipped(plant, count, factor, offset))
    assert not wrong(estimates, plant) and good(estimates[-100:]).mean() > 0.8
    assert states(sensor, plant, count) == {LabState.SUSPECT}
    widths = [(each.upper - each.estimate)[-50:].mean() for each in (estimates, healthy)]
    assert widths[0] < 1.5 * widths[1]
    assert sensor.champion.model.tuned.kelms[0].warps[0].centre == pytest.approx(3, abs=0.15)


def test_a_restart_in_a_provisional_run_changes_nothing(rig):
    sensor, plant = rig.start()
    run(sensor, plant, after(3), slipped(plant, 5))
    again, later = restarted(sensor.snapshot()), plant.rows[after(3) : after(12)]
    found, expected = again.score(later).estimates, sensor.score(later).estimates
    np.testing.assert_allclose(found.upper, expected.upper, atol=1e-5)
    assert again.lab_entries[-12].state is LabState.SUSPECT and found.reasons == expected.reasons


@pytest.mark.parametrize(("factor", "offset"), [(1, 1.2), (10_000, 0), (0.1, 0)])
def test_a_change_that_lasts_is_provisional_and_then_learned(rig, factor, offset):
    sensor, plant = rig.start()
    spread = plant.target.std() * factor
    plant.target[ONSET:] = plant.target[ONSET:] * factor + offset
    plant.lab_errors[ONSET:] *= factor
    estimates, _ = played(sensor, plant, after(60))
    assert not good(estimates[after(0) : after(HELD - 2)]).any()
    assert good(estimates[after(50) :]).mean() > 0.8
    assert max(wrong(estimates, plant, spread), default=0) < after(0)


def test_accepting_one_provisional_result_accepts_the_run(rig):
    sensor, plant = rig.start()
    run(sensor, plant, after(3), slipped(plant, 9, 1, 0.8))
    assert states(sensor, plant, 3) == {LabState.PROVISIONAL}
    sensor.overrule_lab(plant.times[ONSET], LabState.ACCEPTED)
    assert states(sensor, plant, 3) == {LabState.ACCEPTED}


@pytest.mark.parametrize("retrain", [{}, MANUAL])
def test_withdrawing_far_results_repairs_the_intervals_and_the_model(rig, healthy, retrain):
    sensor, plant = start(rig, **retrain)
    run(sensor, plant, after(2), slipped(plant, 2))
    sensor.overrule_lab(plant.times[ONSET], LabState.ACCEPTED)
    sensor.score(plant.rows[after(2) : after(20)])
    sensor.deliver(train(sensor.request_retraining().request))
    if sensor.status().model == 1:
        sensor.promote(2)
    for row in ONSET, ONSET + LAB_EVERY:
        sensor.overrule_lab(plant.times[row], LabState.WITHDRAWN)
    if retrain:
        assert (sensor.status().model, sensor.status().waiting) == (2, 1)
        sensor.promote()
    later = sensor.score(plant.rows[after(20) : 1000]).estimates[15:]
    assert set(later.model) == {1}
    np.testing.assert_allclose(later.upper, healthy.upper[-len(later) :], atol=0.06)


def test_a_challenger_in_training_is_void_once_a_far_result_is_withdrawn(rig):
    sensor, plant = rig.start()
    run(sensor, plant, after(12), slipped(plant, 12))
    sensor.retrain_soon()
    request = sensor.request_retraining().request
    for row in range(ONSET, after(11), LAB_EVERY):
        sensor.overrule_lab(plant.times[row], LabState.WITHDRAWN)
    (decision,) = sensor.deliver(train(request)).decisions
    assert decision.outcome is Outcome.REJECTED and "taken back" in decision.reason
    assert sensor.due


def test_predictions_keep_the_doubts_of_their_sensor(rig):
    sensor, plant = rig.start()
    run(sensor, plant, after(4), slipped(plant, 5))
    estimates = predict_only(sensor.champion, sensor.snapshot()).score(plant.rows[:99]).estimates
    assert with_reason(estimates, "lab_provisional") == [*range(99)]


def test_a_withdrawal_does_not_narrow_the_interval_of_a_frozen_sensor(rig):
    sensor, plant = rig.start()
    sensor.freeze(True)
    plant.target += np.linspace(0, 2, len(plant.times))
    before = run(sensor, plant, 1000)
    sensor.overrule_lab(plant.times[900], LabState.WITHDRAWN)
    later = sensor.score(plant.rows[1000:1010]).estimates
    assert (later.upper - later.estimate)[0] > 0.8 * (before.upper - before.estimate)[-1]


def test_a_champion_tuned_on_a_withdrawn_far_result_is_doubted_until_it_is_replaced():
    plant = simulate(4, 1400, phi=0.95)
    plant.target[400] += 0.8
    sensor, plant = start(Rig.build(plant, 1200, model="kelm"), **MANUAL)
    sensor.overrule_lab(plant.times[0] - 800 * 60, LabState.WITHDRAWN)
    estimates, (decision,) = played(sensor, plant, 60)
    assert (decision.trigger, decision.outcome) == ("lab", Outcome.WAITING)
    assert with_reason(estimates, "lab_disagrees") == [*range(60)]
    sensor.promote()
    assert not with_reason(sensor.score(plant.rows[60:70]).estimates, "lab_disagrees")


@pytest.mark.parametrize("rows", [slice(400, 520), slice(500, 900), slice(1100, None)])
def test_a_run_of_wrong_results_in_the_history_is_not_learned(rows):
    plant = simulate(4, 1200, phi=0.95)
    plant.target[rows] /= 10
    entries = Rig.build(plant, 1180, model="kelm").stored.labs
    assert [e.value < 1 for e in entries] == [e.state is LabState.SUSPECT for e in entries]


def test_an_interval_many_times_its_usual_width_is_not_good(rig):
    sensor, plant = rig.start()
    growing = np.clip((np.arange(len(plant.times)) - 600) / 300, 0, 1)
    plant.lab_errors *= 1 + 9 * growing
    estimates = run(sensor, plant, 1500)
    widths = estimates.upper - estimates.estimate
    wide = widths > 5 * np.median(widths[:600])
    assert wide.sum() > 100 and not good(estimates)[wide].any()


# Models


def test_a_challenger_brings_its_limits_only_when_it_is_promoted(rig):
    sensor, plant = start(rig, **MANUAL)
    run(sensor, plant, 400)
    model = train(sensor.request_retraining().request).model
    limits = replace(model.profile.limits, high=np.full(6, 1e9))
    sensor.deliver(Retrained(replace(model, profile=replace(model.profile, limits=limits))))
    plant.readings[400:, 0] = 5000 + np.arange(len(plant.times) - 400)

    def out_of_range(row):
        return "range:feed" in sensor.score(plant.rows[row : row + 1]).estimates.reasons[0]

    assert out_of_range(400)
    sensor.promote(2)
    assert not out_of_range(401)
    sensor.rollback()
    assert out_of_range(402)


def test_a_challenger_does_not_take_rows_for_normal_that_no_result_has_borne_out(rig):
    sensor, plant = rig.start()
    plant.readings[405:, 0] += 20
    run(sensor, plant, 419)
    sensor.retrain_soon()
    assert train(sensor.request_retraining().request).model.profile.novelty.high[0] < 60


def test_a_model_promoted_by_hand_gets_a_fresh_record_and_is_watched(rig):
    found = []
    for retrain in {}, MANUAL:
        sensor, plant = start(rig, **retrain)
        before = response(plant.readings)
        plant.target[ONSET:] += (response(plant.readings, -0.3 * np.eye(6)[0]) - before)[ONSET:]
        run(sensor, plant, after(30))
        sensor.deliver(train(sensor.request_retraining().request))
        if retrain:
            sensor.promote()
        state = sensor.snapshot().state
        assert state.registry.previous_rmse
        assert state.monitor.calibration.since == sensor.time + RAMP_ROWS * PERIOD
        found.append(sensor.score(plant.rows[after(30) : after(35)]).estimates)
    np.testing.assert_allclose(found[0].upper, found[1].upper, atol=1e-6)


# Rows that come late, and a clock that runs ahead


def test_late_rows_serve_their_lab_results(rig, healthy):
    sensor, plant = rig.start()
    sensor.add_labs(plant.labs())
    for part in slice(100), slice(200, 230):
        sensor.score(plant.rows[part])
    assert LabState.UNUSABLE in states(sensor, plant, 5)
    assert len(sensor.fill_in(plant.rows[100:200]).labs) == 4
    assert not sensor.fill_in(plant.rows[100:200]).labs
    later = sensor.score(plant.rows[230:400]).estimates
    np.testing.assert_allclose(later.estimate, healthy.estimate[230:400], atol=0.002)


def test_a_far_result_from_a_gap_in_the_rows_still_warns(rig):
    sensor, plant = rig.start()
    plant.target[320:] *= 10
    run(sensor, plant, 300)
    estimates = sensor.score(plant.rows[330:355]).estimates
    assert sensor.lab_entries[-1].state is LabState.UNUSABLE
    assert with_reason(estimates, "lab_disagrees") == [*range(5, 25)]


def test_a_clock_that_ran_ahead_can_be_set_back(rig, healthy):
    sensor, plant = rig.start()
    parts = [run(sensor, plant, 100)]
    false = Rows(plant.times[100:103] + 30 * 86400, plant.readings[100:103])
    sensor.score(false)
    taken, _ = sensor.rewind(plant.times[99])
    assert taken.times.tolist() == false.times.tolist()
    parts.append(sensor.score(plant.rows[100:400]).estimates)
    estimates = Estimates.join(parts)
    np.testing.assert_allclose(estimates.estimate, healthy.estimate[:400], atol=1e-4)
    assert estimates.reasons[140:] == healthy.reasons[140:400]
