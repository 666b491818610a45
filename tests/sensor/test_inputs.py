"""Screening by itself, on simulated tags. test_plant_situations.py tries the whole sensor."""

from copy import deepcopy
from dataclasses import fields, replace
from datetime import UTC, datetime
from itertools import pairwise

import numpy as np
import pytest
from scipy.stats import multivariate_normal

from benchmarks.wandering_plant import PERIOD, related_tags, wander
from softsensor.arrays import Rows
from softsensor.formats.storage.codec import pack, unpack
from softsensor.sensor.inputs.imputation import conditional_means
from softsensor.sensor.inputs.influence import Influence
from softsensor.sensor.inputs.profile import InputProfile, learn_profile
from softsensor.sensor.inputs.validation import (
    InputState,
    Screened,
    input_drift,
    screen,
    start_inputs,
)
from softsensor.sensor.records import BAD, SILENT, Fault
from softsensor.sensor.settings import SensorSettings
from softsensor.sensor.words import word_code

pytestmark = pytest.mark.filterwarnings("error")

HISTORY = 3000
UNEVEN = Influence(
    np.array([0.85, 0.15, 0, 0, 0, 0]), np.full(6, 30 * PERIOD), np.ones(6, bool), 20 * PERIOD
)


def setting(values, **more):
    inputs = tuple(f"t{tag}" for tag in range(values.shape[1]))
    return SensorSettings(target="y", inputs=inputs, **more)


def rows_of(values):
    return Rows(PERIOD * np.arange(len(values)), values)


def screened(values, off=(), influence=None, **more):
    """All rows, screened with what the first of them teach."""
    settings, rows = setting(values, **more), rows_of(values)
    profile = learn_profile(rows[:HISTORY], None, None, settings, PERIOD, True)
    return screen(
        rows, profile, replace(start_inputs(settings), off=list(off)), settings, influence=influence
    )


def tags(seed=0, rows=5000, count=6):
    return 50 + related_tags(np.random.default_rng(seed), rows, count, phi=0.98)


def awkward_tags(seed, rows=6000):
    """Healthy tags, each of a kind that a naive check would take for a faulty one."""
    rng = np.random.default_rng(seed)
    slow, row = wander(rng, rows, 8, 0.98), np.arange(rows)
    on = row % 700 < 560
    columns = [
        50 + slow[:, 0],
        np.full(rows, 7.5),  # constant
        np.zeros(rows),
        on * 1.0,  # a switch
        np.round(20 + 2 * slow[:, 1]),  # coarse
        np.repeat(rng.uniform(80, 90, rows // 400), 400),  # a setpoint
        np.interp(
            row, np.cumsum(np.tile([350, 50], 15)), np.repeat(rng.uniform(5, 6, 16), 2)[1:-1]
        ),
        np.clip(60 + 30 * slow[:, 2], 0, 100),  # a valve that saturates
        on * (500 + slow[:, 3]),  # a flow that is shut off
        ~on * 500 + 0.01 * rng.normal(size=rows),  # a standby pump
        np.repeat(slow[::15, 4], 15),  # scanned slowly
        np.exp(slow[:, 5]) + rng.standard_t(3, rows),  # skewed, with heavy-tailed noise
    ]
    return np.column_stack(columns)


def on_change(values):
    sparse = values.copy()
    sparse[1:][values[1:] == values[:-1]] = SILENT
    return sparse


def spoil(values, rng, faults):
    """Strew faults of every kind over the rows."""
    values = values.copy()
    for _ in range(faults):
        tag, start = rng.integers(values.shape[1]), rng.integers(len(values))
        part = slice(start, start + rng.choice([1, 1, 2, 3, 5, 40]))
        now = values[start, tag]
        values[part, tag] = rng.choice([BAD, SILENT, -9999, 0, 1e308, now, now + 6, now - 9])
    return values


@pytest.mark.parametrize("seed", range(6))
def test_batches_and_checkpoints_do_not_matter(seed):
    rng = np.random.default_rng(seed)
    values = spoil(np.hstack([tags(seed, 6000), awkward_tags(seed)]), rng, 900)
    running = {"tag": "t9", "above": 0.5, "settle": "7min"} if seed % 2 else None
    settings = setting(values, running=running)
    rows = Rows(np.cumsum(rng.choice([30.0, 60, 9000], 6000, p=[0.2, 0.79, 0.01])), values)
    profile = learn_profile(rows[:HISTORY], None, None, settings, PERIOD, True)
    profile = unpack(pack(profile), InputProfile)
    at_once, state, parts = (
        replace(start_inputs(settings), off=["t2"]),
        replace(start_inputs(settings), off=["t2"]),
        [],
    )
    influence = Influence(np.full(18, 1 / 18), rng.uniform(0, 900, 18), np.ones(18, bool), 600.0)
    whole = screen(rows, profile, at_once, settings, influence=influence)
    cuts = [0, 0, *np.cumsum(rng.choice([1, 1, 1, 2, 3, 9, 200], 150)).clip(0, 6000), 6000]
    for start, end in pairwise(cuts):
        parts.append(screen(rows[start:end], profile, state, settings, influence=influence))
        state = unpack(pack(state), InputState)
    assert set(np.unique(whole.faults)) == set(Fault)
    assert np.isfinite(whole.values).all()
    for field in fields(Screened):
        joined = np.concatenate([getattr(part, field.name) for part in parts])
        np.testing.assert_allclose(
            joined, getattr(whole, field.name), 1e-9, 1e-9, err_msg=field.name
        )
    np.testing.assert_allclose(input_drift(profile, state), input_drift(profile, at_once), 0, 1e-6)


@pytest.mark.parametrize("seed", range(5))
def test_healthy_but_awkward_tags_raise_no_faults(seed):
    result = screened(awkward_tags(seed))
    assert (result.faults > 0).mean(axis=0).max() < 0.005
    assert result.unfamiliar.any(axis=1).mean() < 0.05


def test_reporting_on_change_gives_the_dense_result():
    dense = awkward_tags(0)
    dense[4000:4100, 0] = dense[4000, 0]
    full, sparse = screened(dense), screened(on_change(dense))
    np.testing.assert_array_equal(sparse.values, full.values)
    np.testing.assert_array_equal(sparse.unfamiliar, full.unfamiliar)
    np.testing.assert_array_equal(sparse.faults > 0, full.faults > 0)
    assert (full.faults[4011:4100, 0] == Fault.FROZEN).all()
    assert (sparse.faults[4011:4100, 0] == Fault.STALE).all()


def test_rows_may_be_absent_when_nothing_changes():
    values = np.round(2 * wander(np.random.default_rng(0), 40_000, 2, 0.999))
    sparse, settings = on_change(values), setting(values)
    kept = np.isfinite(sparse).any(axis=1)
    rows = Rows(rows_of(values).times[kept], sparse[kept])
    dense = learn_profile(rows_of(values), None, None, settings, PERIOD, True)
    profile = learn_profile(rows, None, None, settings, PERIOD, True)
    np.testing.assert_allclose(profile.limits.flat, dense.limits.flat, 0.1)


@pytest.mark.parametrize("dirty", [False, True])
@pytest.mark.parametrize(
    ("reading", "expected"),
    [
        (lambda now: BAD, [Fault.MISSING] * 30),
        (lambda now: -9999, [Fault.RANGE] * 30),
        (lambda now: now, [Fault.NONE] * 10 + [Fault.FROZEN] * 20),
        (lambda now: SILENT, [Fault.NONE] * 10 + [Fault.STALE] * 20),
        (lambda now: now - 6, [Fault.SPIKE] * 11 + [Fault.FROZEN] * 19),
    ],
)
def test_faults_are_found_in_time_even_after_a_faulty_history(reading, expected, dirty):
    healthy = tags()
    values, rng = healthy.copy(), np.random.default_rng(1)
    if dirty:
        values[rng.integers(0, HISTORY, 60), 2] = -9999
        values[rng.integers(0, HISTORY, 30), 2] += 12
        values[500:800, 2], values[1500:1700, 2], values[2000:2100] = values[500, 2], 0, BAD
    values[4000:4030, 2] = reading(values[3999, 2])
    result = screened(values)
    assert result.faults[4000:4030, 2].tolist() == expected
    assert not result.faults[4033:].any() and not result.faults[HISTORY:4000].any()
    assert np.abs(result.values - healthy)[HISTORY:].max() < 1.5


@pytest.mark.parametrize("length", [1, 2, 3])
def test_a_spike_is_bridged_and_the_return_is_believed(length):
    healthy = tags()
    values = healthy.copy()
    values[4000 : 4000 + length, 1] += 4
    result = screened(values)
    assert np.flatnonzero(result.faults.any(axis=1)).tolist() == [*range(4000, 4000 + length)]
    assert np.abs(result.values - healthy).max() < 0.7


def test_a_step_is_accepted_once_it_persists():
    values = tags()
    values[4000:4500, 1] += 12  # the way back to its familiar range needs no proof
    result = screened(values)
    assert np.flatnonzero(result.faults.any(axis=1)).tolist() == [4000, 4001, 4002]
    np.testing.assert_array_equal(result.values[4003:], values[4003:])


def test_a_jump_that_correlated_tags_share_is_real():
    values = tags()
    values[:, 1] = values[:, 0] + 0.05 * np.random.default_rng(1).normal(size=len(values))
    values[4000, :2] += 3
    values[4500, 0] += 3
    assert np.argwhere(screened(values).faults).tolist() == [[4500, 0]]


def test_a_tag_that_is_known_to_step_is_flagged_but_used():
    values = tags()
    values[:, 0] += 6 * (np.arange(len(values)) // 400 % 2)
    result = screened(values)
    assert not result.faults.any()
    assert result.unfamiliar[4000:4004, 0].tolist() == [True, True, True, False]


def test_the_users_range_wins_both_ways():
    values = tags()
    values[4000:, 0] += 500
    values[4000:4010, 1] = 55.5
    result = screened(values, tags={"t0": {"range": (0, 1000)}, "t1": {"range": (40, 55)}})
    assert screened(values).faults[-1, 0] == Fault.RANGE
    assert not result.faults[4003:, 0].any()
    assert (result.faults[4000:4010, 1] == Fault.RANGE).all()


def test_filling_agrees_with_the_gaussian_density():
    rng = np.random.default_rng(0)
    covariance = np.corrcoef(related_tags(rng, 500, 5, 0.5).T)
    z, gaps = rng.normal(size=(20, 5)), rng.random((20, 5)) < 0.4
    trust = rng.random((20, 5)) * (rng.random((20, 5)) < 0.5)
    gaps[:, 0] = False
    filled, variances = conditional_means(z, gaps, trust, np.linalg.inv(covariance))
    assert ((variances > 0) == gaps).all()
    for row in np.flatnonzero(~trust.any(axis=1, where=gaps)):
        m, o = gaps[row], ~gaps[row]
        left = covariance[m][:, m] - covariance[m][:, o] @ np.linalg.solve(
            covariance[o][:, o], covariance[o][:, m]
        )
        np.testing.assert_allclose(variances[row, m], left.diagonal())
    np.testing.assert_array_equal(filled[~gaps], z[~gaps])
    for row, tag in np.argwhere(gaps):
        tries = filled[row] + np.outer([-1e-3, 0, 1e-3], np.eye(5)[tag])
        rho = trust[row, tag]
        held = -((z[row, tag] - rho * tries[:, tag]) ** 2) / (2 * (1 - rho**2))
        assert np.argmax(multivariate_normal(cov=covariance).logpdf(tries) + held) == 1


def test_a_tag_that_is_off_is_filled_from_the_others():
    healthy = tags(count=10)
    values = healthy.copy()
    values[HISTORY:, 3] += 3
    result = screened(values, off=["t3"])
    assert (result.faults[:, 3] == Fault.OFF).all() and not result.lost.any()
    assert np.std(result.values[HISTORY:, 3] - healthy[HISTORY:, 3]) < 0.6 * healthy[:, 3].std()


def test_tags_that_never_reported_do_not_sink_the_rest():
    values = tags()
    values[:, 2:] = SILENT
    result = screened(values)
    assert (result.faults[:, 2:] == Fault.MISSING).all() and not result.lost.any()
    assert np.isfinite(result.values).all()


@pytest.mark.parametrize(
    ("gone", "lost"), [([0], False), ([2, 3, 4, 5], False), ([0, 1], True), (range(6), True)]
)
def test_importance_decides_when_too_much_is_lost(gone, lost):
    values = tags()
    values[4000:, gone] = BAD
    result = screened(values, influence=UNEVEN)
    assert result.lost.tolist() == [False] * 4000 + [lost] * 1000


@pytest.mark.parametrize(
    ("tag", "gap", "rows"), [(0, 3, 0), (0, 10, 40), (1, 200, 70), (2, 200, 0)]
)
def test_a_tag_that_matters_recovers_once_its_filled_values_have_passed(tag, gap, rows):
    values = tags()
    values[4000 - gap : 4000, tag] = BAD
    recovering = screened(values, influence=UNEVEN).recovering
    assert np.argwhere(recovering).tolist() == [[4000 + row, tag] for row in range(rows)]


def test_a_broken_relation_is_unfamiliar_and_names_its_tag():
    values = tags(count=10)
    values[:, 4] = (
        values[:, :4].mean(axis=1) + 0.05 * wander(np.random.default_rng(1), 5000, 1, 0.9)[:, 0]
    )
    values[4000:, 4] += np.minimum(np.arange(1000) / 100, 4)
    result = screened(values)
    assert not result.faults.any() and result.unfamiliar[:4000].mean() < 0.002
    assert result.unfamiliar[4400:, 4].all()
    assert np.delete(result.unfamiliar[4400:], 4, axis=1).mean() < 0.05


@pytest.mark.parametrize("stops", [[4000], [1000, 4000]])
def test_a_stop_raises_no_fault_and_no_drift(stops):
    values = tags()
    for stop in stops:
        values[stop : stop + 300] = 0
        values[stop + 100, 0] = BAD  # the running tag drops out, which is no start
        values[stop + 300 : stop + 310] *= np.linspace(0.5, 1, 10)[:, None]
    settings = setting(values, running={"tag": "t0", "above": 10, "settle": "10min"})
    rows, state = rows_of(values), start_inputs(settings)
    profile = learn_profile(rows[:HISTORY], None, None, settings, PERIOD, True)
    during = screen(rows[:4200], profile, state, settings)
    assert np.isnan(input_drift(profile, state)).all()
    assert during.values.min() > 40
    after = screen(rows[4200:4400], profile, state, settings)
    assert after.down.tolist() == [True] * 110 + [False] * 90
    assert not after.faults.any() and not after.unfamiliar.any()
    assert input_drift(profile, state).max() < 1


def test_the_running_tag_need_not_be_an_input():
    values = tags()
    values[4000:4100, 5] = 99
    settings = setting(values[:, :5], running={"tag": "t5", "below": 90})
    result = screen(rows_of(on_change(values)), None, start_inputs(settings), settings)
    assert np.flatnonzero(result.down).tolist() == [*range(4000, 4100)]
    assert result.values.shape == (5000, 5)


def test_an_excluded_period_teaches_nothing():
    values, other = tags(), tags()
    other[1000:2001] += 5 * np.random.default_rng(1).normal(size=(1001, 6))
    start, end = (datetime.fromtimestamp(row * PERIOD, UTC) for row in (1000, 2000))
    values[4000, 0] = other[4000, 0] = values[4000, 0] + 4
    clean, spoiled = (screened(v, exclude=[{"start": start, "end": end}]) for v in (values, other))
    assert spoiled.faults[4000, 0] == Fault.SPIKE
    np.testing.assert_allclose(spoiled.values[2100:], clean.values[2100:], atol=0.01)


@pytest.mark.parametrize("reading", [51.0, 0.0, BAD, SILENT])
def test_relearning_does_not_take_a_long_fault_for_normal(reading):
    values = tags(rows=9000)
    values[4000:, 0] = reading
    settings, rows = setting(values), rows_of(values)
    profile = learn_profile(rows[:HISTORY], None, None, settings, PERIOD, True)
    state = start_inputs(settings)
    cleaned = Rows(rows.times[:8900], screen(rows[:8900], profile, state, settings).values)
    for start in (3000, 4500):
        profile = learn_profile(rows[start:8900], cleaned, profile, settings, PERIOD, True)
        assert screen(rows[8900:], profile, deepcopy(state), settings).faults[:, 0].all()


def test_relearning_accepts_a_far_level_that_has_lasted():
    values = tags(rows=8000)
    values[4000:, 0] += 100
    settings, rows = setting(values), rows_of(values)
    first = learn_profile(rows[:HISTORY], None, None, settings, PERIOD, True)
    second = learn_profile(rows[1000:5000], None, first, settings, PERIOD, True)
    for profile, fault in ((first, Fault.RANGE), (second, Fault.NONE)):
        faults = screen(rows[5000:], profile, start_inputs(settings), settings).faults
        assert (faults[:, 0] == fault).all()


def test_merged_old_rows_do_not_make_noise_unfamiliar():
    values = tags(rows=60_000) + np.random.default_rng(1).normal(size=(60_000, 6))
    settings, rows = setting(values), rows_of(values)
    times = np.append(rows.times[15:54_400:16], rows.times[54_400:55_000])
    merged = np.vstack([values[:54_400].reshape(-1, 16, 6).mean(axis=1), values[54_400:55_000]])
    profile = learn_profile(rows[51_000:55_000], Rows(times, merged), None, settings, PERIOD, True)
    result = screen(rows[55_000:], profile, start_inputs(settings), settings)
    assert result.unfamiliar.any(axis=1).mean() < 0.002


def test_rows_without_times_are_judged_one_by_one():
    values = tags()[np.random.default_rng(1).permutation(5000)]
    values[:, 0] = np.sort(values[:, 0].round())
    values[4000, 1], values[4001, 2] = SILENT, 1e6
    settings, rows = setting(values), Rows(np.arange(5000.0), values)
    profile = learn_profile(rows, None, None, settings, 1.0, False)
    result = screen(rows, profile, start_inputs(settings), settings)
    assert np.argwhere(result.faults).tolist() == [[4000, 1], [4001, 2]]
    alone = screen(rows[4000:4001], profile, start_inputs(settings), settings)
    np.testing.assert_allclose(alone.values[0], result.values[4000])


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("length", [0, 1, 2, 25])
@pytest.mark.parametrize("reading", [None, 0.0, 5.0, BAD, SILENT, 1e308])
def test_any_history_gives_a_profile(count, length, reading):
    values = tags(rows=200, count=count)
    if reading is not None:
        values[:length] = reading
    settings, rows = setting(values), rows_of(values)
    profile = learn_profile(rows[:length], None, None, settings, PERIOD, True)
    state = start_inputs(settings)
    assert np.isfinite(screen(rows, profile, state, settings).values).all()
    assert not np.isinf(input_drift(profile, state)).any()


@pytest.mark.parametrize("degrees", [2.5, 3, 4])
def test_heavy_tailed_noise_is_no_spike_but_a_reading_far_beyond_it_is(degrees):
    values = tags(rows=9000)
    noise = np.random.default_rng(0).standard_t(degrees, values.shape)
    values += 0.3 * noise
    assert (screened(values).faults[HISTORY:] > 0).mean() < 0.001
    values[5000, 2] += 60
    assert screened(values).faults[5000, 2]


@pytest.mark.parametrize("grades", [1, 4])
def test_a_garbled_row_gives_way_to_the_last_of_its_grade(grades):
    grade = np.arange(5000) % grades
    healthy = tags(count=12) + np.outer(grade, np.arange(12) - 6)
    values = np.column_stack(
        [healthy + 10 * np.arange(12), np.array([*map(word_code, "abcd")])[grade]]
    )
    sound = values.copy()
    values[4000, :12] = values[4000, np.random.default_rng(0).permutation(12)]
    result = screened(values)
    assert np.flatnonzero(result.faults.any(axis=1)).tolist() == [4000]
    assert np.abs(result.values - sound).max() < 1
