"""A short version of the trial, and checks that its marking cannot be fooled."""

import numpy as np
import pytest

from tests.faults.mixed.faults import FAULTS, add_faults
from tests.faults.mixed.plant import Plant
from tests.faults.mixed.trial import MOST_RESULTS, OVER_RESULTS, Run, failures, mark, try_plant

SHORT = (4, 8, 11, 12, 19, 20, 22)
"""Seeds that hold every kind of plant, and most kinds of fault."""


def test_a_few_plants_come_through_their_faults():
    assert failures([try_plant(seed) for seed in SHORT]) == []


@pytest.mark.parametrize("seed", [129, 537])
def test_a_lab_fault_inside_a_real_change_is_outgrown(seed):
    marks = try_plant(seed)
    assert {fault.kind for fault in marks.faults} & {"lab_slips", "lab_stuck"}
    assert marks.wrong == 0 and marks.recovery <= MOST_RESULTS


def test_a_plant_with_no_faults_is_estimated_well():
    marks = try_plant(3, only=[])
    assert failures([marks]) == []
    assert marks.rmse < 0.2
    assert marks.estimates == marks.rows


def planned(seed, only=None):
    plant = Plant(seed)
    run = Run(seed, plant, add_faults(plant, seed, only))
    run.end = int(run.calm_results[MOST_RESULTS + OVER_RESULTS])
    return run


def test_the_whole_trial_has_every_fault_and_two_to_four_to_a_plant():
    faults = [planned(seed).faults for seed in range(200)]
    assert {len(own) for own in faults} == {2, 3, 4}
    assert {fault.kind for own in faults for fault in own} == set(FAULTS)


def marked(run, estimates, good_from=0):
    run.published = [
        {
            "time": run.plant.text(run.plant.times[row]),
            "estimate": estimates[row],
            "quality": "good" if row >= good_from else "uncertain",
        }
        for row in range(run.plant.first_live, run.end)
    ]
    return mark(run)


def test_the_truth_passes_and_one_wrong_estimate_does_not():
    run = planned(0, only=[])
    estimates = run.plant.truth + 0.99 * run.plant.sd
    assert failures([marked(run, estimates)]) == []
    estimates[run.end - 1] += 0.02 * run.plant.sd
    (failure,) = failures([marked(run, estimates)])
    assert failure.startswith("1 of ")


def test_a_sensor_that_doubts_everything_or_publishes_nothing_fails():
    run = planned(0, only=[])
    for marks in mark(run), marked(run, run.plant.truth, good_from=np.inf):
        slow, few = failures([marks])
        assert "not good again" in slow
        assert "only 0%" in few


def test_recovery_is_counted_in_lab_results_from_the_last_fault():
    run = planned(0, only=["frozen", "gap"])
    samples = run.plant.samples
    thirtieth = samples[samples > max(fault.end for fault in run.faults)][29]
    # Eight of the next ten results' rows are enough.
    assert marked(run, run.plant.truth, good_from=thirtieth).recovery == pytest.approx(28, abs=1)


def test_a_hidden_change_is_excused_only_until_a_result_shows_it():
    run = planned(0, only=["lab_units"])
    plant, change = run.plant, run.faults[0].start
    shown = plant.times.searchsorted(plant.lab_known[plant.samples >= change][0])
    marks = marked(run, plant.truth)  # which is in the old units
    assert (marks.unknowable, marks.wrong) == (shown - change, run.end - shown)
