"""A sensor that is started with other settings goes on, and loses nothing."""

import numpy as np
import pytest

from softsensor.arrays import Rows
from softsensor.demo.furnace import TAGS
from softsensor.errors import SoftSensorError
from softsensor.formats.storage.codec import pack
from softsensor.sensor.engine import Engine
from softsensor.sensor.history.rows import BLOCK
from softsensor.sensor.records import SILENT, Fault, LabState, Outcome
from softsensor.sensor.settings import Capacity
from tests.sensors import blank, furnace_settings, play, restarted

ALL = tuple(TAGS)
PERIOD = {"start": "2025-01-02T00:00:00Z", "end": "2025-01-02T09:59:00Z"}


def but(*tags):
    return tuple(tag for tag in ALL if tag not in tags)


def for_sensor(sensor, rows, **more):
    """The furnace's rows, with the columns that a sensor records. Any other tag is silent."""
    columns = dict(zip(ALL, rows.values.T, strict=True)) | more
    silent = np.full(len(rows), SILENT)
    return Rows(rows.times, np.array([columns.get(t, silent) for t in sensor.settings.columns]).T)


def changed(sensor, **settings):
    return restarted(sensor.snapshot(), furnace_settings(**settings))


@pytest.fixture
def fed(new_sensor, furnace):
    def make(**settings):
        sensor = new_sensor(**settings)
        sensor.add_labs(furnace[1])
        return sensor

    return make


def test_the_order_of_the_inputs_changes_nothing(new_sensor):
    assert pack(new_sensor(inputs=ALL[::-1]).snapshot()) == pack(new_sensor().snapshot())


@pytest.mark.parametrize(
    "mistake",
    [
        {"inputs": ("blast_tmep", *but("blast_temp"))},
        {"inputs": but("blast_temp")},
        {"model": "ensemble"},
        {"exclude": [PERIOD]},
        {"retrain": {"window": "40h"}},
        {"running": {"tag": "coal_rate", "above": 1e6}},
        {"running": {"tag": "blwoer", "above": 1}},
        {"tags": {"coal_rate": {"range": (0, 1e-3)}}},
        {"range": (100, 200)},
    ],
    ids=str,
)
def test_changing_back_gives_what_was_there_before(fed, furnace, mistake):
    rows, right, sensor = furnace[0], fed(), fed(**mistake)
    right.score(rows[:100])
    sensor.score(for_sensor(sensor, rows[:100]))
    sensor = changed(sensor)
    assert sensor.settings == right.settings and sensor.due == right.due
    assert [(e.value, e.state) for e in sensor.lab_entries] == [
        (e.value, e.state) for e in right.lab_entries
    ]
    found, expected = (each.score(rows[100:200]).estimates for each in (sensor, right))
    np.testing.assert_allclose(found.estimate, expected.estimate, atol=1e-4)


@pytest.mark.parametrize(
    ("mistake", "said"),
    [
        ({"inputs": (), "tags": {"tpyo": {"dead_time": "5min"}}}, "'tpyo', which is not an input"),
        ({"target": "sulfur"}, "are for the target 'silicon'"),
        ({"exclude": [{"start": "2020-01-01", "end": "2030-01-01"}]}, "leaves 0 lab results"),
    ],
)
def test_what_cannot_be_carried_over_is_refused(new_sensor, mistake, said):
    with pytest.raises(SoftSensorError, match=said):
        new_sensor(**mistake)


def test_with_a_mistyped_input_the_champion_goes_on_and_is_still_retrained(fed, furnace):
    sensor, right, rows = fed(inputs=("tpyo", *but("coal_rate"))), fed(), furnace[0][:300]
    (found, decisions), (expected, theirs) = (
        play(sensor, for_sensor(sensor, rows)),
        play(right, rows),
    )
    np.testing.assert_allclose(found.estimate, expected.estimate, atol=1e-4)
    assert found.reasons == expected.reasons
    assert [d.trigger for d in decisions] == [d.trigger for d in theirs] != []
    assert sensor.status().faults["tpyo"] is Fault.MISSING


def test_a_new_input_is_used_once_it_has_a_past_and_can_be_rolled_back(fed, furnace):
    sensor, rows = fed(inputs=("gas", *ALL), retrain={"every": "1000d"}), furnace[0][:440]
    gas = np.random.default_rng(0).normal(900, 5, len(rows))
    rows = for_sensor(sensor, rows, gas=gas)
    estimates, (decision,) = play(sensor, rows[:420])
    assert (decision.trigger, decision.outcome) == ("settings", Outcome.PROMOTED)
    assert decision.lab_results >= 130 and "gas" in sensor.champion.inputs
    assert np.isfinite(estimates.estimate).all()
    assert not any("gas" in reason for reasons in estimates.reasons for reason in reasons)
    assert sensor.history_rows.values[:, -1].min() > 850
    sensor.rollback()
    assert sensor.champion.inputs == ALL
    assert np.isfinite(sensor.score(rows[420:]).estimates.estimate).all()


def test_a_removed_input_is_ignored_and_putting_it_back_restores_the_model(fed, furnace):
    sensor, rows = fed(inputs=but("cooling_water")), furnace[0][:60]
    play(sensor, rows[:20])
    assert sensor.champion.inputs == but("cooling_water")
    broken = for_sensor(sensor, rows[20:22], cooling_water=np.full(2, -9999.0))
    assert not any("cooling" in str(reasons) for reasons in sensor.score(broken).estimates.reasons)
    assert "cooling_water" not in sensor.status().faults
    sensor = changed(sensor)
    _, (decision,) = play(sensor, rows[22:30])
    assert (decision.champion, list(sensor.models)) == (1, [1, 2])
    assert np.abs(sensor.history_rows.values[:, ALL.index("cooling_water")]).max() < 9000


def test_a_model_that_is_much_worse_for_a_removed_input_waits(fed, furnace):
    sensor = fed()
    sensor.score(furnace[0][:300])
    sensor = changed(sensor, inputs=("cooling_water", "top_pressure"))
    _, (decision,) = play(sensor, furnace[0][300:305])
    assert (decision.outcome, decision.champion) == (Outcome.WAITING, 1)


def test_neither_a_freeze_nor_manual_approval_is_lifted(fed, furnace):
    sensor, fewer = fed(), but("cooling_water")
    sensor.freeze(True)
    sensor = changed(sensor, inputs=fewer, retrain={"approval": "manual"})
    assert play(sensor, furnace[0][:20])[1] == [] and sensor.status().frozen
    sensor.freeze(False)
    play(sensor, furnace[0][20:30])
    assert (sensor.status().model, sensor.status().waiting) == (1, 2)
    assert changed(sensor, retrain={"approval": "manual"}).status().waiting is None


def test_a_window_that_is_too_short_for_a_while_forgets_no_rows(new_sensor, furnace):
    small, (rows, labs) = Capacity(history_cells=8 * 3000, ledger_entries=10), furnace
    sensor = new_sensor(small)
    sensor.add_labs(labs)
    sensor.score(rows[: BLOCK - 100])
    play(sensor, rows[BLOCK - 100 : BLOCK - 98])
    learned = len(sensor.champion.examples)
    short = furnace_settings(retrain={"window": "40h"})
    sensor = restarted(sensor.snapshot(), short, capacity=small)
    sensor.score(rows[BLOCK - 98 : BLOCK + 10])
    assert len(changed(sensor).champion.examples) >= learned - 1


def test_an_excluded_period_leaves_the_model(new_sensor):
    sensor = new_sensor(exclude=[PERIOD])
    assert len(sensor.champion.examples) == len(new_sensor().champion.examples) - 10
    assert sensor.due


def test_a_window_that_grows_back_into_an_excluded_period_leaves_it_out(new_sensor):
    sensor = changed(new_sensor(retrain={"window": "40h"}), exclude=[PERIOD])
    assert len(sensor.champion.examples) == len(new_sensor().champion.examples) - 10


def test_a_new_running_tag_leaves_the_checks_on(new_sensor, furnace):
    sensor, rows = new_sensor(running={"tag": "blower", "above": 1}), furnace[0][:3]
    values = np.column_stack([rows.values, [5, 5, 0]])
    values[1, 0] = -9999
    estimates = sensor.score(Rows(rows.times, values)).estimates
    assert list(map(tuple.__add__, estimates.reasons, estimates.notes)) == [
        (),
        (f"range:{sensor.settings.inputs[0]}",),
        ("plant_down",),
    ]


def test_a_stop_is_unlearned_when_a_mistyped_running_tag_is_put_right(fed, furnace):
    running, rows = {"tag": "blower", "above": 1}, furnace[0][:200]
    blower = np.where(np.arange(200) < 100, 5.0, 0.0)
    sensor = fed(running=running)
    sensor.score(for_sensor(sensor, rows[:50], blower=blower[:50]))
    sensor = changed(sensor, running={"tag": "blwoer", "above": 1})
    sensor.score(for_sensor(sensor, rows[50:], blower=blower[50:]))
    stopped = [
        e for e in changed(sensor, running=running).lab_entries if e.sampled >= rows.times[100]
    ]
    assert {entry.state for entry in stopped} == {LabState.UNUSABLE}


def test_a_typo_long_after_another_change_does_not_reach_back(fed, furnace):
    sensor = fed(range=(0, 10))
    sensor.score(furnace[0][:2500])
    wrong = changed(sensor, running={"tag": "coal_rate", "above": 1e6})
    assert wrong.lab_entries == sensor.lab_entries


def test_tags_that_are_no_longer_wanted_do_not_keep_a_sensor_collecting(furnace):
    rows, labs = furnace
    sensor = blank(furnace_settings(inputs=ALL[:5]))
    sensor.add_labs([lab for lab in labs if lab.sampled >= rows.times[0]])
    sensor.score(for_sensor(sensor, rows[:20]))
    sensor = changed(sensor, inputs=ALL[5:])
    rows = for_sensor(sensor, rows[20:200], **dict.fromkeys(ALL[:5], np.full(180, np.inf)))
    sensor.score(rows)
    assert {entry.state for entry in sensor.lab_entries} == {LabState.ACCEPTED}


def test_other_inputs_keep_the_value_of_a_tag_that_has_long_been_silent():
    times = 1.7e9 + 60 * np.arange(2.0 * BLOCK + 10)
    values = np.random.default_rng(0).normal(50, 1, (len(times), 3))
    values[:, 0] = np.append(7.0, np.full(len(times) - 1, SILENT))
    before = blank(furnace_settings(inputs=("setpoint", "feed")))
    before.load_history(Rows(times, values[:, :2])[:-BLOCK], [])
    sensor = changed(before, inputs=("setpoint", "feed", "steam"))
    sensor.score(Rows(times, values)[-BLOCK:])
    assert sensor.status().faults["setpoint"] is Fault.NONE
    assert sensor.history_rows.values[-1, 0] == 7
    assert Engine(sensor.snapshot()).history_rows.values[0, 2] == pytest.approx(50, abs=0.2)
