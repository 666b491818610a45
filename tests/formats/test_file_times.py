from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest

from softsensor.errors import SoftSensorError
from softsensor.formats.times import format_time, parse_time
from tests.exports import as_long, assert_reads_as, noted, plant, read, save, seconds

BERLIN = "Europe/Berlin"


def local(table):
    """A table in UTC, as clocks in Berlin showed it."""
    times = table.time.dt.tz_localize("UTC").dt.tz_convert(BERLIN).dt.tz_localize(None)
    return table.assign(time=times)


def test_day_or_month_first_is_never_guessed(tmp_path):
    table = plant(start="2026-03-02")
    path = save(tmp_path, table.to_csv(index=False, date_format="%d/%m/%Y %H:%M"))
    with pytest.raises(SoftSensorError, match=r"line 2.*'02/03/2026'.*file\.date_order"):
        read(path)
    assert_reads_as(read(path, {"date_order": "dmy"}), table)
    assert read(path, {"date_order": "mdy"}).rows.times[0] == seconds(["2026-02-03"])[0]


def test_two_digit_years_first_need_saying(tmp_path):
    table = plant(start="2026-01-14")
    path = save(tmp_path, table.to_csv(index=False, date_format="%y-%m-%d %H:%M"))
    with pytest.raises(SoftSensorError, match="date_order"):
        read(path)
    assert_reads_as(read(path, {"date_order": "ymd"}), table)


def test_dates_in_two_orders_are_refused(tmp_path):
    text = plant().to_csv(index=False, date_format="%d/%m/%Y %H:%M").replace("14/01", "01/14")
    with pytest.raises(SoftSensorError, match="one order"):
        read(save(tmp_path, text))


@pytest.mark.parametrize("period", ["10min", "1h"])
@pytest.mark.parametrize(
    "form",
    [
        lambda table: table,
        lambda table: table[::-1],
        as_long,
        lambda table: as_long(table).sort_values("tag", kind="stable"),
    ],
)
def test_the_repeated_hour_is_placed_by_the_order_of_the_rows(tmp_path, period, form):
    table = plant(start="2025-10-25 20:00", period=period)
    table.loc[table.time.between("2025-10-26 00:00", "2025-10-26 01:59"), "SI"] = np.nan
    path = save(tmp_path, local(form(table)))
    assert_reads_as(read(path, timezone=BERLIN), table)
    with pytest.raises(SoftSensorError, match=r"hour is repeated.*`timezone`"):
        read(path)


@pytest.mark.parametrize(("choice", "kept"), [("first", [0]), ("second", [1]), ("drop", [])])
def test_a_repeated_hour_that_came_once_needs_a_setting(tmp_path, choice, kept):
    table = plant(start="2025-10-25 20:00", period="1h")
    path = save(tmp_path, local(table).drop_duplicates("time"))
    with pytest.raises(SoftSensorError, match=r"2025-10-26 02:00:00 came twice.*repeated_hour"):
        read(path, timezone=BERLIN)
    passes = seconds(["2025-10-26 00:00", "2025-10-26 01:00"])
    times = read(path, {"repeated_hour": choice}, timezone=BERLIN).rows.times
    assert np.intersect1d(times, passes).tolist() == passes[kept].tolist()


def test_spring_is_read_and_a_time_that_it_skipped_shows_a_wrong_zone(tmp_path):
    table = plant(start="2026-03-28 12:00")
    assert_reads_as(read(save(tmp_path, local(table)), timezone=BERLIN), table)
    with pytest.raises(SoftSensorError, match="skipped 2026-03-29 02:00"):
        read(save(tmp_path, table), timezone=BERLIN)


def test_local_and_zoned_times_are_joined_only_with_a_timezone(tmp_path):
    table = plant()
    history = save(tmp_path, local(table).drop(columns="SI"))
    results = table[["time", "SI"]].dropna().to_csv(index=False, date_format="%Y-%m-%dT%H:%MZ")
    labs = save(tmp_path, results, "labs.csv")
    with pytest.raises(SoftSensorError, match=r"plant\.csv have no zone.*`timezone`"):
        read(history, labs=labs)
    data = read(history, labs=labs, timezone=BERLIN)
    assert_reads_as(data, table)
    assert data.zoned


def test_a_column_of_local_and_zoned_times_needs_a_timezone(tmp_path):
    path = save(tmp_path, plant().to_csv(index=False).replace(":30:00", ":30:00Z"))
    with pytest.raises(SoftSensorError, match=r"line 2.*`timezone`"):
        read(path)
    assert_reads_as(read(path, timezone="UTC"), plant())


def test_a_name_can_say_that_times_are_utc(tmp_path):
    data = read(save(tmp_path, plant().rename(columns={"time": "Time (UTC)"})), timezone=BERLIN)
    assert_reads_as(data, plant())


@pytest.mark.parametrize("stamp", ["1970-01-01", "2099-12-31", "1899-12-30", "9999-12-31"])
def test_one_impossible_stamp_is_left_out(tmp_path, stamp):
    text = plant().to_csv(index=False).replace("2026-01-13 08:00:00", f"{stamp} 00:00:00")
    data = read(save(tmp_path, text))
    assert_reads_as(data, plant().drop(48))
    assert noted(data, "line 50")


def test_a_long_stop_is_not_an_impossible_stamp(tmp_path):
    table = pd.concat([plant(start="2023-01-01"), plant(rows=12)])
    assert_reads_as(read(save(tmp_path, table)), table)


def test_times_that_cannot_be_read_are_refused_not_ignored(tmp_path):
    text = plant().to_csv(index=False, date_format="%d. Jänner %Y %H:%M")
    with pytest.raises(SoftSensorError, match="'time' holds no dates"):
        read(save(tmp_path, text))
    assert not read(save(tmp_path, text), {"time": []}).timed
    text = plant().to_csv(index=False).replace("2026-01-12", "#####")
    with pytest.raises(SoftSensorError, match="is not a time"):
        read(save(tmp_path, text + "2026-01-15,1,2,3,4\n" + "######,1,2,3,4\n" * 30))


def test_times_that_lost_their_seconds_are_refused_until_a_period_is_set(tmp_path):
    table = plant(period="10s")
    path = save(tmp_path, table.to_csv(index=False, date_format="%Y-%m-%d %H:%M"))
    with pytest.raises(SoftSensorError, match="lost their seconds"):
        read(path)
    assert read(path, period="1min").rows.values[:, 0].tolist() == table.temp[5::6].tolist()


def test_of_a_repeated_time_the_last_reading_counts(tmp_path):
    table = plant()
    again = table[10:11].assign(temp=1000.0, flow=np.nan)
    data = read(save(tmp_path, pd.concat([table, again])))
    table.loc[10, "temp"] = 1000.0
    assert_reads_as(data, table)
    assert noted(data, "the last counts")


def test_a_table_without_times_is_numbered_or_spaced_by_the_period(tmp_path):
    table = plant().drop(columns="time")
    path = save(tmp_path, table.to_csv(index=False) + "\nTotal,1,2,3\nEnd\n")
    data = read(path, lab_delay="1h")
    assert not data.timed
    assert data.rows.times.tolist() == list(range(96))
    assert (data.labs[1].sampled, data.labs[1].known) == (4, 4)
    data = read(path, lab_delay="1h", period="6min")
    assert data.timed
    assert (data.rows.times[1], data.labs[1].sampled, data.labs[1].known) == (360, 1440, 5040)


def test_elapsed_times_count_once_their_unit_is_set(tmp_path):
    path = save(tmp_path, plant().assign(time=np.arange(96) * 0.5))
    data = read(path)
    assert not data.timed
    assert "time" not in data.settings.inputs
    assert read(path, {"time_unit": "s"}).rows.times[:3].tolist() == [0, 0.5, 1]


def test_single_times():
    assert parse_time("2026-03-01T08:00:00Z", ZoneInfo(BERLIN)) == 1772352000
    assert parse_time("2026-03-01 09:00", ZoneInfo(BERLIN)) == 1772352000
    assert parse_time("2026-03-01 08:00", None) == 1772352000
    assert format_time(1772352000.25) == "2026-03-01T08:00:00.250000Z"
    with pytest.raises(SoftSensorError, match="not a time"):
        parse_time("01/03/2026", None)
    with pytest.raises(SoftSensorError, match="add its offset"):
        parse_time("2025-10-26 02:30", ZoneInfo(BERLIN))
