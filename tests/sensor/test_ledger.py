import numpy as np
import pytest

from softsensor.sensor.history.ledger import Ledger, additions
from softsensor.sensor.history.outliers import OutlierTest, outliers
from softsensor.sensor.records import LabEntry, LabState


def filed(values, estimate=None, period=1):
    ledger, test = Ledger(), OutlierTest.of(0.35, np.array([0.0, 1.0]), (-np.inf, np.inf))
    bounds = (None, None) if estimate is None else (estimate - 0.1, estimate + 0.1)
    for time, value in enumerate(values):
        entry = LabEntry(time, time, value, LabState.ACCEPTED, estimate, *bounds)
        ledger.enter(entry, test, period)
    return ledger


@pytest.mark.parametrize("period", [1, 0.1])
@pytest.mark.parametrize("cycle", [2, 5, 40])
def test_a_held_analyser_value_counts_once_a_cycle(cycle, period):
    values = np.random.default_rng(0).random(50)
    ledger = filed(np.repeat(values, cycle)[cycle - 1 :].tolist(), period=period)
    assert [entry.value for entry in ledger.entries] == values.tolist()


def test_a_lab_with_few_decimals_may_repeat_itself():
    values = np.random.default_rng(0).choice([0.4, 0.5, 0.6], 500).tolist()
    assert len(filed(values).entries) >= 490


def test_a_lab_that_finds_the_same_few_values_for_long_stretches_is_no_analyser():
    values = np.repeat([0.0, 0.1, 0.2, 0.1] * 15, 5).tolist()
    assert len(filed(values, period=0.1).entries) >= 0.9 * len(values)


@pytest.mark.parametrize(
    ("values", "suspects"),
    [
        ([0.5, 4.8, 0.51, 0.49], [4.8]),
        ([0.5, 0.048, 0.51, 0.62], [0.048]),
        ([0.5, 1.1, 1.2], []),
        ([0.5, 1.1, 0.52, 1.0], []),
        ([0.5, 1.1, 1.2, 11.0], [11.0]),
        ([0.5, -9999, 0.5, -9999], [-9999, -9999]),
        ([0.5, 4.8, 9999, 0.5], [4.8, 9999]),
        ([0.5, 1.0, 0.0, 0.5], [1.0, 0.0]),
    ],
)
def test_a_surprising_result_needs_a_second_like_it(values, suspects):
    entries = filed(values, estimate=0.5).entries
    assert [entry.value for entry in entries if entry.state is LabState.SUSPECT] == suspects


def test_without_an_estimate_a_result_is_judged_by_the_others():
    states = [entry.state for entry in filed([0.5, 1.4, 48.0]).entries]
    assert states == [LabState.ACCEPTED, LabState.ACCEPTED, LabState.SUSPECT]


def test_outliers_in_a_history():
    values = np.random.default_rng(0).normal(0.5, 0.1, 200)
    values[[20, 60, 61, 100, 101]] = 4.8, -9999, -9999, 1.5, 1.6
    assert np.flatnonzero(outliers(values)).tolist() == [20, 60, 61, 100, 101]


def test_changes_tell_additions_from_corrections():
    ledger = filed([0.1, 0.2])

    def enter(sampled, value):
        entry = LabEntry(sampled, 9, value, LabState.ACCEPTED)
        return additions(ledger.enter(entry, OutlierTest(), None))

    assert [entry.value for entry in enter(2, 0.3)] == [0.3]
    assert enter(1, 0.2) == []
    assert enter(1, 0.25) is None
    assert ledger.counts.total() == 3
