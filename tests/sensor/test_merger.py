from math import inf

import numpy as np
import pytest

from softsensor.formats.storage.codec import pack, unpack
from softsensor.sensor.alignment.merger import Merger
from softsensor.sensor.alignment.readings import Readings
from softsensor.sensor.alignment.state import MergerState
from softsensor.sensor.records import LabResult
from tests.sensor.gateways import Remembered

T = 1_767_225_600.0
HOUR = 3600


class Stream:
    """Drives a merger. Times are seconds after T, and the wall clock stands still unless moved."""

    def __init__(self, grid=None, lateness=None, sources="a", now=100 * 86400, after=None):
        self.options, self.sources, self.now = (grid, lateness), list(sources), T + now
        self.rows, self.labs, self.offset = [], [], 0
        self.late, self.refuted, self.portion = 0, [], inf
        self.past = Remembered(2)
        self.start(MergerState.after(None if after is None else T + after, ("x", "y")))

    def start(self, state):
        self.merger = Merger(state, *self.options, self.past)
        self.merger.expect_rows_every(60.0)

    def restart(self):
        self.start(unpack(pack(self.merger.state()), MergerState))

    def add(self, source, *readings):
        """Each is a time, or a time, a column and a value, and then perhaps a Kafka timestamp."""
        lines = [r if isinstance(r, tuple) else (r, 0, r) for r in readings]
        table = [(T + r[0], r[1], r[2], (*r, 0)[3], self.offset + n) for n, r in enumerate(lines)]
        self.offset += len(table)
        self.count(
            self.merger.add(
                source, Readings.of(*np.transpose(table), np.ones(len(table))), self.now
            )
        )
        return self

    def count(self, dropped):
        self.late += dropped.late
        self.refuted += [(dropped.source, offset) for offset in dropped.false_times]

    def release(self, behind="", wait=0):
        self.now += wait
        ended = {source: self.now for source in self.sources if source not in behind}
        self.last = self.merger.release(self.sources, ended, self.now, portion=self.portion)
        self.labs += self.last.labs
        for dropped in self.last.dropped:
            self.count(dropped)
        if rows := self.last.rows:
            self.past.add(rows)
            values = np.nan_to_num(rows.values, nan=-1).tolist()
            self.rows += [(t - T, *row) for t, row in zip(rows.times.tolist(), values, strict=True)]
        return [row[0] for row in self.rows]


def test_whole_rows_go_at_once_and_repeats_are_late():
    stream = Stream()
    assert stream.add("a", 0).release() == [0]
    assert stream.add("a", 60, (60, 0, 7), 30, 120).release() == [0, 60, 120]
    assert stream.rows[1] == (60, 60, -1) and stream.late == 2


def test_what_the_history_covers_is_skipped_without_complaint():
    stream = Stream(after=120)
    assert stream.add("a", 0, 60, 120, 180).release() == [180]
    assert not stream.late


def test_readings_out_of_order_are_merged_within_the_lateness():
    stream = Stream(grid=60).add("a", (10, 0, 1), (70, 0, 2), (50, 1, 3), (20, 1, 4), (120, 0, 5))
    assert stream.release() == []
    stream.add("a", (121, 0, 6)).release()
    assert stream.rows == [(60, 1, 3)] and not stream.late


def test_a_reading_later_still_is_counted_and_only_news_is_kept():
    stream = Stream(grid=60, lateness=0).add("a", (10, 0, 1), (70, 0, 2), (20, 1, 3), (15, 0, 9))
    stream.add("a", (130, 0, 4)).release()
    assert stream.rows == [(60, 1, -1), (120, 2, 3)] and stream.late == 2


def test_a_partition_far_behind_holds_the_rows_and_an_idle_one_does_not():
    stream = Stream(grid=60, lateness=0, sources="abc")
    stream.add("a", *[(t, 0, 1) for t in range(0, 601, 60)]).add(
        "b", (0, 1, 2), (60, 1, 2), (120, 1, 2)
    )
    assert stream.release(behind="b", wait=30) == [0, 60]
    assert stream.release()[-1] >= 540
    assert not stream.late


def test_a_row_that_overtakes_one_on_another_partition_waits_for_it():
    stream = Stream(sources="ab", after=0)
    assert stream.add("a", 60, 180).release() == [60]
    assert stream.add("b", 120).release(wait=0.1) == [60, 120, 180]
    assert stream.add("a", 300).release() == [60, 120, 180]
    assert stream.release(wait=1)[-1] == 300


def test_the_wall_clock_flushes_a_waiting_row_but_does_not_move_event_time():
    stream = Stream(grid=60, now=30).add("a", (30, 0, 1))
    assert stream.release(wait=80) == []
    assert stream.release(wait=HOUR) == [60]
    assert stream.add("a", (90, 0, 2), (150, 0, 3), (210, 0, 4)).release() == [60, 120]


def test_the_last_rows_of_a_replay_do_not_wait_for_plant_time():
    stream = Stream(grid=60).add("a", 0, 60)
    assert stream.release(wait=1) == []
    assert stream.release(wait=6) == [0, 60]


def test_no_row_is_flushed_while_the_broker_vouches_for_nothing():
    stream = Stream(grid=60, now=30).add("a", (30, 0, 1))
    assert stream.merger.release(["a"], {"a": stream.now}, stream.now + HOUR).rows is None


@pytest.mark.parametrize("wrong", [[5 * HOUR], [5 * HOUR] * 9, [5 * HOUR, 5 * HOUR + 60]])
@pytest.mark.parametrize("live", [False, True])
def test_a_stamp_hours_ahead_is_rejected_and_the_clock_does_not_move(wrong, live):
    stream = Stream(after=-60)
    for time in [0, 60, *wrong, 120, 180]:
        stream.add("a", time)
        if live:
            stream.release(wait=1)
    assert stream.release() == [0, 60, 120, 180]
    assert stream.refuted == [("a", 2 + n) for n in range(len(wrong))]


def test_a_lone_stamp_hours_ahead_waits_however_quiet_it_gets():
    assert Stream().add("a", 0, 60, 120, 5 * HOUR).release(wait=600) == [0, 60, 120]


def test_a_live_stamp_minutes_ahead_waits_for_the_next_reading():
    stream = Stream(now=0)
    stream.add("a", 0).release()
    assert stream.add("a", 480).release(wait=50) == [0]
    assert stream.add("a", 60).release(wait=10) == [0, 60]


def test_a_short_gap_at_the_end_of_a_replay_is_believed():
    stream = Stream().add("a", 0, 60, 120, 1200)
    assert stream.release(wait=1) == [0, 60, 120]
    assert stream.release(wait=6)[-1] == 1200


def test_a_gap_counts_once_later_readings_confirm_it():
    stream = Stream().add("a", 0, 60, 120, 5 * HOUR, 5 * HOUR + 60)
    assert stream.release() == [0, 60, 120]
    assert len(stream.add("a", 5 * HOUR + 120).release()) == 6


def test_a_gap_counts_at_once_if_the_wall_clock_saw_it_pass():
    stream = Stream(now=0)
    stream.add("a", 0).release()
    stream.release(wait=5 * HOUR)
    assert stream.add("a", 5 * HOUR).release() == [0, 5 * HOUR]


def test_a_tag_that_seldom_changes_is_confirmed_by_the_other_partitions():
    stream = Stream(grid=60, sources="ab").add("b", (0, 1, 7), (HOUR, 1, 8))
    stream.add("a", *range(0, 2 * HOUR, 60)).release(wait=1)
    assert [row for row in stream.rows if row[2] > 0] == [(0, 0, 7), (HOUR, HOUR, 8)]


def test_a_lab_result_is_placed_among_the_readings_by_its_kafka_timestamp():
    stream = Stream()
    stream.merger.add_labs([(LabResult(T, inf, 1.0), 11.0), (LabResult(T + 1, T + 170, 2.0), 0.0)])
    stream.add("a", (0, 0, 0, 10), (60, 0, 0, 11)).release()
    assert stream.labs == []
    stream.add("a", (120, 0, 0, 12), (180, 0, 0, 13)).release()
    assert [lab.known - T for lab in stream.labs] == [170, 120]


def test_an_earlier_word_on_a_sample_never_undoes_a_later_one():
    stream = Stream()
    stream.merger.add_labs([(LabResult(T, T + 170, 4.8), 1.0), (LabResult(T, T + 50, 0.48), 2.0)])
    for time in (0, 60, 120, 180):
        stream.add("a", time).release()
    assert [lab.value for lab in stream.labs] == [0.48]


def test_changed_tags_keep_the_readings_that_wait():
    stream = Stream(grid=60).add("a", (10, 0, 1), (10, 1, 2))
    assert stream.release() == []
    stream.start(stream.merger.state().for_columns(("y", "z")))
    stream.release(wait=600)
    assert stream.rows == [(60, 2, -1)]


@pytest.mark.parametrize("grid", [None, 60])
@pytest.mark.parametrize("seed", range(10))
def test_cuts_and_restarts_change_nothing(grid, seed):
    """Two partitions with jitter, late readings, gaps and false stamps."""
    rng = np.random.default_rng(seed)
    times = np.cumsum(rng.choice([30, 60, 5000], 300, p=[0.5, 0.48, 0.02]))
    feeds = {}
    for column, source in enumerate("ab"):
        wrong = rng.choice([0, -50, -400, 9 * HOUR], 300, p=[0.85, 0.1, 0.03, 0.02])
        wrong[:5] = wrong[-5:] = 0
        stamps = np.append(times + wrong, times[-1] + np.arange(1, 6) * 60)
        feeds[source] = [(float(t), column, n) for n, t in enumerate(stamps)]

    whole = Stream(grid, sources="ab", after=0).add("a", *feeds["a"]).add("b", *feeds["b"])
    whole.release(wait=600)
    cut = Stream(grid, sources="ab", after=0)
    while behind := [source for source in feeds if feeds[source]]:
        source, count = str(rng.choice(behind)), rng.integers(1, 30)
        cut.add(source, *feeds[source][:count]).release(behind="ab")
        del feeds[source][:count]
        if rng.random() < 0.3:
            cut.restart()
    cut.release(wait=600)
    assert len(whole.rows) > 150 and cut.rows == whole.rows


@pytest.mark.parametrize("grid", [None, 60])
def test_a_backlog_comes_in_portions(grid):
    stream, sizes = Stream(grid, after=-60).add("a", *range(0, 6000, 60)), [0]
    stream.portion = 10
    while len(stream.rows) < 100 and len(sizes) < 20:
        sizes.append(len(stream.release(wait=1)))
    assert stream.release() == list(range(0, 6000, 60)) and max(np.diff(sizes)) <= 11
