"""Bad cells, qualities, and files that must be refused."""

import gzip

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest

from softsensor.errors import SoftSensorError
from softsensor.formats.exports.plant_data import read_plant_data
from softsensor.formats.tables import readers
from softsensor.sensor.records import BAD
from softsensor.sensor.settings import SensorSettings
from tests.exports import TAGS, as_long, assert_reads_as, noted, plant, read, save

CLEAN = plant().to_csv(index=False)


def with_cell(value, rows=(5,), tag="temp"):
    table = plant().astype({tag: object})
    table.loc[list(rows), tag] = value
    return table


@pytest.mark.parametrize("word", ["Bad Input", "I/O Timeout", "NaN", "-inf", "1e999", "#N/A", "<5"])
def test_a_status_word_is_bad_and_a_blank_is_silent(tmp_path, word):
    table = with_cell(word, [0, 1, 5])
    table.loc[6, "temp"] = " "
    expected = with_cell(BAD, [0, 1, 5]).astype({"temp": float})
    expected.loc[6, "temp"] = np.nan
    assert_reads_as(read(save(tmp_path, table)), expected)


def test_an_error_cell_in_a_workbook_is_bad(tmp_path):
    with_cell("#DIV/0!").to_excel(tmp_path / "plant.xlsx", index=False)
    assert read(tmp_path / "plant.xlsx").rows.values[5, 0] == BAD


@pytest.mark.parametrize("sentinel", [-200, -9999, -999.25, 99999, -3.4028235e38])
def test_an_obvious_sentinel_is_bad_unless_declared_real(tmp_path, sentinel):
    path = save(tmp_path, with_cell(sentinel))
    data = read(path)
    assert data.rows.values[5, 0] == BAD
    assert noted(data, "file.missing")
    assert read(path, {"missing": []}).rows.values[5, 0] == sentinel


def test_a_round_number_among_the_readings_is_no_sentinel_until_declared(tmp_path):
    path = save(tmp_path, with_cell(9999, tag="flow"))
    assert read(path).rows.values[5, 2] == 9999
    assert read(path, {"missing": 9999}).rows.values[5, 2] == BAD


def test_a_comma_that_could_mark_thousands_needs_a_setting(tmp_path):
    path = save(tmp_path, "time;a;SI\n2026-01-01;1,234;1\n2026-01-02;2,500;2\n2026-01-03;987;4\n")
    with pytest.raises(SoftSensorError, match=r"line 2.*'1,234'.*file\.decimal"):
        read(path)
    assert read(path, {"decimal": "comma"}).rows.values.ravel().tolist() == [1.234, 2.5, 987]
    assert read(path, {"decimal": "point"}).rows.values.ravel().tolist() == [1234, 2500, 987]


def test_other_columns_show_that_a_point_marks_thousands(tmp_path):
    path = save(tmp_path, "time;a;SI\n2026-01-01;1.234;0,5\n2026-01-02;987;0,25\n")
    assert read(path).rows.values.ravel().tolist() == [1234, 987]


@pytest.mark.parametrize(
    ("good", "bad", "file"),
    [
        ("Good", "Bad - Comm Failure", {}),
        ("Good", "Uncertain", {}),
        (True, False, {}),
        ("Valid", "Stale", {"good": "valid"}),
        (192, 0, {"quality_codes": "opcda"}),
        (0, 0x80000000, {"quality_codes": "opcua"}),
    ],
)
def test_a_plausible_number_with_a_bad_quality_is_bad(tmp_path, good, bad, file):
    expected = with_cell(BAD).astype({"temp": float})
    long = as_long(plant())
    spoilt = (long.tag == "temp") & (long.time == expected.time[5])
    long["quality"] = np.where(spoilt, bad, good)
    assert_reads_as(read(save(tmp_path, long), file), expected)
    wide = plant().assign(**{"temp.Quality": np.where(expected.temp == BAD, bad, good)})
    assert_reads_as(read(save(tmp_path, wide), file), expected)


def test_a_whole_row_can_have_a_quality(tmp_path):
    table = plant()
    data = read(save(tmp_path, table.assign(Quality=np.where(table.index == 4, "Bad", "Good"))))
    table.loc[4, TAGS], table.loc[4, "SI"] = BAD, np.nan
    assert_reads_as(data, table)


def test_quality_codes_are_never_guessed(tmp_path):
    with pytest.raises(SoftSensorError, match=r"codes such as 192.*quality_codes"):
        read(save(tmp_path, as_long(plant()).assign(quality=192)))


def test_a_target_may_be_called_quality(tmp_path):
    table = plant().rename(columns={"SI": "quality", "flow": "status"})
    assert_reads_as(read(save(tmp_path, table), target="quality"), table)


def test_readings_stamped_one_by_one_are_put_on_a_grid(tmp_path):
    table = plant(period="1min")
    long = as_long(table)
    early = pd.to_timedelta(np.random.default_rng(0).uniform(0, 3, len(long)), "s").round("ms")
    long["time"] = long.time.where(long.tag == "SI", long.time - early)
    data = read(save(tmp_path, long))
    assert_reads_as(data, table)
    assert data.settings.period == 60
    assert len(read(tmp_path / "plant.csv", period="10min").rows) == 11


def test_tags_that_are_stored_on_change_keep_their_times(tmp_path):
    table = plant()
    table[TAGS] = table[TAGS].mask(np.random.default_rng(0).uniform(size=(96, 3)) < 0.6)
    table = table.dropna(subset=TAGS, how="all")
    assert_reads_as(read(save(tmp_path, as_long(table))), table)


def test_a_slip_in_a_tag_is_read_as_the_tag(tmp_path):
    long = as_long(plant())
    long.loc[long.index[long.tag == "SI"][3], "tag"] = "Si."
    assert_reads_as(read(save(tmp_path, long)), plant())


def test_the_running_tag_need_not_be_an_input_and_the_target_need_not_be_there(tmp_path):
    table = plant().drop(columns="SI").assign(on=[True, False] * 48)
    settings = SensorSettings(target="SI", inputs=["TEMP"], running={"tag": "on", "above": 0.5})
    data = read_plant_data(save(tmp_path, table), settings, need_target=False)
    np.testing.assert_array_equal(data.rows.values, table[["temp", "on"]].astype(float))


def test_a_last_line_that_is_cut_short_is_left_out(tmp_path):
    data = read(save(tmp_path, CLEAN[: CLEAN.rindex(":00,") + 6]))
    assert_reads_as(data, plant()[:-1])
    assert noted(data, "cut short")


@pytest.mark.parametrize(
    ("content", "settings", "message"),
    [
        ("", {}, "is empty"),
        ("time,temp,SI\n", {}, "no rows with numbers"),
        ("just some words", {}, "no table"),
        (gzip.compress(CLEAN.encode(), mtime=0), {}, "unpack it"),
        (b"PK\x03\x04" + bytes(100), {}, "damaged"),
        (b"PAR1" + bytes(100), {}, "damaged"),
        (CLEAN, {"target": "S1"}, "no column 'S1'; choose from time, temp"),
        (CLEAN, {"inputs": ["presure"]}, "no column 'presure'; did you mean 'pressure'"),
        (CLEAN, {"inputs": ["temp", "si"]}, "stands twice"),
        (CLEAN, {"tags": {"tmp": {"dead_time": "1h"}}}, "`tags` names 'tmp'"),
        (as_long(plant()), {"inputs": ["presure"]}, "no tag 'presure'; did you mean 'pressure'"),
        (CLEAN.replace("flow", "SI"), {}, "2 columns are called 'SI'"),
        (CLEAN.replace(".", ","), {}, "line 2: this row has more cells"),
        (CLEAN.replace("12:30:00,", '12:30:00,"', 1), {}, "line 11: .* quote that is not closed"),
        (plant().assign(SI=np.nan), {}, "holds no lab results"),
        (plant()[["time", "SI"]], {}, "no other tag"),
        (plant()[["time", "SI"]].assign(a=1), {}, "(?s)no column to use as an input.*a: constant"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 60 else "",
)
def test_a_file_that_cannot_be_used_gets_one_clear_message(tmp_path, content, settings, message):
    with pytest.raises(SoftSensorError, match=message) as caught:
        read(save(tmp_path, content), **settings)
    assert "plant.csv" in str(caught.value)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(SoftSensorError, match=r"nowhere\.csv: cannot be read"):
        read(tmp_path / "nowhere.csv")


def test_one_of_several_sheets_must_be_chosen(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "plant.xlsx") as writer:
        plant().drop(columns="SI").to_excel(writer, sheet_name="Process", index=False)
        plant()[["time", "SI"]].dropna().to_excel(writer, sheet_name="Lab", index=False)
    with pytest.raises(SoftSensorError, match=r"Process, Lab all hold data.*file\.sheet"):
        read(path, labs=path)
    with pytest.raises(SoftSensorError, match=r"--file labs\.sheet="):
        read(path, {"sheet": "Process"}, labs=path)
    assert_reads_as(read(path, {"sheet": "Process", "labs": {"sheet": "Lab"}}, path), plant())


def test_limits(tmp_path):
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate(readers.MAX_BYTES + 1)
    with pytest.raises(SoftSensorError, match="over 4 GB"):
        read(tmp_path / "huge.csv")
    with pytest.raises(SoftSensorError, match="20,001 columns are too many"):
        read(save(tmp_path, ("1," * readers.MAX_COLUMNS + "1\n") * 3))
    wide = pd.DataFrame(np.random.default_rng(0).normal(size=(5, 502))).add_prefix("t")
    with pytest.raises(SoftSensorError, match="501 tags; list at most 500"):
        read(save(tmp_path, wide), target="t0")


def test_too_many_cells_are_refused_though_the_file_is_small(tmp_path):
    columns = 1000
    rows = readers.MAX_CELLS // columns + 1
    blank = pa.table({f"t{number}": pa.nulls(rows) for number in range(columns)})
    pyarrow.parquet.write_table(blank, tmp_path / "plant.parquet")
    text = "1," * (columns - 1) + "1\n" * rows
    for path in (tmp_path / "plant.parquet", save(tmp_path, text)):
        with pytest.raises(SoftSensorError, match="500,001 rows of 1,000 columns are too many"):
            read(path)


@pytest.mark.parametrize("long", [False, True])
def test_a_damaged_file_is_read_or_refused_but_never_crashes(tmp_path, long):
    rng, table = np.random.default_rng(0), plant(rows=12)
    text = (as_long(table).assign(status="Good") if long else table).to_csv(index=False).encode()
    pieces = [b'"', b",", b"\n", b";", b"\0", b"\xff", b"<", b"-", b"e", b"9" * 30, b"Z", b""]
    outcomes = set()
    for _ in range(150):
        damaged = bytearray(text[: rng.integers(len(text) * 2)])
        for at in rng.integers(len(damaged) + 1, size=rng.integers(1, 8)):
            damaged[at : at + rng.integers(4)] = pieces[rng.integers(len(pieces))]
        try:
            rows = read(save(tmp_path, bytes(damaged))).rows
            assert (np.diff(rows.times) > 0).all()
            outcomes.add("read")
        except SoftSensorError:
            outcomes.add("refused")
    assert outcomes == {"read", "refused"}
