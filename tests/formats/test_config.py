import re
import subprocess
import sys
from pathlib import Path

import pytest

from softsensor.errors import SoftSensorError
from softsensor.formats.config.schema import load_config, load_sensor
from softsensor.formats.config.validation import with_options
from softsensor.formats.tables.settings import FileSettings
from softsensor.sensor.settings import SensorSettings

ROOT = Path(__file__).parents[2]
REFERENCE = ROOT / "docs/reference/configuration.md"
LEAST = """\
sensors:
  silicon:
    target: SI
    inputs: [a, b]
    topics: {readings: r, labs: l, estimates: e}
"""


@pytest.fixture
def write(tmp_path):
    def write(text):
        (tmp_path / "c.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / "c.yaml"

    return write


def test_the_example_and_the_manuals_sample_load(write):
    butane = load_config(ROOT / "configs" / "example.yaml").sensors["butane"]
    assert (butane.period, butane.running.settle, butane.format.tag) == (60, 7200, "id")
    text = (ROOT / "configs" / "example.yaml").read_text()
    with_files = load_config(write(re.sub(r"# (history|labs|file):", r"\1:", text)))
    assert with_files.sensors["butane"].file.missing == (-9999,)
    sample = re.search("```yaml\n(.*?)```", REFERENCE.read_text("utf-8"), re.DOTALL)
    assert load_config(write(sample[1])).sensors["silicon"].target == "SI"


def test_the_reference_is_in_step_with_the_code(tmp_path):
    fresh = tmp_path / "page.md"
    subprocess.run([sys.executable, ROOT / "scripts/settings_reference.py", fresh], check=True)
    on_disk = REFERENCE.read_text("utf-8")
    assert on_disk == fresh.read_text("utf-8"), "run scripts/settings_reference.py"
    assert "| `timeout` | `30min` |" in on_disk


def test_defaults_and_paths(write, tmp_path, monkeypatch):
    write(LEAST + "    history: data/h.csv\n    retrain:\n    lab_delay: 1h30m\n")
    monkeypatch.chdir(tmp_path.parent)
    config = load_config(Path(tmp_path.name, "c.yaml"))
    sensor = config.sensors[config.choose(None)]
    assert (config.state, sensor.history) == (tmp_path / "state", tmp_path / "data" / "h.csv")
    assert (sensor.topics.readings, sensor.topics.dead_letters) == (("r",), "e.dead-letters")
    assert sensor.settings == SensorSettings(target="SI", inputs=["a", "b"], lab_delay="90min")


def test_names_stay_as_written(write):
    text = LEAST.replace("SI", "NO").replace("[a, b]", "[ON, 010, 1.10, 12:30, 1e3, 101, '$${X}']")
    sensor = load_config(write(text.replace("silicon", "7"))).sensors["7"]
    assert sensor.target == "NO"
    assert sensor.inputs == ("ON", "010", "1.10", "12:30", "1e3", "101", "${X}")


def test_sensors_share_settings_and_one_must_be_chosen(write):
    text = LEAST.replace("silicon:", "silicon: &shared") + "  sulfur: {<<: *shared, target: S}\n"
    config = load_config(write(text))
    assert config.sensors["sulfur"].inputs == ("a", "b")
    with pytest.raises(SoftSensorError, match="--sensor; choose from silicon, sulfur"):
        config.choose(None)
    with pytest.raises(SoftSensorError, match="did you mean 'sulfur'"):
        config.choose("sulphur")
    assert load_sensor(write(text), target="S")[0] == "sulfur"
    assert load_sensor(write(text), "silicon", "P")[1].target == "P"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (LEAST.replace("target", "traget"), "line 3: sensors.silicon.traget: .* mean 'target'"),
        (LEAST + "    retrain: {evry: 1h}", "line 6: sensors.silicon.retrain.evry: .* 'every'"),
        (LEAST + "    tags: {a: {deadtime: 1h}}", "tags.a.deadtime: .* mean 'dead_time'"),
        (LEAST + "    file: {labs: {shet: A}}", "file.labs.shet: .* mean 'sheet'"),
        (LEAST + "    target: S", "line 6: .*'target' is set twice"),
        (LEAST.replace("    target: SI\n", ""), "line 2: sensors.silicon.target: this is required"),
        (LEAST.replace("[a, b]", "a"), "inputs: should be a list"),
        (LEAST.replace("[a, b]", "[]"), "list `inputs`, or give a `history`"),
        (LEAST.replace("[a, b]", str(list(range(501)))), "at most 500"),
        (LEAST + "    period: 60", "period: 60 is not a duration"),
        (LEAST + "    timezone: Europe/Berln", "invalid timezone"),
        (LEAST + "    model: svm", "should be 'auto', 'kelm' or 'ensemble'"),
        (LEAST + "    tolerance: nan", "tolerance: should be"),
        (LEAST + "    exclude: [{start: 1/2/26, end: 2026-03-01}]", "write a time as"),
        (LEAST + "    file: {encoding: klingon}", "not an encoding"),
        (LEAST.replace("silicon", "../up"), "a sensor's name takes"),
        (LEAST + LEAST[9:].replace("silicon", "Silicon"), "differ only in case"),
        (LEAST.replace("readings: r", "readings: [r, e]"), "would read what it writes"),
        (LEAST.replace("labs: l", "labs: 'a b'"), "a topic's name takes"),
        (LEAST + "metrics: 9464", "line 6: metrics: write an address as host:port"),
        (LEAST + "state: ${SOFTSENSOR_UNSET}", "SOFTSENSOR_UNSET is not set"),
        (LEAST + "\tray: local", "line 6: not valid YAML: .*indent with spaces"),
        (LEAST + "ray: !!python/name:os.system", "not valid YAML"),
        (LEAST.replace("a, b", "é").encode("latin-1"), "save it as UTF-8"),
        ("", "holds no settings"),
        ("sensors: {}", "sensors: should have at least 1"),
        ("a: " + "[" * 5000, "not plain YAML"),
        ("a: &a [*a]", "nested too deeply"),
        ("#" * 4_000_001, "over 4 MB"),
    ],
    ids=lambda value: "" if len(value) > 70 else None,
)
def test_each_mistake_gets_one_clear_line(write, text, message):
    with pytest.raises(SoftSensorError, match=message) as caught:
        load_config(write(text))
    assert "c.yaml" in str(caught.value)
    assert "\n" not in str(caught.value)


def test_secrets_come_from_the_environment_and_are_never_shown(write, monkeypatch):
    secret = "p#ss: {w'rd}"
    monkeypatch.setenv("SECRET", secret)
    config = load_config(write(LEAST + "kafka:\n  client:\n    sasl_plain_password: ${SECRET}"))
    assert config.kafka.client == {"sasl_plain_password": secret}
    assert "p#ss" not in f"{config} {config!r}"
    for mistake in ("    period: ${SECRET}", "    timezone: a${SECRET}", "kafka: ${SECRET}"):
        with pytest.raises(SoftSensorError, match=r"the value of \$\{SECRET\}") as caught:
            load_config(write(LEAST + mistake))
        assert "p#ss" not in str(caught.value)
        assert caught.value.__suppress_context__
    with pytest.raises(SoftSensorError) as caught:
        load_config(write("kafka: {client: {sasl_plain_password: 'hunter2}}"))
    assert "hunter2" not in str(caught.value)


def test_file_commands_need_no_topics_or_secrets(write):
    text = (
        "kafka: {client: {sasl_plain_password: '${SOFTSENSOR_UNSET}'}}\nsensors: {a: {target: T}}"
    )
    assert load_sensor(write(text))[0] == "a"
    name, sensor = load_sensor(write("file: {missing: -200}"), target="SI")
    assert (name, sensor.target, sensor.file.missing) == (None, "SI", (-200,))
    with pytest.raises(SoftSensorError, match="did you mean 'kafka'"):
        load_sensor(write(text.replace("kafka", "kafak")))


def test_file_options_add_to_the_files_settings():
    options = ["missing=-200,-9999", "time=[]", "labs.sheet=A, B", "delimiter=,"]
    file = with_options(FileSettings(date_order="dmy", sheet="Data"), options)
    assert (file.missing, file.time, file.delimiter) == ((-200, -9999), (), ",")
    labs = file.for_labs
    assert (labs.sheet, labs.date_order, labs.time) == ("A, B", "dmy", None)
    for option, message in (("dmy", "KEY=VALUE"), ("dateorder=dmy", "mean 'date_order'")):
        with pytest.raises(SoftSensorError, match=message):
            with_options(file, [option])
