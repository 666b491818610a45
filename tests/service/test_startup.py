"""What the service starts from, when its settings have changed."""

import numpy as np
import pytest

from softsensor.sensor.records import Fault, LabState
from softsensor.service.actions import Command
from softsensor.service.preflight import Level, check
from tests.faults.mixed.scorer import NAME
from tests.service.small_plant import (
    HISTORY,
    IN_HISTORY,
    INPUTS,
    PERIOD,
    Plant,
    excluded,
    time_of,
)


@pytest.fixture
def started(tmp_path):
    def start(**settings):
        plant = Plant(tmp_path, **settings)
        assert plant.scorer.start() is None
        plant.run(9)
        plant.settle()
        return plant

    return start


def stored(plant):
    return plant.store.load().snapshot


def champion(plant):
    snapshot = stored(plant)
    return next(m for m in snapshot.models if m.version == snapshot.state.registry.champion)


def test_an_added_input_gets_its_past_from_the_history(started):
    plant = started()
    assert plant.restart(inputs=IN_HISTORY) is None
    snapshot = stored(plant)
    column = snapshot.state.settings.inputs.index("spare")
    past = plant.rows(0, HISTORY, ["spare"]).values[:, 0]
    np.testing.assert_allclose(snapshot.rows.values[:HISTORY, column], past, rtol=1e-6)
    assert (snapshot.rows.faults[HISTORY + 1 :, column] == Fault.MISSING).all()  # held for a period
    assert champion(plant).version == 1
    plant.run(3)
    plant.settle()
    assert champion(plant).settings.inputs == tuple(IN_HISTORY)
    assert champion(plant).window[0] == time_of(0)


def test_an_added_input_with_no_past_is_used_once_it_has_one(started):
    plant = started()
    assert plant.restart(inputs=[*INPUTS, "newcomer"]) is None
    for rows, expected in (60, False), (40, True):
        plant.run(rows)
        plant.settle()
        assert ("newcomer" in champion(plant).settings.inputs) == expected


def test_the_inputs_that_were_found_come_back_when_the_setting_is_left_out_again(started):
    plant = started(inputs=[])
    assert plant.restart(inputs=INPUTS[:2]) is None
    assert stored(plant).state.wanted == tuple(INPUTS[:2])
    assert plant.restart(inputs=[], history=None) is not None
    assert plant.restart(history="moved-away.csv") is None
    assert stored(plant).state.wanted == tuple(IN_HISTORY)


def test_the_grid_that_was_found_comes_back_when_the_period_is_left_out_again(tmp_path):
    plant = Plant(tmp_path, format="ignition")
    for period, seconds in (None, PERIOD), ("1min", 60), (None, PERIOD):
        assert plant.restart(period=period) is None
        assert plant.store.load().stream.grid == seconds


def test_the_period_that_was_found_comes_back_when_it_is_left_out_again(started):
    plant = started()
    assert plant.restart(period="1min") is None
    assert plant.scorer.obey(Command("retrain"))
    plant.run(9)
    plant.settle()
    assert stored(plant).state.history.period == 60
    assert plant.restart(period=None) is None
    plant.run(9)
    plant.settle()
    assert stored(plant).state.history.period == PERIOD


def test_a_collecting_sensor_keeps_its_rows_and_lab_results_when_a_history_is_added(started):
    plant = started(history=None)
    labs = plant.labs(0, plant.row - 1)
    assert plant.scorer.obey(Command("withdraw", sampled=labs[-1].sampled))
    assert plant.restart(history="history.csv") is None
    snapshot, rows = stored(plant), plant.rows(0, plant.row, INPUTS)
    np.testing.assert_array_equal(snapshot.rows.times, rows.times)
    np.testing.assert_allclose(snapshot.rows.values, rows.values, rtol=1e-6)
    accepted = [(e.sampled, e.value) for e in snapshot.labs if e.state is LabState.ACCEPTED]
    assert accepted == [(lab.sampled, lab.value) for lab in labs[:-1]]
    assert snapshot.labs[-1].state is LabState.WITHDRAWN
    assert champion(plant).lab_results == len(accepted)
    assert len(plant.store.published()) == 9


def test_a_changed_target_is_refused_and_check_says_so_first(started):
    plant = started()
    plant.scorer.stop()
    before = plant.dump()
    refusal = plant.restart(target="QQ")
    assert "for the target 'Q', not 'QQ'" in refusal
    subject, finding = next(check(plant.scorer.config, [NAME], 0.0))
    assert (subject, finding.level, finding.text) == (NAME, Level.PROBLEM, refusal)
    assert plant.dump() == before
    assert plant.restart(target="Q") is None


def test_a_target_that_never_had_a_result_is_corrected_and_gets_those_it_missed(started):
    plant = started(history=None, target="QQ")
    assert plant.restart(target="Q") is None
    plant.run(1)
    plant.settle()
    sent = plant.labs(HISTORY, plant.row - 1)
    assert [entry.value for entry in stored(plant).labs] == [lab.value for lab in sent]


def test_a_zone_that_moves_no_time_replaces_no_model(tmp_path):
    plant = Plant(tmp_path, retrain={"approval": "manual"})
    assert plant.restart() is None
    assert plant.restart(timezone="Europe/Berlin", inputs=INPUTS[1:]) is None
    assert champion(plant).settings.inputs == tuple(INPUTS)
    assert plant.restart(timezone="Asia/Tokyo", history="moved-away.csv") is None


@pytest.mark.parametrize("corrected", [None, {"tag": "flow", "above": 10}])
def test_results_are_learned_once_a_running_condition_that_never_held_is_put_right(
    started, corrected
):
    plant = started()
    for running in {"tag": "flow", "above": 1000}, {"tag": "flow", "above": 900}, corrected:
        assert plant.restart(running=running) is None
        plant.run(12)
    plant.settle()
    assert {entry.state for entry in stored(plant).labs} == {LabState.ACCEPTED}


def test_a_change_and_its_reversal_leave_a_rollback_standing(started):
    plant = started()
    plant.restart(inputs=IN_HISTORY)
    plant.run(3)
    plant.settle()
    assert plant.scorer.obey(Command("rollback"))
    plant.restart(model="ensemble")
    plant.restart(model="kelm")
    plant.settle()
    assert champion(plant).version == 1


def test_provisional_results_stay_so_through_an_exclusion_and_its_reversal(started):
    plant = started()
    plant.quality[plant.row :] += 20
    for _ in range(9):
        plant.run(1)
    plant.settle()
    before = [entry.state for entry in stored(plant).labs]
    assert LabState.PROVISIONAL in before
    assert plant.restart(exclude=excluded(HISTORY, plant.row)) is None
    assert plant.restart(exclude=[]) is None
    assert [entry.state for entry in stored(plant).labs] == before


def test_excluding_every_result_is_refused_whatever_else_changes(started):
    plant = started(range=[0, 10])
    assert plant.restart(range=None) is None
    refusal = plant.restart(range=[0, 10], exclude=excluded(-1, 999))
    assert "`exclude` leaves 0" in str(refusal)
