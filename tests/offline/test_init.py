import re

import numpy as np
import pytest
from click.testing import CliRunner

from softsensor.cli import main
from softsensor.demo.furnace import TAGS, blast_furnace
from softsensor.formats.config.schema import load_config
from softsensor.formats.exports.plant_data import read_plant_data
from softsensor.offline.survey import likely_stop, suspects
from tests.exports import as_long, assert_reads_as, plant, read, save


@pytest.fixture
def init(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *words: CliRunner().invoke(main, ["init", *map(str, words)])


def only_sensor(path):
    (sensor,) = load_config(path).sensors.values()
    return sensor


def history_of(sensor):
    return read_plant_data(sensor.history, sensor.settings, sensor.file, sensor.labs)


def test_the_configuration_works_as_written_and_with_every_suggestion(init, tmp_path):
    table = plant(rows=200)
    result = init(save(tmp_path, table), "--target", "SI")
    assert result.exit_code == 0, result.output
    for text in ("200 rows of 3 inputs", "time zone", "lab delay", "running condition"):
        assert text in " ".join(result.output.split())
    path = tmp_path / "softsensor.yaml"
    assert_reads_as(history_of(only_sensor(path)), table)
    assert "history: plant.csv" in path.read_text()
    path.write_text(re.sub(r"(?m)^    # (\w+: )", r"    \1", path.read_text()))
    sensor = only_sensor(path)
    assert (sensor.timezone.key, sensor.lab_delay, sensor.period) == ("Europe/Berlin", 7200, 1800)


def test_what_the_file_needed_is_written_down(init, tmp_path):
    table = plant(start="2026-03-02")
    table.loc[5, "temp"] = -9999
    text = as_long(table.drop(columns="SI")).to_csv(index=False, date_format="%d/%m/%Y %H:%M")
    data, labs = save(tmp_path, text), save(tmp_path, table[["time", "SI"]], "labs.csv")
    (tmp_path / "etc").mkdir()
    words = [data, "--target", "SI", "--labs", labs, "--out", "etc/c.yaml"]
    result = init(*words)
    assert result.exit_code == 1
    assert "--file date_order=dmy" in result.output
    assert not (tmp_path / "etc" / "c.yaml").exists()
    result = init(*words, "--file", "date_order=dmy", "--timezone", "UTC", "--lab-delay", "100s")
    assert "needs 30 lab results, and there are 24" in result.output
    assert "leave `history` and `labs` out" in " ".join(result.output.split())
    sensor = only_sensor(tmp_path / "etc" / "c.yaml")
    assert (sensor.file.missing, sensor.lab_delay, sensor.timezone.key) == ((-9999,), 100, "UTC")
    assert_reads_as(history_of(sensor), table.replace(-9999, np.inf))


def test_any_name_survives(init, tmp_path):
    names = ["NO", "a: b, [c] #d", "${HOME}", "null", "1e3", "'q\"", "two\nlines\x1b", "硅 (%)"]
    table = plant()
    for i, name in enumerate(names[:-1]):
        table[name] = table.temp.sample(frac=1, random_state=i).to_numpy()
    table[names[-1]] = table.pop("SI")
    table.to_parquet(tmp_path / "a b#.parquet")
    result = init("a b#.parquet", "--target", names[-1])
    assert result.exit_code == 0, result.output
    assert_reads_as(history_of(only_sensor(tmp_path / "softsensor.yaml")), table)


def test_nothing_is_overwritten_unasked(init, tmp_path):
    data, out = save(tmp_path, plant()), save(tmp_path, "mine", "softsensor.yaml")
    assert "--force" in init(data, "--target", "SI").output
    assert out.read_text() == "mine"
    assert "would overwrite" in init(data, "--target", "SI", "--out", data, "--force").output
    assert init(data, "--target", "SI", "--force").exit_code == 0
    assert only_sensor(out).target == "SI"


@pytest.mark.parametrize("option", ["--timezone", "--lab-delay", "--broker", "--sensor"])
def test_a_wrong_option_is_named(init, tmp_path, option):
    result = init(save(tmp_path, plant()), "--target", "SI", option, "no good")
    assert result.exit_code == 1
    assert result.output.startswith(f"Error: {option}: ")


def test_a_table_without_times_is_no_history(init, tmp_path):
    result = init(save(tmp_path, plant().drop(columns="time")), "--target", "SI")
    assert "has no times" in result.output
    assert only_sensor(tmp_path / "softsensor.yaml").history is None


@pytest.mark.parametrize("seed", range(3))
def test_inputs_made_from_lab_results_are_found_by_their_data(init, tmp_path, seed):
    table = blast_furnace(3000, seed)
    results, rng = table.silicon.dropna(), np.random.default_rng(seed)
    made = {
        "TI900": results.rolling(3).mean().shift(1).reindex(table.index).ffill(),
        "TI901": table.silicon.ffill().shift(10),
        "TI902": table.silicon.interpolate() * 100,
        "TI903": (table.silicon + rng.normal(size=3000)).ffill().shift(8),
        "TI904": table[next(iter(TAGS))].cumsum(),
    }
    table = table.assign(**made).rename(columns={next(iter(TAGS)): "former_SI"})
    table.loc[results.index[100], "silicon"] *= 10
    data = read(save(tmp_path, table), target="silicon")
    assert suspects(data).keys() == made.keys()
    assert likely_stop(data) is None
    assert "TI900 is suspect" in init("plant.csv", "--target", "silicon").output
    assert only_sensor(tmp_path / "softsensor.yaml").inputs == ("former_SI", *list(TAGS)[1:])


def test_an_input_that_has_failed_is_left_out(init, tmp_path):
    table = plant(rows=400)
    table.loc[320:, "temp"], table.loc[table.index % 50 > 0, "flow"] = -9999, np.nan
    assert "temp is suspect" in init(save(tmp_path, table), "--target", "SI").output
    assert only_sensor(tmp_path / "softsensor.yaml").inputs == ("pressure", "flow")


def test_a_stop_suggests_the_running_condition(init, tmp_path):
    table = plant(rows=400)
    table.loc[100:140, "temp"] = 3.0
    result = init(save(tmp_path, table), "--target", "SI")
    assert "running: {tag: temp, above: 330," in " ".join(result.output.split())
