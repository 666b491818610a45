import numpy as np
import pandas as pd
import pytest

from softsensor.errors import SoftSensorError
from softsensor.formats.exports.plant_data import read_labs, read_plant_data
from softsensor.formats.tables.settings import FileSettings
from softsensor.sensor.records import LabResult
from softsensor.sensor.settings import SensorSettings
from tests.exports import assert_reads_as, noted, plant, read, save, seconds

TABLE = plant()
SAMPLES = TABLE[["time", "SI"]].dropna()
LIMS = pd.DataFrame(
    {
        "Sample ID": SAMPLES.index + 70000,
        "Sample Point": "Tap 1",
        "Analyte": "SI",
        "Reported": SAMPLES.time + pd.Timedelta("70min"),
        "Sampled At": SAMPLES.time,
        "Result": SAMPLES.SI,
        "Units": "%",
        "Status": "Approved",
    }
)
HOUR = 3600
NOON = seconds(["2026-01-12 12:00"])[0]


def beside(tmp_path, labs, file=None, **settings):
    history = save(tmp_path, TABLE.drop(columns="SI"))
    return read(history, file, save(tmp_path, labs, "labs.csv"), **settings)


def results(tmp_path, lines, names="sampled,reported,SI,status", file=None, **settings):
    """The results in lines such as `12:00,13:00,0.4,Final`, whose times are all on one day."""
    text = pd.Series(lines).str.replace(r"\d\d:\d\d", r"2026-01-12 \g<0>", regex=True)
    path = save(tmp_path, "\n".join([names, *text, ""]))
    return read_labs(path, SensorSettings(target="SI", **settings), FileSettings(**file or {}))


def test_a_lab_systems_file_is_joined_with_its_reported_times(tmp_path):
    data = beside(tmp_path, pd.concat([LIMS, LIMS.assign(Analyte="S", Result=0.02)]))
    assert_reads_as(data, TABLE)
    assert data.reported
    assert {lab.known - lab.sampled for lab in data.labs} == {4200}


@pytest.mark.parametrize("header", [True, False])
def test_without_reported_times_the_lab_delay_applies(tmp_path, header):
    data = beside(tmp_path, SAMPLES.to_csv(index=False, header=header), lab_delay="2h")
    assert_reads_as(data, TABLE)
    assert not data.reported
    assert {lab.known - lab.sampled for lab in data.labs} == {2 * HOUR}


def test_the_history_itself_can_carry_reported_times_and_statuses(tmp_path):
    data = read(save(tmp_path, TABLE.join(LIMS[["Reported", "Status"]])))
    assert_reads_as(data, TABLE)
    assert {lab.known - lab.sampled for lab in data.labs} == {4200}
    rows = read_plant_data(tmp_path / "plant.csv", data.settings, need_target=False).rows
    np.testing.assert_array_equal(rows.values, data.rows.values)
    rejected = TABLE.join(LIMS.Status.mask(LIMS.index == 4, "Rejected"))
    assert_reads_as(read(save(tmp_path, rejected)), TABLE.assign(SI=TABLE.SI.drop(4)))


def test_lab_results_on_lines_of_their_own_make_no_rows(tmp_path):
    samples = SAMPLES.assign(time=SAMPLES.time + pd.Timedelta("7min"))
    data = read(save(tmp_path, pd.concat([TABLE.drop(columns="SI"), samples]).sort_values("time")))
    assert data.rows.times.tolist() == seconds(TABLE.time).tolist()
    assert [lab.sampled for lab in data.labs] == seconds(samples.time).tolist()


def test_one_of_several_sample_points_must_be_chosen(tmp_path):
    both = pd.concat([LIMS, LIMS.assign(**{"Sample Point": "Tap 2", "Result": 9.0})])
    with pytest.raises(SoftSensorError, match=r"Tap 1, Tap 2.*file\.sample_point"):
        beside(tmp_path, both)
    with pytest.raises(SoftSensorError, match="no lab results from 'Ladle'"):
        beside(tmp_path, both, {"sample_point": "Ladle"})
    assert_reads_as(beside(tmp_path, both, {"sample_point": "Tap 1"}), TABLE)


def test_corrections_and_withdrawals_keep_their_own_times(tmp_path):
    found = results(
        tmp_path,
        [
            "12:00,15:00,0.48,Corrected",
            "12:00,13:00,4.8,Final",
            "12:00,13:00,4.8,Final",
            "13:00,14:00,0.5,Failed",
            "13:00,16:00,,Cancelled",
            "14:00,,0.7,Pending",
            "15:00,17:00,0.6,X",
            "16:00,18:00,no sample,Final",
        ],
        file={"withdrawn": "X"},
    )
    assert found.results == [
        LabResult(NOON, NOON + HOUR, 4.8),
        LabResult(NOON + HOUR, NOON + 2 * HOUR, 0.5),
        LabResult(NOON, NOON + 3 * HOUR, 0.48),
        LabResult(NOON + HOUR, NOON + 4 * HOUR, None),
        LabResult(NOON + 3 * HOUR, NOON + 5 * HOUR, None),
    ]
    assert noted(found, "used the lab results whose status is Corrected (1), Final (3), Failed (1)")


def test_without_reported_times_the_last_word_wins(tmp_path):
    found = results(tmp_path, ["12:00,4.8", "12:00,0.48", "13:00,0.5"], "time,SI")
    assert [lab.value for lab in found.results] == [0.48, 0.5]


@pytest.mark.parametrize("cell", ["<0.05", "< 0.05", '"<0,05"', "≤0.05", "<=0.05", "＜0.05"])
def test_a_detection_limit_is_never_read_as_a_value_without_a_word(tmp_path, cell):
    found = results(tmp_path, [f"12:00,{cell}", "13:00,0.5", "14:00,~0.4"], "time,SI")
    assert [(lab.value, lab.censored) for lab in found.results] == [(0.05, True), (0.5, False)]
    assert noted(found, "detection limit")


def test_a_result_is_never_known_before_its_sample(tmp_path):
    lines = ["12:00,14:00,0.4,", "13:00,,0.5,", "14:00,09:00,0.6,"]
    assert [lab.known - lab.sampled for lab in results(tmp_path, lines).results] == [2 * HOUR] * 3
    found = results(tmp_path, lines, lab_delay="3h")
    assert [lab.known - lab.sampled for lab in found.results] == [2 * HOUR, 3 * HOUR, 3 * HOUR]


def test_a_reported_day_counts_from_its_end(tmp_path):
    found = results(tmp_path, ["12:00,2026-01-12,0.4,", "13:00,2026-01-13,0.5,"])
    assert [lab.known for lab in found.results] == [NOON + 12 * HOUR, NOON + 36 * HOUR]


def test_reported_times_are_local_too(tmp_path):
    (lab,) = results(tmp_path, ["13:00,14:00,0.4,"], timezone="Europe/Berlin").results
    assert (lab.sampled, lab.known) == (NOON, NOON + HOUR)
    with pytest.raises(SoftSensorError, match="`timezone`"):
        results(tmp_path, ["13:00,14:00Z,0.4,"])


def test_lab_results_from_another_time_are_refused(tmp_path):
    with pytest.raises(SoftSensorError, match="outside the readings"):
        beside(tmp_path, SAMPLES.assign(time=SAMPLES.time - np.timedelta64(30, "D")))
