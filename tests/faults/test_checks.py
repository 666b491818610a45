"""Each check of the fault script fails when what it looks for has happened."""

from dataclasses import replace
from datetime import UTC, datetime

import pytest
from msgspec import structs

from tests.faults.scenarios.findings import every_lab, every_row, refusal, undisturbed
from tests.faults.scenarios.kills import Life, only_since_checkpoint
from tests.faults.scenarios.plant import furnace
from tests.faults.scenarios.rig import Estimate
from tests.faults.scenarios.year import levels_off


@pytest.fixture(scope="module")
def plant():
    return furnace(60, quick=True)


@pytest.fixture
def estimates(plant):
    """Row i was sent at wall-clock time i."""
    right = plant.undisturbed(60)
    return [
        Estimate("s", "estimate", datetime.fromtimestamp(time, UTC), *numbers, "good", (), 1, row)
        for row, (time, *numbers) in enumerate(
            zip(right.times, right.estimate, right.lower, right.upper, strict=True)
        )
    ]


def test_a_lost_empty_or_stray_estimate(plant, estimates):
    times = plant.rows.times
    assert every_row(times, estimates + estimates[:3]).met
    assert not every_row(times, estimates[:30] + estimates[31:]).met
    assert not every_row(times, [structs.replace(estimates[0], estimate=None), *estimates[1:]]).met
    assert not every_row(times[1:], estimates).met
    assert not every_row(times[:0], []).met


@pytest.mark.parametrize("field", ["estimate", "lower", "upper"])
def test_a_changed_number(plant, estimates, field):
    assert undisturbed(estimates, plant).met
    for value in (getattr(estimates[9], field) + 2 * plant.same, None):
        changed = structs.replace(estimates[9], **{field: value})
        assert not undisturbed([*estimates, changed], plant).met


def test_a_repeat_of_what_was_checkpointed(plant, estimates):
    lives = [Life(-1, {"s": 0}), Life(100, {"s": plant.rows.times[49]})]
    again = [structs.replace(estimate, sent=101) for estimate in estimates]
    assert only_since_checkpoint(estimates + again[50:], lives).met
    assert not only_since_checkpoint(estimates + again[49:], lives).met
    assert not only_since_checkpoint(estimates + again[50:] + again[-1:], lives).met


def test_a_lost_changed_or_doubled_lab_result(plant):
    sensor, labs = plant.sensor(), plant.known_by(60)
    sensor.score(plant.rows)
    assert every_lab(labs, sensor).met
    assert not every_lab([*labs, replace(labs[-1], sampled=labs[-1].sampled + 1)], sensor).met
    assert not every_lab([*labs[:-1], replace(labs[-1], value=0.0)], sensor).met
    predictor = sensor.champion.blend
    predictor.learn(predictor.examples[-1:])
    assert not every_lab(labs, sensor).met


def test_steady_growth():
    assert levels_off("Disk", [min(day, 150) for day in range(365)]).met
    assert not levels_off("Disk", [100 + day for day in range(365)]).met


def test_an_unclear_refusal():
    assert refusal("", 1, "Error: it is too large", "too large").met
    assert not refusal("", 0, "Error: it is too large", "too large").met
    assert not refusal("", 1, "Error: something else", "too large").met
    assert not refusal("", 1, "Traceback\nMemoryError: too large", "too large").met
