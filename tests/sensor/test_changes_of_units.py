"""Tags and lab results that move to another scale for good. All are simulated."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.quality import Rig, run
from benchmarks.wandering_plant import LAB_EVERY, TAGS, response, simulate, wander
from softsensor.sensor.history.provisional import HELD
from softsensor.sensor.history.scope import Scope, find_conversion
from softsensor.sensor.records import LabState
from softsensor.sensor.settings import Running
from softsensor.sensor.status import explain, settled_change
from tests.sensor.faults import (
    FIRST,
    HISTORY,
    ONSET,
    after,
    good,
    played,
    slipped,
    states,
    with_reason,
    wrong,
)
from tests.sensors import play, restarted

# Tags


@pytest.mark.parametrize(("tags", "factor", "offset"), [([0, 1, 2], 10, 0), ([0], 1, 273)])
def test_after_a_change_of_units_the_sensor_is_soon_as_good_as_before(
    rig, healthy, tags, factor, offset
):
    (sensor, plant), right = rig.start(), rig.start()[0]
    plant.readings[ONSET:, tags] = plant.readings[ONSET:, tags] * factor + offset
    estimates = run(sensor, plant, 600)
    assert not wrong(estimates, plant) and good(estimates[after(14) :]).mean() > 0.9
    assert np.abs(estimates.estimate - healthy.estimate[:600])[after(14) :].mean() < 0.03
    assert states(sensor, plant, 8) == {LabState.ACCEPTED}

    snapshot = sensor.snapshot()
    told = explain(snapshot, sensor.champion, sensor.time)
    assert told.inputs[0].used == pytest.approx(plant.readings[599, 0], rel=1e-5)
    run(right, rig.start()[1], 600)
    expected = settled_change(right.snapshot(), right.champion, {"feed": 1})
    found = settled_change(snapshot, sensor.champion, {"feed": factor})
    assert found == pytest.approx(expected, rel=0.2)


def test_a_tag_that_goes_back_to_its_old_units_is_read_as_it_is(rig):
    sensor, plant = rig.start()
    plant.readings[ONSET:500, 0] *= 1000
    estimates = run(sensor, plant, 900)
    assert not wrong(estimates, plant) and good(estimates[800:]).mean() > 0.9
    assert sensor.history_rows.values[-1, 0] == pytest.approx(plant.readings[899, 0])


@pytest.mark.parametrize("tag", [0, 4])
def test_a_sentinel_is_never_taken_for_new_units(rig, tag):
    sensor, plant = rig.start()
    plant.readings[ONSET:, tag] = 9999
    estimates, _ = played(sensor, plant, after(30))
    named = (
        f"range:{TAGS[tag]}" in a + b
        for a, b in zip(estimates.reasons, estimates.notes, strict=True)
    )
    assert list(named)[ONSET:] == [True] * (len(estimates) - ONSET) and not rescalings(sensor)


@pytest.mark.parametrize("memory", [0, 0.97])
def test_a_failed_transmitter_that_keeps_moving_is_not_taken_for_new_units(rig, memory):
    sensor, plant = rig.start()
    plant.readings[ONSET:, 0] = (
        900 + wander(np.random.default_rng(1), 2000 - ONSET, 1, memory)[:, 0]
    )
    assert with_reason(run(sensor, plant, 1200), "range:feed") == [*range(ONSET, 1200)]


@pytest.mark.parametrize("change", [lambda x: 3 + 3.6 * (x - 50) + 52, lambda x: x - 3.5])
def test_a_move_that_passes_the_checks_is_converted_if_the_lab_bears_that_out(rig, healthy, change):
    sensor, plant = rig.start()
    plant.readings[ONSET + 1 :, 0] = change(plant.readings[ONSET + 1 :, 0])
    estimates, _ = played(sensor, plant, 800)
    assert [one.tag for one in rescalings(sensor)] == ["feed"]
    assert np.abs(estimates.estimate - healthy.estimate[:800])[-200:].mean() < 0.04
    assert good(estimates[-200:]).mean() > 0.8


def test_a_real_move_to_a_new_level_is_not_converted(rig):
    sensor, plant = rig.start()
    before = response(plant.readings)
    plant.readings[ONSET:, 1] += 6
    plant.target += response(plant.readings) - before
    played(sensor, plant, after(30))
    assert not rescalings(sensor)


def test_a_switch_that_goes_from_a_fraction_to_per_cent_is_followed():
    plant = simulate(4, 2600, phi=0.95)
    plant.readings[:, 4] = switch = np.resize(np.repeat([0.0, 1, 0, 1], [90, 50, 70, 40]), 2600)
    plant.target += 0.5 * switch
    sensor, plant = Rig.build(plant, 1600, model="kelm").start()
    plant.readings[ONSET:, 4] *= 100
    estimates, _ = played(sensor, plant, 1000)
    assert [(one.scale, one.offset) for one in rescalings(sensor)] == [(100, 0)]
    assert good(estimates[-300:]).mean() > 0.9 and not wrong(estimates, plant)


def rescalings(sensor):
    return sensor.snapshot().state.inputs.rescalings


# The running tag


@pytest.mark.parametrize("tags", [[3], [0], [0, 1, 2, 3]])
def test_a_running_tag_in_new_units_does_not_stop_the_sensor_for_good(rig, healthy, tags):
    running = Running(tag=TAGS[tags[0]], above=30)
    sensor, plant = rig.start(running=running)
    plant.readings[ONSET:900, tags] /= 3.6
    plant.readings[950:, tags[0]] = 0
    estimates, _ = played(sensor, plant, 1000)
    back = slice(after(28), 900)
    assert with_reason(estimates, "plant_down")[0] == ONSET and good(estimates[back]).mean() > 0.9
    assert np.abs(estimates.estimate - healthy.estimate)[back].mean() < 0.03
    assert with_reason(estimates, "plant_down")[-50:] == [*range(950, 1000)]


@pytest.mark.parametrize("lab_too", [False, True])
def test_a_running_tag_that_matters_and_stays_in_range_is_converted_too(lab_too):
    plant = simulate(4, 3600, related=False, phi=0.95)
    plant.readings[:, 1] = 80 + 8 * (plant.readings[:, 1] - 50)
    running = Running(tag="reflux", above=40)
    sensor, plant = Rig.build(plant, 2000, model="kelm", running=running).start()
    plant.readings[ONSET:, 1] /= 3.6
    factor = 10 if lab_too else 1
    in_units(plant, factor)
    estimates, _ = played(sensor, plant, 1600)
    assert np.abs(estimates.estimate - plant.target)[after(50) :].mean() < 0.06 * factor
    assert good(estimates[-100:]).mean() > 0.8


@pytest.mark.parametrize("sign", ["idle flow", "steady results", "results follow no input"])
def test_an_analyser_that_reports_through_a_stop_does_not_end_it(rig, sign):
    sensor, plant = rig.start(running=Running(tag="pressure", above=30))
    plant.readings[ONSET:, 3] = plant.readings[ONSET:, 3] - 50 + 20 * (sign != "idle flow")
    if sign == "steady results":
        plant.target[ONSET:] = 3
    elif sign == "results follow no input":
        plant.target[ONSET:] = plant.target[ONSET:][::-1]
    assert with_reason(run(sensor, plant, 1500), "plant_down") == [*range(ONSET, 1500)]


# The lab


def in_units(plant, factor, offset=0.0, rows=slice(ONSET, None)):
    plant.target[rows] = plant.target[rows] * factor + offset
    plant.lab_errors[rows] *= factor


@pytest.mark.parametrize(("factor", "offset"), [(10_000, 0), (0.01, 0), (1.8, 32), (1, 273)])
def test_in_the_labs_new_units_the_sensor_is_as_good_as_before(rig, healthy, factor, offset):
    sensor, plant = rig.start()
    reported = [(entry.sampled, entry.value) for entry in sensor.lab_entries]
    in_units(plant, factor, offset)
    estimates, _ = played(sensor, plant, 1000)
    gap = (estimates.estimate - offset) / factor - healthy.estimate
    assert np.abs(gap[after(20) :]).mean() < 0.04 and good(estimates[after(HELD) :]).mean() > 0.9
    assert len(sensor.champion.examples) > HISTORY / LAB_EVERY + HELD
    assert [(e.sampled, e.value) for e in sensor.lab_entries[: len(reported)]] == reported

    for change in lambda: None, lambda: sensor.freeze(True):
        change()
        again, rows = restarted(sensor.snapshot()), plant.rows.after(sensor.time)[:60]
        found, expected = (each.score(rows).estimates.upper for each in (again, sensor))
        np.testing.assert_allclose(found, expected, atol=1e-4 * factor)


def test_the_lab_and_a_tag_can_change_their_units_together(rig):
    sensor, plant = rig.start()
    in_units(plant, 1.8, 32)
    plant.readings[ONSET:, 0] = 1.8 * plant.readings[ONSET:, 0] + 32
    estimates, _ = played(sensor, plant, after(70))
    assert np.abs(estimates.estimate - plant.target[: after(70)])[after(50) :].mean() < 0.06 * 1.8
    assert good(estimates[after(60) :]).mean() > 0.8


def test_the_lab_can_go_back_to_its_old_units(rig):
    sensor, plant = rig.start()
    in_units(plant, 10, rows=slice(ONSET, ONSET + 45 * LAB_EVERY))
    estimates, _ = played(sensor, plant, 2000)
    assert np.abs(estimates.estimate - plant.target)[after(65) :].mean() < 0.06
    assert good(estimates[after(87) :]).mean() > 0.8
    assert [one.scale for one in sensor.champion.model.scope.earlier] == pytest.approx(
        [1, 0.1], 0.1
    )


@pytest.mark.parametrize("word", ["withdrawn", "corrected"])
def test_a_conversion_ends_when_the_results_behind_it_are_taken_back(rig, healthy, word):
    sensor, plant = rig.start()
    right = plant.labs()
    played(sensor, plant, after(20), slipped(plant, 21)[: FIRST + 21])
    assert sensor.champion.model.scope.earlier
    words = right[FIRST : FIRST + 21]
    sensor.add_labs([replace(lab, value=None) if word == "withdrawn" else lab for lab in words])
    sensor.add_labs(right[FIRST + 21 :])
    estimates, _ = play(sensor, plant.rows[after(20) : 1000])
    assert sensor.champion.model.scope == Scope()
    assert np.abs(estimates.estimate - healthy.estimate[after(20) :]).mean() < 0.04
    assert good(estimates[-200:]).mean() > 0.9


def test_a_grade_that_was_made_before_is_no_change_of_units():
    plant = simulate(4, 3000, phi=0.95)
    plant.readings[:, 4] = grade = np.repeat([1.0, 3, 1, 3], [900, 600, 900, 600])
    plant.target *= grade
    assert Rig.build(plant, 2900, model="kelm").start()[0].champion.model.scope == Scope()


@pytest.mark.parametrize("seed", range(20))
def test_a_conversion_is_found_by_a_good_model_or_a_poor_one(seed):
    rng = np.random.default_rng(seed)
    scale, explained = 10 ** rng.uniform(-4, 4), rng.choice([0.99, 0.3])
    offset = scale * rng.choice([0, 300])
    known, rest = rng.standard_normal((2, 140)) * np.sqrt([[explained], [1 - explained]])
    values, expected = 20 + known + rest, 20 + known[100:]
    noise = np.sqrt(2 * (1 - explained))
    found, shift = find_conversion(values[:100], expected, scale * values[100:] + offset, noise)
    assert found == pytest.approx(scale, rel=0.35 if offset else 0.1)
    assert abs(found * 20 + shift - (scale * 20 + offset)) < 3 * scale * np.sqrt(1 - explained)


@pytest.mark.parametrize("changed", ["target", "tag"])
def test_a_change_of_units_within_the_history_does_no_harm(changed):
    plant = simulate(4, 2200, related=False, phi=0.95)
    (plant.target if changed == "target" else plant.readings[:, 0])[:1200] *= 10
    sensor, plant = Rig.build(plant, 2000, model="kelm").start()
    estimates = run(sensor, plant, 200)
    assert good(estimates).mean() > 0.8 and np.abs(estimates.estimate - plant.target).mean() < 0.1
    assert bool(sensor.champion.model.scope.earlier) == (changed == "target")
