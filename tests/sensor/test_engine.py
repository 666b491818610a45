from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest

from softsensor.arrays import Rows
from softsensor.errors import SoftSensorError
from softsensor.formats.storage.codec import pack
from softsensor.sensor.engine import Engine
from softsensor.sensor.history.rows import GAP
from softsensor.sensor.records import Estimates, LabResult, LabState, Quality
from softsensor.sensor.settings import Capacity
from softsensor.sensor.status import explain
from tests.sensors import blank, furnace_events, furnace_settings, play, restarted, trained


def assert_same(a, b):
    for name in ("times", "valid_until", "estimate", "lower", "upper", "quality", "model"):
        np.testing.assert_allclose(getattr(a, name), getattr(b, name), rtol=0, atol=1e-5)
    assert a.reasons == b.reasons


@pytest.mark.parametrize("seed", range(2))
def test_batches_do_not_matter(new_sensor, furnace, seed):
    small = Capacity(history_cells=8 * 3000)  # so that rows are merged on the way
    rows, labs = furnace
    whole, cut = new_sensor(small), new_sensor(small)
    whole.add_labs(labs)
    parts, waiting = [], list(labs)
    cuts = np.sort(np.random.default_rng(seed).choice(len(rows), 60, replace=False))
    for start, end in pairwise(np.unique([0, 1, 2, *cuts, len(rows)])):
        cut.add_labs([lab for lab in waiting if lab.known <= rows.times[end - 1]])
        waiting = [lab for lab in waiting if lab.known > rows.times[end - 1]]
        parts.append(cut.score(rows[start:end]).estimates)
    assert_same(whole.score(rows).estimates, Estimates.join(parts))
    assert np.diff(whole.history_rows.times).max() > whole.period


def test_a_lab_result_acts_from_when_it_is_known(new_sensor, furnace):
    rows, labs = furnace[0][:200], furnace[1]
    changed = next(lab for lab in labs if lab.sampled > rows.times[100])
    results = []
    for shift in (0, 0.03):
        sensor = new_sensor()
        sensor.add_labs([replace(x, value=x.value + shift) if x is changed else x for x in labs])
        results.append(sensor.score(rows).estimates.estimate)
    first = np.flatnonzero(results[0] != results[1])[0]
    assert first == rows.times.searchsorted(changed.known)


def test_a_restored_sensor_goes_on_as_if_nothing_happened(new_sensor, furnace):
    rows, labs = furnace
    sensor = new_sensor()
    sensor.add_labs(labs)
    for start, end in pairwise([0, 150, 400, 4300]):
        (play if end < 1000 else Engine.score)(sensor, rows[start:end])
    restored = restarted(sensor.snapshot())
    assert restored.status() == sensor.status()
    assert restored.lab_entries == sensor.lab_entries
    assert_same(restored.score(rows[4300:4800]).estimates, sensor.score(rows[4300:4800]).estimates)


def test_neither_a_restart_nor_a_withdrawal_takes_features_from_merged_rows(new_sensor, furnace):
    (rows, labs), sensor = furnace, new_sensor(Capacity(history_cells=8 * 1000))
    sensor.add_labs(labs)
    sensor.score(rows[:4300])
    assert sensor.snapshot().rows.merged.max() > 1
    restored, learned = restarted(sensor.snapshot()), sensor.champion.examples
    assert_same(restored.score(rows[4300:4400]).estimates, sensor.score(rows[4300:4400]).estimates)
    sensor.overrule_lab(learned.sampled[0], LabState.WITHDRAWN)
    np.testing.assert_array_equal(sensor.champion.examples.x[: len(learned) - 1], learned.x[1:])


def test_reading_changes_nothing_and_a_snapshot_stays_as_it_was_taken(new_sensor, furnace):
    sensor, (rows, labs) = new_sensor(Capacity(history_cells=8 * 3000)), furnace
    sensor.add_labs(labs)
    sensor.score(rows[:300])
    snapshot = sensor.snapshot()
    taken = pack(snapshot)
    assert sensor.due and sensor.status() and sensor.lab_entries and sensor.history_rows
    explain(snapshot, sensor.champion, sensor.time)
    assert pack(sensor.snapshot()) == taken
    for each in (sensor, Engine(snapshot)):
        play(each, rows[300:310])
        each.score(rows[310:4500])
        each.switch_tag("oxygen", on=False)
        each.freeze(True)
    assert pack(snapshot) == taken


def test_events_tell_of_every_estimate_and_change_in_the_ledger(new_sensor, furnace):
    sensor, (rows, labs) = new_sensor(), furnace
    told = {entry.sampled: entry for entry in sensor.lab_entries}
    events = sensor.add_labs(labs)
    events += sensor.score(rows[:300])
    events += sensor.overrule_lab(sensor.lab_entries[-4].sampled, LabState.WITHDRAWN)
    assert list((told | {e.sampled: e for e in events.labs}).values()) == sensor.lab_entries
    assert events.estimates.times.tolist() == rows.times[:300].tolist()


def test_old_and_repeated_rows_are_dropped(new_sensor, furnace):
    sensor, rows = new_sensor(), furnace[0]
    order = [0, 1, 1, 0, 3, 2, 4]
    estimates = sensor.score(Rows(rows.times[order], rows.values[order])).estimates
    assert estimates.times.tolist() == rows.times[[0, 1, 3, 4]].tolist()
    assert len(sensor.score(rows[:5]).estimates) == 0


def test_intervals_cover_nine_in_ten(new_sensor, furnace):
    sensor = new_sensor()
    sensor.add_labs(furnace[1])
    sensor.score(furnace[0])
    covered = [entry.covered for entry in sensor.lab_entries if entry.estimate is not None]
    assert len(covered) > 400
    assert 0.87 <= np.mean(covered) <= 0.93


def test_without_history_it_collects_and_says_so():
    rows, labs = furnace_events(440)
    sensor = blank(furnace_settings())
    sensor.add_labs(labs)
    estimates, decisions = play(sensor, rows)
    collecting = estimates.model == 0
    assert collecting.sum() == rows.times.searchsorted(sorted(x.known for x in labs)[29]) + 1
    assert {estimates.reasons[i] for i in np.flatnonzero(collecting)} == {("collecting",)}
    assert (estimates.quality[collecting] == Quality.BAD).all()
    assert np.isnan(estimates.estimate[collecting]).all()
    assert np.isfinite(estimates.estimate[~collecting]).all()
    assert decisions[0].trigger == "first"


def test_while_it_collects_its_period_follows_the_latest_rows():
    sensor, times = blank(furnace_settings()), np.cumsum([10.0] * 400 + [300.0] * 200)
    sensor.score(Rows(1.7e9 + times, np.ones((600, 8))))
    assert sensor.period == 300


def test_the_checks_follow_the_plant_while_it_collects():
    """The first block of fast rows shows little of what the tags go on to do."""
    rng, times = np.random.default_rng(0), 1.7e9 + np.arange(60_000.0)
    swing = 1 - np.cos(np.outer(times - times[0], [1 / 9000, 1 / 7000]))
    values = 10 * swing**2 + rng.normal(0, 0.02, swing.shape)
    results = values[::1500] @ [0.3, -0.1] + rng.normal(0, 0.05, 40)
    sensor = blank(furnace_settings(inputs=("feed", "steam")))
    sensor.add_labs([*map(LabResult, times[::1500], times[::1500] + 60, results)])
    estimates, decisions = play(sensor, Rows(times, values))
    assert decisions[0].trigger == "first"
    first = np.flatnonzero(estimates.model == 1)
    assert not any(":" in reason for row in first for reason in estimates.reasons[row])


def test_a_history_that_is_coarser_than_the_period_keeps_its_lab_results():
    rows, labs = furnace_events(600)
    sensor = blank(furnace_settings(period="10s"))
    sensor.load_history(rows, [replace(lab, sampled=lab.sampled + 200) for lab in labs[1:]])
    assert {entry.state for entry in sensor.lab_entries} == {LabState.ACCEPTED}


def test_a_sample_in_a_gap_in_the_rows_is_unusable():
    rows, labs = furnace_events(600)
    kept = np.r_[:300, 360:600]
    sensor = blank(furnace_settings())
    sensor.load_history(Rows(rows.times[kept], rows.values[kept]), labs)
    unusable = [entry.sampled for entry in sensor.lab_entries if entry.state is LabState.UNUSABLE]
    start, end = rows.times[[299 + GAP, 360]]
    assert unusable == [lab.sampled for lab in labs if start < lab.sampled < end] != []


def test_no_result_is_known_before_its_sample(new_sensor):
    sensor = new_sensor()
    sensor.add_labs([LabResult(sensor.time - 1, -np.inf, 0.5)])
    assert sensor.lab_entries[-1].known == sensor.time - 1


def test_too_few_lab_results_are_named():
    with pytest.raises(SoftSensorError, match=r"'silicon'.* 10 usable.* 30 are needed"):
        rows, labs = furnace_events(200)
        trained(furnace_settings(), rows, labs[:10])


def test_a_mistyped_result_in_the_history_is_not_learned():
    rows, labs = furnace_events(600)
    labs[20] = replace(labs[20], value=labs[20].value * 10)
    sensor = trained(furnace_settings(), rows, labs)
    suspects = [e.sampled for e in sensor.lab_entries if e.state is LabState.SUSPECT]
    assert suspects == [labs[20].sampled]
    assert labs[20].sampled not in sensor.champion.examples.sampled


def test_equal_targets_in_a_table_without_times_all_count():
    sensor = blank(furnace_settings(), timed=False)
    rows = Rows(np.arange(90.0), np.random.default_rng(0).random((90, 8)))
    sensor.load_history(rows, [LabResult(time, time, time // 10) for time in rows.times.tolist()])
    assert len(sensor.lab_entries) == 90


def test_the_window_stays_bounded(new_sensor, furnace):
    sensor = new_sensor(retrain={"window": "3d"})  # 72 results
    sensor.add_labs(furnace[1])
    sensor.score(furnace[0][:2500])
    assert 72 <= len(sensor.champion.examples) <= 81
    assert sensor.champion.examples.sampled.min() > sensor.time - 3.5 * 86400


def test_no_window_is_longer_than_the_limit(new_sensor):
    sensor = new_sensor(Capacity(window=50), retrain={"window": "1000w"})
    sensor.overrule_lab(sensor.lab_entries[0].sampled, LabState.WITHDRAWN)
    assert len(sensor.champion.examples) == 50


def test_explain_gives_the_row_of_an_estimate_and_its_causes(new_sensor, furnace):
    sensor, rows = new_sensor(), furnace[0][:100]
    sensor.add_labs(furnace[1])
    sensor.switch_tag("top_pressure", on=False)
    sensor.score(rows)
    told = explain(sensor.snapshot(), sensor.champion, rows.times[60] + 1)
    assert told.time == rows.times[60]
    assert [i.tag for i in told.inputs if i.fault] == ["top_pressure"]
    assert told.last_lab.sampled == max(x.sampled for x in furnace[1] if x.known <= told.time)
    assert max(told.inputs, key=lambda i: abs(i.contribution)).tag != "cooling_water"
