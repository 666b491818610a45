"""Readings that come late, or whose clock is wrong."""

import numpy as np
import pytest

from softsensor.sensor.records import LATE
from tests.sensor.gateways import PERIOD, TAGS, Gateways, T, said, together

every_layout = pytest.mark.parametrize("layout", ["rows", "rows spread", "tags", "tags spread"])
by_tag = pytest.mark.parametrize("layout", ["tags", "tags spread"])
every_batch = pytest.mark.parametrize("batch", [1, 7, 5000])


def others(tags):
    return [tag for tag in TAGS if tag not in tags]


def named_or_current(gateways, rows, tags):
    """A reading that is a row old is within the default lateness."""
    words = [gateways.words(tag) for tag in tags]
    return all(own[row] == LATE or abs(own[row] - row) <= 1 for own in words for row in rows)


@by_tag
@every_batch
@pytest.mark.parametrize("lag", [2, 3, 12, 100])
@pytest.mark.parametrize("slow", [[0], [0, 1, 2, 3]])
def test_readings_on_a_slow_link_are_late_at_once_and_reach_the_history(layout, batch, lag, slow):
    late = [[]] * lag + said(range(20, 300 - lag), slow)
    turns = said(range(20)) + together(said(range(20, 300), others(slow)), late)
    turns += said(range(300 - lag, 300), slow) + said(range(300, 330))
    gateways = Gateways(layout).send(turns, batch).end()
    if layout == "tags" or batch != 7:  # between its batches, a partition says nothing at all
        assert named_or_current(gateways, range(21 + lag, 330), slow)
        assert gateways.remembers(range(22, 330))
    assert gateways.scored(range(330), others(slow)) and gateways.scored(range(302, 330))
    assert not gateways.past.rewinds


@by_tag
@every_batch
@pytest.mark.parametrize("off", [-100, -12, -3, 5, 12, 9000])
@pytest.mark.parametrize("wrong", [[0], [0, 1, 3]])
def test_a_gateway_with_a_wrong_clock_is_late_and_the_others_are_not(layout, batch, off, wrong):
    rows = range(20, 300)
    turns = said(range(20)) + together(said(rows, others(wrong)), said(rows, wrong, off))
    gateways = Gateways(layout).send(turns + said(range(300, 330)), batch).end()
    assert gateways.scored(range(330), others(wrong))
    assert named_or_current(gateways, range(24, 300), wrong)
    assert gateways.scored(range(305, 330))


@by_tag
def test_a_gateway_that_comes_back_from_an_outage_with_its_clock_ahead_is_late(layout):
    rows = range(60, 120)
    turns = said(range(20)) + said(range(20, 60), others([0]))
    turns += together(said(rows, others([0])), said(rows, [0], 24))
    gateways = Gateways(layout).send(turns).end()
    assert gateways.scored(range(120), others([0]))
    assert named_or_current(gateways, range(66, 120), [0])


@by_tag
@pytest.mark.parametrize("off", [2, 3, 4])
def test_a_clock_that_is_only_a_few_rows_ahead_is_found_as_the_readings_come(layout, off):
    rows = range(20, 60)
    turns = said(range(20)) + together(said(rows, [0], off), said(rows, others([0])))
    gateways = Gateways(layout).send(turns).end()
    assert gateways.scored(range(60), others([0])) and named_or_current(
        gateways, range(24, 60), [0]
    )


@by_tag
@pytest.mark.parametrize("lag", [2, 3, 12, 100])
@pytest.mark.parametrize("restarts", [False, True])
def test_a_setpoint_that_comes_late_once_ends_up_with_its_value(layout, lag, restarts):
    turns = said([0]) + said(range(1, 130), others([0]))
    turns[110].append((110 - lag, 0, 777))
    words = Gateways(layout).send(turns, restarts=restarts).end().words(0)
    assert {words[row] for row in range(115, 130)} == {777}
    assert lag == 2 or words[110] == LATE


def test_a_setpoint_keeps_its_value_through_repeats_and_older_readings():
    turns = said(range(10)) + said(range(10, 60), others([0]))
    for row in range(10, 30):
        turns[row].append((9, 0, 9))
    turns[30].append((3, 0, 3))
    turns[32].append((4, 0, 4))
    words = Gateways("tags").send(turns).end().words(0)
    assert {words[row] for row in (*range(9, 30), *range(45, 60))} == {9}


def test_a_slow_tag_on_a_slow_link_stays_late_between_its_readings():
    turns = said([0]) + said(range(1, 300), others([0]))
    for row in range(110, 300, 15):
        turns[row].append((row - 100, 0, row - 100))
    words = Gateways("tags").send(turns).end().words(0)
    assert {words[row] for row in range(126, 300)} == {LATE}


def forwarded(way, live, buffered):
    if way == "lump":
        return live[:8] + buffered + live[8:]
    if way == "last":
        return live + buffered
    if way == "newest first":
        return live[:9] + buffered[::-1] + live[9:]
    first, ours, theirs = way
    turns, live = live[:first], live[first:]
    while buffered:
        turns += buffered[:theirs] + live[:ours]
        live, buffered = live[ours:], buffered[theirs:]
    return turns + live


@every_layout
@every_batch
@pytest.mark.parametrize(
    "way", ["lump", "newest first", (8, 1, 1), (1, 1, 1), (8, 1, 5), (8, 5, 5)], ids=str
)
def test_buffered_rows_reach_the_history_however_they_are_sent(layout, batch, way):
    turns = said(range(20)) + forwarded(way, said(range(92, 200)), said(range(20, 92)))
    gateways = Gateways(layout).send(turns, batch).end()
    assert gateways.remembers(range(92)) and gateways.scored(range(180, 200))
    assert sum(not gateways.remembers([row]) for row in range(200)) <= 2 * (layout == "tags spread")


@every_layout
def test_a_stream_that_the_wall_clock_bears_out_is_not_held_up_by_its_buffer(layout):
    gateways = Gateways(layout, live=True)
    gateways.now -= PERIOD
    gateways.send(said(range(20))).now += 72 * PERIOD
    for row in range(92, 110):
        gateways.send(said([row])).live = False
        gateways.send(said(range(20 + 4 * (row - 92), 24 + 4 * (row - 92)))).live = True
        assert gateways.scored(range(92, row - 1))
    assert gateways.end().remembers(range(108)) and not gateways.past.rewinds


@by_tag
@every_batch
def test_one_gateways_buffer_fills_in_its_own_tags(layout, batch):
    turns = said(range(20)) + said(range(20, 92), others([0])) + said(range(92, 100))
    turns += said(range(20, 92), [0]) + said(range(100, 120))
    gateways = Gateways(layout).send(turns, batch).end()
    assert gateways.remembers(range(120)) and not gateways.past.rewinds


@every_layout
@every_batch
def test_rows_that_are_sent_again_change_nothing(layout, batch):
    turns = said(range(100)) + said(range(10, 60)) + said(range(100, 120))
    gateways = Gateways(layout).send(turns, batch).end()
    assert [row for row, _ in gateways.published] == list(range(120))
    assert gateways.scored(range(120))


@every_layout
@every_batch
@pytest.mark.parametrize(
    "count, off, first, history",
    [
        (3, 12, 20, 1000),
        (50, 12, 20, 1000),
        (50, 144, 0, 1000),
        (500, 144, 20, 1000),
        (3, 8640, 0, 0),
        (50, 105_120, 0, 0),
    ],
)
def test_true_rows_are_scored_after_any_stamped_ahead(layout, batch, count, off, first, history):
    back = first + count
    turns = said(range(first)) + said(range(first, back), off=off) + said(range(back, back + 40))
    gateways = Gateways(layout, history).send(turns, batch, restarts=batch == 7).end()
    assert gateways.scored(range(back, back + 40))
    assert gateways.past.kept.times[-1] == T + (back + 39) * PERIOD
    assert gateways.remembers([*range(-history, first), *range(back, back + 40)])


@pytest.mark.parametrize("layout", ["rows", "tags"])
@pytest.mark.parametrize("count, off", [(50, 12), (500, 8640), (5000, 8640)])
def test_rows_stamped_ahead_go_to_their_true_times_if_all_are_still_kept(layout, count, off):
    turns = said(range(20)) + said(range(20, 20 + count), off=off)
    gateways = Gateways(layout).send(turns + said(range(20 + count, 40 + count)), 100).end()
    assert gateways.scored(range(20 + count, 40 + count))
    assert gateways.remembers(range(40 + count if count < 4000 else 20))


def test_an_earlier_outage_is_not_taken_for_the_leap_that_a_buffer_undoes():
    turns = said(range(10)) + said(range(30, 100)) + said(range(112, 120))
    gateways = Gateways().send(turns + said(range(100, 112)) + said(range(120, 130))).end()
    assert gateways.remembers([*range(10), *range(30, 130)])


def test_a_setpoint_that_changed_under_a_wrong_clock_keeps_its_new_value():
    turns = said([0]) + said(range(1, 20), others([0]))
    turns += said(range(20, 30), others([0]), 8640) + said(range(30, 50), others([0]))
    turns[25].append((25 + 8640, 0, 777))
    assert Gateways("tags").send(turns).end().words(0)[30] == 777


@every_layout
@pytest.mark.parametrize("batch", [1, 7])
@pytest.mark.parametrize("off", [-12, -288])
def test_a_clock_that_is_set_back_for_good_is_followed(layout, batch, off):
    gateways = Gateways(layout).send(said(range(20)) + said(range(20, 60), off=off), batch).end()
    assert gateways.scored(range(20, 60), off=off) and not gateways.stuck


@every_layout
def test_a_clock_that_is_set_back_past_most_lab_results_is_reported_and_costs_no_rows(layout):
    gateways = Gateways(layout).send(said(range(20)) + said(range(20, 60), off=-8640)).end()
    assert gateways.stuck and not gateways.merger.has_rows
    assert gateways.remembers(range(-1000, 20))


@every_layout
@pytest.mark.parametrize("seed", range(5))
def test_it_recovers_from_any_mixture_of_wrong_times(layout, seed):
    rng, turns = np.random.default_rng(seed), said(range(20))
    for first in range(20, 420, 40):
        rows, off = range(first, first + int(rng.integers(1, 40))), rng.choice([-30, 4, 30, 8640])
        wrong = TAGS if layout.startswith("rows") or rng.random() < 0.5 else [0]
        turns += together(said(rows, others(wrong)), said(rows, wrong, off))
        turns += said(range(rows.stop, first + 40))
    batch = int(rng.choice([1, 7, 50]))
    gateways = Gateways(layout).send(turns + said(range(420, 500)), batch, batch > 1).end()
    assert gateways.scored(range(460, 500)) and gateways.remembers(range(-1000, -20))
