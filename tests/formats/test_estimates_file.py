import csv
import resource
import stat

import numpy as np
import pytest

from softsensor.errors import SoftSensorError
from softsensor.formats.exports.estimates import estimates_frame, write_estimates
from softsensor.sensor.records import Estimates


def estimates(times=(1772352000.0, 1772352060.0)):
    times, numbers = np.array(times), np.array([0.1 + 0.2, np.nan])
    reasons = [('spike:a,"b"\n=1', "unfamiliar:温度"), ("collecting",)]
    quality, model = np.array([1, 2], np.uint8), np.array([7, 0])
    return Estimates(
        times,
        times + 180,
        numbers,
        numbers - 1,
        numbers + 1,
        quality,
        reasons,
        [()] * len(times),
        model,
    )


def written(path, name, estimates, timed=True, zoned=True):
    write_estimates(path, estimates_frame(name, estimates, timed, zoned))
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def test_rows_have_the_fields_of_a_message(tmp_path):
    first, second = written(tmp_path / "out.csv", "silicon", estimates())
    assert first == {
        "sensor": "silicon",
        "kind": "estimate",
        "time": "2026-03-01T08:00:00Z",
        "valid_until": "2026-03-01T08:03:00Z",
        "estimate": repr(0.1 + 0.2),
        "lower": repr(0.1 + 0.2 - 1),
        "upper": repr(0.1 + 0.2 + 1),
        "quality": "uncertain",
        "reasons": 'spike:a,"b"\n=1|unfamiliar:温度',
        "notes": "",
        "model": "7",
    }
    assert [second[key] for key in ("estimate", "lower", "upper", "quality")] == ["", "", "", "bad"]


def test_times_keep_their_fractions_and_claim_no_zone_they_never_had(tmp_path):
    rows = written(tmp_path / "o.csv", "s", estimates([1772352000.25, 1772352001]), zoned=False)
    assert rows[0]["time"] == "2026-03-01T08:00:00.250000"
    rows = written(tmp_path / "o.csv", "s", estimates([0.0, 1.0]), timed=False)
    assert [row["row"] for row in rows] == ["1", "2"]
    assert "time" not in rows[0]


@pytest.mark.parametrize("name", ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1"])
def test_a_name_cannot_become_a_formula(tmp_path, name):
    assert written(tmp_path / "out.csv", name, estimates())[0]["sensor"] == f"'{name}"


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    path = tmp_path / "out.csv"
    path.write_text("old")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        with pytest.raises(SoftSensorError, match=r"cannot write .*out\.csv"):
            written(path, "s", estimates())
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [(p.name, p.read_text()) for p in tmp_path.iterdir()] == [("out.csv", "old")]


def test_a_link_and_its_files_permissions_survive(tmp_path):
    real, link = tmp_path / "real.csv", tmp_path / "link.csv"
    real.touch(0o600)
    link.symlink_to(real)
    assert len(written(link, "s", estimates())) == 2
    assert link.is_symlink()
    assert stat.S_IMODE(real.stat().st_mode) == 0o600
