from dataclasses import replace

import numpy as np
import pytest

from softsensor.errors import SoftSensorError
from softsensor.models.comparison import beats
from softsensor.search.workers import InProcess
from softsensor.sensor.lifecycle.training import Retrained, retrain
from softsensor.sensor.records import LabResult, Outcome
from tests.sensors import furnace_events, play, restarted


@pytest.fixture
def running(new_sensor, furnace):
    """Makes a sensor that has scored 300 rows, and is due for retraining."""

    def make(**settings):
        sensor = new_sensor(**settings)
        sensor.add_labs(furnace[1])
        sensor.score(furnace[0][:300])
        return sensor

    return make


@pytest.fixture(scope="module")
def spoiled(new_sensor, furnace):
    """A challenger that was tuned on inputs that were all mixed up."""
    sensor = new_sensor()
    sensor.add_labs(furnace[1])
    sensor.score(furnace[0][:300])
    request = sensor.request_retraining().request
    rows = request.window.rows
    mixed = replace(rows, values=np.random.default_rng(0).permutation(rows.values))
    return retrain(replace(request, window=replace(request.window, rows=mixed)), InProcess()).model


def boasting(model):
    """The model, as if its trial had been perfect."""
    return Retrained(replace(model, trial=replace(model.trial, estimates=model.trial.values)))


def test_equal_estimators_seldom_beat_each_other():
    rng = np.random.default_rng(0)
    same = rng.normal(size=20)
    assert not beats(same, same, 0, 0)
    assert np.mean([beats(*rng.normal(size=(2, 20)), 0.2, 2) for _ in range(2000)]) < 0.04
    assert (
        np.mean([beats(*rng.normal(size=(2, 20)) * [[1], [3]], 0.01, 1) for _ in range(200)]) > 0.97
    )


def test_a_challenger_from_corrupted_data_is_rejected(running, spoiled):
    sensor = running()
    sensor.request_retraining()
    decision = sensor.deliver(Retrained(spoiled)).decisions[0]
    assert (decision.outcome, decision.champion, decision.compared) == (Outcome.REJECTED, 1, 20)
    assert decision.challenger_rmse > decision.champion_rmse
    assert (decision.window, decision.seed) == (spoiled.window, spoiled.seed)


def test_a_tie_keeps_the_champion(running, spoiled):
    sensor = running()
    published = {entry.sampled: entry.estimate for entry in sensor.lab_entries}
    same = np.array([published[time] for time in spoiled.trial.sampled])
    twin = Retrained(replace(spoiled, trial=replace(spoiled.trial, estimates=same)))
    assert sensor.deliver(twin).decisions[0].outcome is Outcome.REJECTED


def test_a_swap_is_ramped_and_a_bad_one_rolled_back(running, spoiled, furnace):
    sensor, unswapped, rows = running(), running(), furnace[0][300:900]
    assert sensor.deliver(boasting(spoiled)).decisions[0].outcome is Outcome.PROMOTED
    steady = type(rows)(rows.times[:1], furnace[0].values[299:300])
    first, kept = sensor.score(steady).estimates, unswapped.score(steady).estimates
    later = (events := sensor.score(rows[1:])).estimates
    apart = np.abs(later.estimate - unswapped.score(rows[1:]).estimates.estimate)
    assert abs(first.estimate[0] - kept.estimate[0]) < 0.3 * apart[later.model == 2].mean()
    assert (first.model[0], later.model[-1]) == (2, 1)
    assert events.decisions[-1].outcome is Outcome.ROLLED_BACK


def test_the_first_model_counts_as_no_retraining(new_sensor):
    assert set(new_sensor().status().retrains.values()) == {0}


def test_manual_approval(running, spoiled):
    sensor = running(retrain={"approval": "manual"})
    assert sensor.deliver(boasting(spoiled)).decisions[0].outcome is Outcome.WAITING
    assert (sensor.status().model, sensor.status().waiting) == (1, 2)
    assert sensor.promote().decisions[0].champion == 2
    assert sensor.rollback().decisions[0].champion == 1
    for mistake in (sensor.promote, sensor.rollback, lambda: sensor.promote(7)):
        with pytest.raises(SoftSensorError):
            mistake()


def test_a_frozen_sensor_neither_learns_nor_retrains(running, new_sensor, furnace):
    sensor = running()
    sensor.freeze(True)
    learned = len(sensor.champion.examples)
    sensor.score(furnace[0][300:600])
    sensor = restarted(sensor.snapshot())
    assert (len(sensor.champion.examples), sensor.due) == (learned, False)
    sensor.freeze(False)
    assert (len(sensor.champion.examples), sensor.due) == (learned + 25, True)


def test_freezing_hides_no_disagreement_with_the_lab(new_sensor, furnace):
    sensor, (rows, labs) = new_sensor(), furnace
    later = [lab for lab in labs if lab.sampled > sensor.time]
    sensor.add_labs([replace(lab, value=lab.value + 0.3) for lab in later])
    assert "lab_disagrees" in sensor.score(rows[:48]).estimates.reasons[-1]
    before = sensor.status()
    sensor.freeze(True)
    assert sensor.status() == replace(before, frozen=True)


def test_withdrawing_every_lab_result_breaks_nothing(running, spoiled, furnace):
    sensor = running()
    sensor.deliver(Retrained(spoiled))
    sensor.freeze(True)
    sensor.add_labs([LabResult(entry.sampled, sensor.time, None) for entry in sensor.lab_entries])
    sensor.freeze(False)
    with pytest.raises(SoftSensorError, match="every lab result is withdrawn"):
        sensor.promote(2)
    assert np.isfinite(sensor.score(furnace[0][300:400]).estimates.estimate).all()


def test_missed_runs_collapse_into_one_and_never_overlap(running, furnace, spoiled):
    sensor = running(retrain={"every": "1h"})
    assert sensor.request_retraining().request is not None
    sensor.score(furnace[0][300:600])
    assert sensor.request_retraining().request is None
    sensor.deliver(Retrained(spoiled))
    assert sensor.request_retraining().request is not None
    sensor.deliver(Retrained(spoiled))
    assert not sensor.due


def test_a_run_with_no_new_lab_result_is_skipped(new_sensor, furnace):
    sensor = new_sensor(retrain={"every": "6h"})
    _, decisions = play(sensor, furnace[0][:220])
    assert (
        sensor.status().retrains["skipped"]
        == sum(d.outcome is Outcome.SKIPPED for d in decisions)
        >= 2
    )
    assert len(decisions) == 3


def test_a_failed_run_is_tried_again_later(running, furnace):
    sensor = running()
    sensor.request_retraining()
    assert sensor.deliver(Retrained(error="Ray is down")).decisions[0].champion == 1
    assert sensor.status().retrain_failed and not sensor.due
    assert len(sensor.score(furnace[0][300:], pause=True).estimates) == 2
    assert sensor.due


def test_a_change_in_the_plant_brings_a_better_model(new_sensor):
    rows, labs = furnace_events(2600, change=1300)
    sensor = new_sensor()
    sensor.add_labs(labs)
    _, decisions = play(sensor, rows[1200:])
    assert any(d.outcome is Outcome.PROMOTED and d.time > rows.times[1300] for d in decisions)
    errors = np.array([e.error for e in sensor.lab_entries if e.sampled > rows.times[1300]], float)
    assert np.std(errors[-30:]) < 0.5 * np.sqrt(np.mean(errors[:15] ** 2))
