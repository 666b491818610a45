"""What happens in real plants, met by the whole sensor on a simulated one."""

import re
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pytest

from benchmarks import quality
from benchmarks.quality import Rig, error, run
from benchmarks.wandering_plant import GAINS, LAB_DELAY, LAB_EVERY, PERIOD, TAGS, simulate
from softsensor.sensor.monitoring.quality import CLEAR_FOR, Hold
from softsensor.sensor.records import BAD, SILENT, Fault, LabResult, LabState, Quality, Reason
from softsensor.sensor.settings import Excluded, Running, SensorSettings
from tests.sensors import blank

HISTORY = 4000
RUNNING = Running(tag="pressure", above=25, settle="30min")
SAMPLE = 10 * LAB_EVERY
"""The row of the lab result that tests tamper with."""
ARRIVAL = SAMPLE + LAB_DELAY


@pytest.fixture(scope="module")
def rig():
    return Rig.build(simulate(0, HISTORY + quality.LIVE_ROWS), HISTORY, running=RUNNING)


@pytest.fixture(scope="module")
def healthy(rig):
    """The estimates when nothing goes wrong."""
    return run(*rig.start(), 600)


def rows_with(estimates, reason):
    return [row for row, reasons in enumerate(estimates.reasons) if reason in reasons]


def rows_noting(estimates, note):
    return [row for row, notes in enumerate(estimates.notes) if note in notes]


def share_sound(estimates):
    """Good, but for the stretch in which this plant passes all its earlier lab results."""
    return np.mean([not reasons or "beyond_lab_range" in reasons for reasons in estimates.reasons])


def entry_at(sensor, time):
    return next(entry for entry in sensor.lab_entries if entry.sampled == time)


def has_learned(sensor, times):
    return np.isin(times, sensor.champion.examples.sampled)


def assert_same(estimates, expected, part=slice(None)):
    """Within a thousandth of the target's spread."""
    np.testing.assert_allclose(estimates.estimate[part], expected.estimate[part], 0, 2e-4)


def with_result(plant, **changes):
    labs = plant.labs()
    labs[SAMPLE // LAB_EVERY] = replace(labs[SAMPLE // LAB_EVERY], **changes)
    return labs


# Inputs


@pytest.mark.parametrize(
    ("reading", "reason", "after"),
    [
        (lambda now: BAD, "missing:feed", 0),
        (lambda now: -9999, "range:feed", 0),
        (lambda now: now, "frozen:feed", 10),
        (lambda now: SILENT, "stale:feed", 10),
    ],
)
def test_a_faulty_input_is_filled_and_named(rig, healthy, reading, reason, after):
    sensor, plant = rig.start()
    plant.readings[100:160, 0] = reading(plant.readings[99, 0])
    estimates = run(sensor, plant, 600)
    assert rows_with(estimates, reason) == [*range(100 + after, 160)]
    assert (estimates.quality[100 + after : 160] == Quality.UNCERTAIN).all()
    assert np.abs(estimates.estimate - healthy.estimate).max() < plant.target.std()
    assert share_sound(estimates[300:]) > 0.95


def test_a_spike_hardly_moves_the_estimate(rig, healthy):
    sensor, plant = rig.start()
    plant.readings[100, 0] += 10
    estimates = run(sensor, plant, 600)
    assert rows_with(estimates, "spike:feed") == [100]
    assert np.abs(estimates.estimate - healthy.estimate).max() < 0.03


@pytest.mark.parametrize("tag", range(3))
@pytest.mark.parametrize("fault", quality.FAULTS)
def test_no_fault_that_matters_stays_good(rig, fault, tag):
    delay, misleading = quality.misleading_rows(rig, fault, tag)
    assert delay <= (10 if fault in ("frozen", "silent") else 0)
    assert misleading == 0


@pytest.mark.parametrize("tag", range(len(TAGS)))
def test_losing_any_one_tag_leaves_a_usable_estimate(rig, tag):
    over_last_lab, bad = quality.without(rig, tag)
    assert over_last_lab < 1 and bad == 0


def test_losing_too_much_withholds_the_estimate(rig):
    sensor, plant = rig.start()
    plant.readings[SAMPLE - 5 : SAMPLE + 5, [0, 1, 2, 5]] = BAD
    estimates = run(sensor, plant, 300)
    assert rows_with(estimates, "inputs_lost") == [*range(SAMPLE - 5, SAMPLE + 5)]
    assert estimates.quality[SAMPLE] == Quality.BAD and "missing:steam" in estimates.reasons[SAMPLE]
    assert np.isnan([estimates.estimate[SAMPLE], estimates.lower[SAMPLE]]).all()
    assert entry_at(sensor, plant.times[SAMPLE]).state is LabState.UNUSABLE


def test_a_tag_that_is_silent_because_it_is_unchanged_is_held():
    plant = simulate(1, 1800)
    plant.readings[:, 4] = np.repeat([40.0, 45, 42, 42, 42, 42], 300)
    plant.readings[:, 5] = plant.readings[:, 5].round()
    rig = Rig.build(plant, 1000, model="kelm")
    dense = run(*rig.start(), 800)
    sensor, plant = rig.start()
    plant.readings[1:][np.diff(plant.readings, axis=0) == 0] = SILENT
    sparse = run(sensor, plant, 800)
    np.testing.assert_array_equal(sparse.estimate, dense.estimate)
    assert sparse.reasons == dense.reasons
    assert not rows_with(sparse, "stale:level") and not rows_with(sparse, "stale:ambient")


def test_a_real_step_is_accepted_once_it_persists(rig, healthy):
    sensor, plant = rig.start()
    plant.readings[100:, 1] += 2
    plant.target[100:] += 2 * GAINS[1]
    estimates = run(sensor, plant, 115)
    assert rows_with(estimates, "spike:reflux") == [100, 101, 102]
    moved = estimates.estimate[-1] - healthy.estimate[114]
    assert moved == pytest.approx(2 * GAINS[1], rel=0.4)


def test_a_row_unlike_the_training_data_names_the_tag(rig):
    sensor, plant = rig.start()
    plant.readings[100:, 4] += np.minimum(np.arange(len(plant.times) - 100) / 20, 6)
    estimates = run(sensor, plant, 400)
    assert set(rows_noting(estimates, "unfamiliar:level")) >= set(range(250, 400))
    assert share_sound(estimates[250:]) > 0.9  # since that tag does not matter
    assert not rows_with(estimates, "unfamiliar:feed")


def test_a_tag_that_is_switched_off_has_no_say(rig):
    results = []
    for offset in (0, 1.5):
        sensor, plant = rig.start()
        sensor.switch_tag("feed", on=False)
        plant.readings[:, 0] += offset
        results.append(run(sensor, plant, 200))
    np.testing.assert_array_equal(results[0].estimate, results[1].estimate)
    assert len(rows_with(results[1], "off:feed")) == 200
    sensor.switch_tag("feed", on=True)
    sensor.score(plant.rows[200:220])
    assert sensor.status().faults["feed"] is Fault.NONE


def test_the_same_checks_clean_the_history():
    plant = simulate(2, 2000)
    true = plant.readings.copy()
    plant.readings[::97, 0], plant.readings[50::131, 1] = -9999, 58
    plant.readings[700:800, 2] = 0
    sensor = blank(SensorSettings(target="purity", inputs=TAGS))
    sensor.load_history(plant.rows, plant.labs())
    assert np.abs(sensor.history_rows.values - true).max() < 2


# Stops, restarts and excluded periods


def test_a_plant_that_is_down_is_bad_and_teaches_nothing(rig):
    sensor, plant = rig.start()
    plant.readings[100:400], plant.target[100:430] = 0, 9
    during = run(sensor, plant, 390)
    status = sensor.status()
    assert status.running is False and not status.drift and (status.residual_drift or 0) < 1
    assert set(during.reasons[100:]) == {("plant_down",)}
    assert (during.quality[100:] == Quality.BAD).all() and np.isnan(during.estimate[100:]).all()
    after = sensor.score(plant.rows[390:700]).estimates
    assert rows_with(after, "plant_down") == [*range(40)]
    assert share_sound(after[40:]) > 0.9
    assert not has_learned(sensor, plant.times[100:430]).any()
    assert max(sensor.status().drift.values()) < 1


def test_a_restart_with_recalibrated_instruments_is_uncertain_until_the_lab_agrees(rig):
    sensor, plant = rig.start()
    plant.target[:200] -= np.linspace(0, 0.2, 200)  # a correction builds up, and is then obsolete
    plant.times[200:] += 45 * 86400
    plant.readings[200:, 0] += 1.5
    estimates = run(sensor, plant, 800)
    doubted = rows_with(estimates, "restarted")
    assert doubted == [*range(200, doubted[-1] + 1)]
    assert 200 + LAB_EVERY + LAB_DELAY - 1 <= doubted[-1] < 200 + 10 * LAB_EVERY
    assert (estimates.quality[doubted] == Quality.UNCERTAIN).all()
    assert error(estimates, plant, slice(doubted[-1], None)) < 0.12


def test_a_frozen_sensor_is_trusted_again_after_a_restart_once_the_lab_agrees(rig):
    sensor, plant = rig.start()
    sensor.freeze(True)
    plant.times[200:] += 45 * 86400
    doubted = rows_with(run(sensor, plant, 800), "restarted")
    assert doubted[0] == 200
    assert doubted[-1] < 200 + 10 * LAB_EVERY


def test_an_excluded_period_is_scored_but_never_learned_from(rig):
    times = rig.start()[1].times
    start, end = (datetime.fromtimestamp(times[row], UTC) for row in (100, 300))
    sensor, plant = rig.start(exclude=(Excluded(start=start, end=end),))
    assert np.isfinite(run(sensor, plant, 400).estimate).all()
    learned = np.flatnonzero(has_learned(sensor, times))
    assert learned.tolist() == [*range(0, 100, LAB_EVERY), *range(320, 400, LAB_EVERY)]


# Lab results


def test_a_late_result_joins_the_inputs_at_its_sampling_time(rig, healthy):
    sensor, plant = rig.start()
    run(sensor, plant, 600, with_result(plant, known=plant.times[SAMPLE + 240]))
    entry = entry_at(sensor, plant.times[SAMPLE])
    assert entry.state is LabState.ACCEPTED
    assert entry.estimate == pytest.approx(healthy.estimate[SAMPLE])
    punctual, _ = rig.start()
    run(punctual, plant, 600)
    late, expected = sensor.champion.examples, punctual.champion.examples
    assert not np.array_equal(late.sampled, expected.sampled)
    np.testing.assert_allclose(late.x[late.sampled.argsort()], expected.x, 1e-6)


def test_a_repeated_result_counts_once(rig, healthy):
    sensor, plant = rig.start()
    again = [replace(lab, known=lab.known + 1800) for lab in plant.labs()]
    repeated = run(sensor, plant, 600, plant.labs() * 2 + again)
    assert_same(repeated, healthy)
    assert sensor.status().lab_results == (HISTORY + 600) // LAB_EVERY


def test_a_correction_wins_in_the_model_too(rig, healthy):
    sensor, plant = rig.start()
    right = plant.labs()[SAMPLE // LAB_EVERY]
    labs = [*with_result(plant, value=right.value + 0.1), replace(right, known=plant.times[270])]
    corrected = run(sensor, plant, 600, labs)
    assert np.abs(corrected.estimate - healthy.estimate)[ARRIVAL:270].max() > 1e-3
    assert_same(corrected, healthy, slice(270, None))


def test_a_withdrawn_result_is_as_if_it_had_never_come(rig):
    sensor, plant = rig.start()
    sampled = plant.times[SAMPLE]
    withdrawn = run(sensor, plant, 600, [*plant.labs(), LabResult(sampled, plant.times[270], None)])
    never = run(*rig.start(), 600, [lab for lab in plant.labs() if lab.sampled != sampled])
    assert entry_at(sensor, sampled).state is LabState.WITHDRAWN
    assert_same(withdrawn, never, slice(270, None))


def test_a_mistyped_result_warns_at_once_and_is_not_learned(rig):
    sensor, plant = rig.start()
    sampled = plant.times[SAMPLE]
    estimates = run(sensor, plant, 400, with_result(plant, value=10 * plant.target[SAMPLE]))
    assert rows_with(estimates, "lab_suspect") == [*range(ARRIVAL, ARRIVAL + LAB_EVERY)]
    assert estimates.quality[ARRIVAL] == Quality.UNCERTAIN
    assert entry_at(sensor, sampled).state is LabState.SUSPECT and not has_learned(sensor, sampled)
    assert quality.cost_of_typo(rig, lambda value: 10 * value) < 0.05
    sensor.overrule_lab(sampled, LabState.ACCEPTED)
    assert has_learned(sensor, sampled)


def test_an_excursion_is_learned_once_the_next_result_confirms_it(rig):
    sensor, plant = rig.start()
    plant.target[SAMPLE:] += 1
    estimates = run(sensor, plant, ARRIVAL + 2 * LAB_EVERY)
    assert has_learned(sensor, plant.times[[SAMPLE, SAMPLE + LAB_EVERY]]).all()
    assert (estimates.quality[ARRIVAL:] == Quality.UNCERTAIN).all()


def test_an_extreme_result_that_the_inputs_explain_is_accepted(rig):
    sensor, plant = rig.start()
    before = quality.response(plant.readings)
    plant.readings[SAMPLE - 18 : SAMPLE + 1, :2] += [2.5, -2.5]
    plant.target += quality.response(plant.readings) - before
    run(sensor, plant, 300)
    assert plant.target[SAMPLE] - plant.target[SAMPLE - LAB_EVERY] > 0.8
    assert has_learned(sensor, plant.times[SAMPLE])


def test_a_result_below_a_detection_limit_is_marked_and_not_learned(rig):
    sensor, plant = rig.start()
    run(sensor, plant, 300, with_result(plant, censored=True))
    assert entry_at(sensor, plant.times[SAMPLE]).state is LabState.CENSORED
    assert not has_learned(sensor, plant.times[SAMPLE])


def test_an_analyser_that_holds_its_value_gives_one_result_a_cycle():
    plant = simulate(3, 1000)
    cycles = plant.labs()
    held = [
        replace(lab, sampled=lab.sampled + row * PERIOD, known=lab.known + row * PERIOD)
        for lab in cycles
        for row in range(LAB_EVERY)
    ]
    sensor = blank(SensorSettings(target="purity", inputs=TAGS))
    sensor.load_history(plant.rows[:800], held)
    sensor.score(plant.rows[800:])
    assert [entry.sampled for entry in sensor.lab_entries] == [lab.sampled for lab in cycles]


def test_overdue_results_make_the_estimate_uncertain(rig):
    sensor, plant = rig.start()
    estimates = run(sensor, plant, 500, plant.labs()[:5] + plant.labs()[20:])
    noted, overdue = rows_noting(estimates, "lab_overdue"), rows_with(estimates, "lab_overdue")
    assert noted + overdue == [*range(noted[0], 20 * LAB_EVERY + LAB_DELAY)]
    since = np.array([noted[0], overdue[0]]) - (4 * LAB_EVERY + LAB_DELAY)
    assert since == pytest.approx([3 * LAB_EVERY, 6 * LAB_EVERY], abs=1)
    assert (estimates.quality[overdue] == Quality.UNCERTAIN).all()


@pytest.mark.parametrize("below", [0, 0.4])
def test_an_impossible_estimate_is_limited_and_flagged_if_it_was_far_out(rig, healthy, below):
    highest = float(np.median(healthy.estimate[: LAB_DELAY - 1])) - below
    estimates = run(*rig.start(range=(0.0, highest)), LAB_DELAY)
    assert estimates.estimate.max() == estimates.upper.max() == highest
    noted, flagged = rows_noting(estimates, "limited"), rows_with(estimates, "limited")
    assert sorted(noted + flagged) == np.flatnonzero(estimates.estimate == highest).tolist()
    cut = healthy.estimate - highest
    assert cut[noted].max(initial=0) < 0.1 < cut[flagged].min(initial=1) + 0.03
    assert flagged if below else noted


# Drift


def test_an_unchanged_plant_is_good_and_raises_no_alarm(rig):
    inputs, errors, good = quality.unchanged(rig)
    assert inputs + errors < 0.01 and good > 0.98


@pytest.mark.parametrize("tag", [0, 4])
def test_a_two_sigma_shift_names_its_tag(rig, tag):
    assert quality.rows_to_name_shift(rig, tag) <= 300


def test_a_changed_relation_is_reported_within_ten_results(rig):
    assert quality.results_to_report_change(rig, GAINS * [-1, 1, 1, 1, 1, 1]) <= 10


def test_every_reason_is_documented():
    page = (Path(__file__).parents[2] / "docs/reference/quality.md").read_text(encoding="utf-8")
    documented = re.findall(r"^\| `(\w+)(?::TAG)?` \| (?:bad|uncertain) ", page, re.MULTILINE)
    assert set(documented) == {*Reason, *(fault.name.lower() for fault in Fault if fault)}


# Quality by effect


def test_a_fault_in_a_tag_that_does_not_matter_is_only_noted(rig, healthy):
    sensor, plant = rig.start()
    plant.readings[100:, 4] = plant.readings[99, 4]
    estimates = run(sensor, plant, 400)
    assert rows_noting(estimates, "frozen:level") == [*range(110, 400)]
    assert share_sound(estimates) > 0.97 and sensor.status().faults["level"] is Fault.FROZEN
    widths, usual = (one.upper[110:400] - one.lower[110:400] for one in (estimates, healthy))
    assert np.median(widths / usual) == pytest.approx(1, abs=0.05)


def test_the_interval_widens_to_hold_the_truth_while_a_main_tag_is_filled_in():
    rig = Rig.build(simulate(3, 3000, related=False, phi=0.95), 2000)
    sensor, plant = rig.start()
    plant.readings[100:700, 0] = BAD
    estimates, truth = run(sensor, plant, 1000), plant.target[:1000]
    inside, widths = (
        (estimates.lower <= truth) & (truth <= estimates.upper),
        estimates.upper - estimates.lower,
    )
    assert inside[100:700].mean() > 0.85 and inside[800:].mean() > 0.85
    assert np.median(widths[200:700]) > 2 * np.median(widths[:100])


def test_the_interval_follows_a_target_that_spans_decades():
    plant = simulate(5, 6000, phi=0.95)
    plant.target[:] = 10 ** ((plant.target - plant.target.mean()) / plant.target.std() / 1.5)
    plant.lab_errors *= 2 * plant.target
    sensor, plant = Rig.build(plant, 3000).start()
    estimates, truth = run(sensor, plant, 3000), plant.target + plant.lab_errors
    inside = (estimates.lower <= truth) & (truth <= estimates.upper)
    low, high = (
        test(estimates.estimate, np.quantile(estimates.estimate, q))
        for test, q in ((np.less, 0.2), (np.greater, 0.8))
    )
    widths = estimates.upper - estimates.lower
    assert inside[high].mean() > 0.75 and np.median(widths[high]) > 4 * np.median(widths[low])


def test_a_fault_that_comes_and_goes_does_not_make_the_quality_flicker(rig):
    sensor, plant = rig.start()
    plant.readings[100:200:3, 0] = BAD
    estimates = run(sensor, plant, 300)
    assert np.flatnonzero(estimates.quality).tolist() == [*range(100, 200 + CLEAR_FOR)]
    assert estimates.reasons[100:102] == [("missing:feed",), ("clearing",)]


@pytest.mark.parametrize("seed", range(5))
def test_the_hold_is_the_same_however_rows_are_cut(seed):
    rng = np.random.default_rng(seed)
    raised, near = rng.random((2, 400)) < [[0.05], [0.2]]
    expected, clear = [], CLEAR_FOR + 1
    for up, close in zip(raised, near, strict=True):
        clear = 0 if up or (close and clear <= CLEAR_FOR) else clear + 1
        expected.append(clear <= CLEAR_FOR)
    hold, parts = Hold(), np.split(np.arange(400), np.unique(rng.integers(1, 400, 60)))
    assert np.concatenate([hold.follow(raised[at], near[at]) for at in parts]).tolist() == expected


def test_regular_gaps_are_no_restart_but_a_longer_one_is():
    plant = simulate(6, 3600, phi=0.95)
    plant.times += np.arange(3600) // 200 * 2 * 86400.0
    plant.times[3300:] += 20 * 86400
    sensor, plant = Rig.build(plant, 2100, model="kelm").start()
    estimates = run(sensor, plant, 1400)
    assert rows_with(estimates, "restarted")[0] == rows_with(estimates, "no_past")[0] == 1200
    assert not rows_with(estimates, "lab_overdue")


def test_a_stop_that_is_shorter_than_the_labs_delay_is_no_restart(rig):
    sensor, plant = rig.start()
    slow = [replace(lab, known=lab.sampled + 2 * 86400) for lab in plant.labs()]
    plant.times[4500:] += 1.5 * 86400
    assert not rows_with(run(sensor, plant, 4600, slow[:220]), "restarted")
